"""Reads every sample once, so that a bad one is named before any work is done, and checks the range of pixels."""

from collections.abc import Iterator, Mapping

import numpy as np

from edgekit.errors import InputError
from edgekit.samples.images import image_layouts
from edgekit.samples.stream import Samples
from edgekit.tensors import Array, has_nan
from edgekit.vocabulary import Pixels

_BRIGHT = 64  # whole numbers that stay below this may as well be counts or classes


def survey(samples: Samples, stated: Pixels | None, implied: Mapping[str, Pixels]) -> Iterator[str]:
    """Notes on the samples. `stated` is `--pixels`, and `implied` what each input's first nodes are written for."""
    seen: dict[str, dict[Pixels | None, str]] = {}  # by input, the first sample of each range
    with_nan = 0
    for where, sample in zip(samples.names(), samples, strict=True):
        with_nan += has_nan(sample)
        for name, array in sample.items():
            if not samples.preprocessing and array.ndim > 2 and array.dtype.kind == "f" and image_layouts(array.shape):
                seen.setdefault(name, {}).setdefault(_apparent_range(array), where)
    if with_nan:
        yield f"NaN is in {with_nan} of the {len(samples)} samples"
    for name, ranges in seen.items():
        yield from _check_range(name, ranges, stated, implied.get(name))


def _apparent_range(array: Array) -> Pixels | None:
    low, high = array.min(), array.max()
    if not 0 <= low <= high <= 255:
        return None
    whole = np.array_equal(array, array.round())
    return "0-1" if high <= 1 and not whole else "0-255" if high > _BRIGHT and whole else None


def _check_range(
    name: str, ranges: Mapping[Pixels | None, str], stated: Pixels | None, implied: Pixels | None
) -> Iterator[str]:
    found = [pixels for pixels in ranges if pixels]
    if len(found) > 1:
        message = f"`{name}` has pixels of 0-1 in {ranges['0-1']}, but of 0-255 in {ranges['0-255']}"
        raise InputError(message, "scale all samples as the model was trained")
    if not found or (pixels := found[0]) == (stated or implied):
        return
    fact = f"`{name}` has pixels of {pixels} in {ranges[pixels]}"
    if stated:
        raise InputError(f"{fact}, but `--pixels` says {stated}", "arrays are fed as they are, so scale them first")
    if implied:
        hint = f"scale the samples to {implied}, or add `--pixels {pixels}` if they are right"
        raise InputError(f"{fact}, but the model's first nodes are written for {implied}", hint)
    if pixels == "0-255":
        yield f"`{name}` has pixels of 0-255, and most models take them scaled; `--pixels 0-255` confirms the range"
