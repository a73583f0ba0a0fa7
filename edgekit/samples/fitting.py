"""From sample files to checked samples for one model."""

import logging
from collections.abc import Mapping
from dataclasses import replace

from edgekit.bundle.preprocessing import Preprocessing
from edgekit.errors import InputError
from edgekit.samples.arrays import ArrayReader
from edgekit.samples.audio import AudioReader, plan_audio
from edgekit.samples.finding import File, SampleFiles
from edgekit.samples.image_input import ImageInput, PixelArrayReader
from edgekit.samples.images import ImageReader, plan_images, scaling_notes
from edgekit.samples.labels import LabelsOption, match_labels
from edgekit.samples.options import Preparation
from edgekit.samples.resizing import OpenAxes, ResizingReader
from edgekit.samples.stream import Part, Reader, Samples
from edgekit.samples.survey import survey
from edgekit.tensors import Spec, Tensors
from edgekit.vocabulary import Pixels

_log = logging.getLogger(__name__)


def fit_samples(
    found: SampleFiles,
    specs: Mapping[str, Spec],
    options: Preparation,
    labels: LabelsOption | None,
    implied: Mapping[str, Pixels],
    image: ImageInput | None = None,
    open_axes: OpenAxes | None = None,
) -> Samples:
    """`implied` is the range of pixels that each input's first nodes are written for, where they show it."""
    steps = _plan(found, specs, options)
    reader = _reader(specs, steps)
    if image and steps:
        steps = image.left_to_the_app
        reader = ImageReader(image.spec, steps)
    elif image:
        reader = PixelArrayReader(dict(specs), image)
    elif open_axes and not steps:
        reader = ResizingReader(dict(specs), open_axes)
    parts = tuple(Part(file, range(count := reader.count(file)), count) for file in found.files)
    labelled = None if labels is None else match_labels(labels, parts, found.ordered)
    samples = Samples(parts, reader, steps, labelled=labelled)

    notes = list(found.notes)
    if isinstance(reader, ImageReader) and not image:
        notes += scaling_notes(reader.steps, options, implied.get(reader.steps.input))
    if isinstance(reader, ResizingReader):
        notes.append("samples of another size were cropped or repeated to fit each one")
    if isinstance(reader, AudioReader):
        notes += reader.notes(found.files)
    if steps and len(shape := specs[steps.input].shape) > (3 if steps.kind == "image" else 1) and shape[0] > 1:
        notes.append(f"each sample is repeated to fill the batch of {shape[0]}")
    _log.info("Reading %d sample%s", len(samples), "s" * (len(samples) != 1))
    return replace(samples, notes=(*notes, *survey(samples, None if image else options.pixels, implied)))


def read_media(file: File, specs: Mapping[str, Spec], steps: Preprocessing | None) -> tuple[list[Tensors], list[str]]:
    """All of an image's frames or a recording's windows, prepared as a bundle's samples were; and notes on that."""
    if not steps or file.kind not in (None, "images" if steps.kind == "image" else "audio"):
        message = f"the bundle was not converted with {file.kind} as samples, so it cannot prepare {file}"
        raise InputError(message if file.kind else f"{file} is not a NumPy file", "give the input as an `.npz` file")
    if len(specs) > 1:
        raise InputError(f"{file} can feed one input, but the bundle has {len(specs)}", "give an `.npz` file")
    spec = specs[steps.input]
    reader = ImageReader(spec, steps) if steps.kind == "image" else AudioReader(spec, steps, least_tail=0)
    frames = list(reader.read(file, range(reader.count(file))))
    return frames, list(reader.notes([file])) if isinstance(reader, AudioReader) else []


def _plan(found: SampleFiles, specs: Mapping[str, Spec], options: Preparation) -> Preprocessing | None:
    if found.kind == "arrays":
        return None
    if len(specs) > 1:
        message = f"{found.kind} can feed one input, but the model has {', '.join(f'`{name}`' for name in specs)}"
        raise InputError(message, "freeze the others with `--const NAME=VALUE`, or give `.npz` samples")
    ((name, spec),) = specs.items()
    if found.kind == "images":
        return plan_images(name, spec, options)
    return plan_audio(name, spec, options, found.files[0])


def _reader(specs: Mapping[str, Spec], steps: Preprocessing | None) -> Reader:
    if steps is None:
        return ArrayReader(dict(specs))
    spec = specs[steps.input]
    return ImageReader(spec, steps) if steps.kind == "image" else AudioReader(spec, steps)
