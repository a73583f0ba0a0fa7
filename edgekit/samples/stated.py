"""The preprocessing that a model's own metadata states, for the options that the user left out."""

from collections.abc import Sequence
from dataclasses import replace

from edgekit.bundle.metadata import ModelMetadata, TensorMetadata
from edgekit.errors import InputError
from edgekit.samples.files import SampleKind
from edgekit.samples.options import PreprocessingOptions


def with_stated(given: PreprocessingOptions, metadata: ModelMetadata, kind: SampleKind | None) -> PreprocessingOptions:
    """`--pixels`, `--mean` and `--std` make sense only together, so any of them overrules all that is stated."""
    if kind == "audio" and given.sample_rate is None:
        return replace(given, sample_rate=next((x.sample_rate for x in metadata.inputs if x.sample_rate), None))
    pictures = [x for x in metadata.inputs if x.content in ("rgb", "grey") and given.image_input in (None, x.name)]
    if (kind != "images" and given.image_input is None) or len(pictures) != 1 or is_scaling_given(given):
        return given
    mean, std = pictures[0].mean, pictures[0].std
    if not mean or (set(mean), set(std)) == ({0}, {1}):
        return replace(given, pixels="0-255") if mean else given
    _check_scaling(pictures[0])
    return replace(given, pixels="0-255", mean=mean, std=std)


def is_scaling_given(given: PreprocessingOptions) -> bool:
    return any(value is not None for value in (given.pixels, given.mean, given.std))


def _check_scaling(picture: TensorMetadata) -> None:
    """Authors often write the numbers for pixels of 0-1, where the standard has them for 0-255."""
    counts = {len(picture.mean), len(picture.std)} - {1, 3 if picture.content == "rgb" else 1}
    if counts or min(picture.std) < 1 or any(0 < number < 1 for number in picture.mean):
        scaling = f"a mean of {_text(picture.mean)} and a std of {_text(picture.std)}"
        message = f"the model's metadata gives `{picture.name}` {scaling}, which do not suit its pixels of 0-255"
        raise InputError(message, "give `--pixels`, `--mean` and `--std` as the model was trained")


def _text(numbers: Sequence[float]) -> str:
    return ",".join(f"{number:g}" for number in numbers)
