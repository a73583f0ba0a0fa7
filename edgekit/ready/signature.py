"""Settles a ready file's ports: its inputs from the file, the flags and the samples, and its outputs from a run."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from edgekit.bundle.preprocessing import ImagePreprocessing
from edgekit.bundle.signature import Port
from edgekit.converters.ready import FileTensor
from edgekit.errors import InputError
from edgekit.isolation import VendorError
from edgekit.ready.files import FileCopy, ReadyFile, caller_dtype, port_for
from edgekit.runtime.mapping import results_of
from edgekit.samples import PreprocessingOptions, SampleFiles, load_samples
from edgekit.samples.arrays import stored_shapes, stored_types
from edgekit.samples.images import image_layouts, image_preprocessing_for
from edgekit.samples.stated import with_stated
from edgekit.source import flags
from edgekit.source.flags import Declared, ShapeOption
from edgekit.source.signature import Inputs, OpenAxisError, settle_inputs
from edgekit.targets import describe_target
from edgekit.tensors import Array, Shape, Spec, Tensors, ValueRange, has_nan, shape_text
from edgekit.verification.generated import generate_feeds

_MOST_SAMPLES = 8
_MOST_AXES = 4  # of a tensor in a format that holds no shapes


@dataclass(frozen=True)
class Trial:
    """A file's ports, and the runs that showed its outputs."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    feeds: Sequence[Tensors]
    results: Sequence[Tensors]
    notes: tuple[str, ...]


def settle_ports(file: ReadyFile, shape: ShapeOption, samples: SampleFiles | None) -> tuple[list[Port], list[str]]:
    """The inputs, and notes on them. Raises OpenAxisError if nothing gives a size."""
    tensors = file.info.inputs
    declared = {each.name: Declared(each.name, caller_dtype(each), each.dims) for each in tensors}
    (given, *others), ranges = flags.parse_sizes(shape, declared, tensors[0].name if len(tensors) == 1 else None)
    if others or ranges:
        raise InputError("a ready file is taken at one size", "give `--shape` once for each input, with no range")
    sampled = stored_shapes(samples.files[0], declared) if samples and samples.kind == "arrays" else {}
    usual = {each.name: each.usual_shape for each in tensors if each.usual_shape and each.name not in sampled}
    is_one_file = samples is not None and len(samples.files) == 1
    try:
        inputs = settle_inputs(list(declared.values()), usual | given, (), sampled, is_one_file)
    except OpenAxisError as error:
        raise OpenAxisError(error.message, error.hint.replace(" or ranges", "")) from None
    ports, notes = [], list(inputs.notes)
    for tensor in tensors:
        spec = inputs.specs[tensor.name]
        stored = Spec(np.dtype(tensor.dtype), _shape_in_runtime(file, tensor, spec.shape))
        ports.append(port_for(tensor.name, spec, tensor, stored))
        if describe_target(file.target).batch_apart and not tensor.rank and stored.shape[1:] and stored.shape[0] == 1:
            notes.append(
                f"`{tensor.name}` is given with {len(stored.shape)} axes; if the first is the batch, leave it out"
            )
    return ports, notes


def _shape_in_runtime(file: ReadyFile, tensor: FileTensor, shape: Shape) -> Shape:
    """ncnn keeps the batch apart from a tensor's axes, and would compute nonsense if it were given as one of them."""
    if not describe_target(file.target).batch_apart:
        return shape
    rank = tensor.rank or min(len(shape), _MOST_AXES)
    if len(shape) < rank or set(shape[: len(shape) - rank]) - {1}:
        message = f"`{tensor.name}` takes {rank} axes and a batch of one, so it cannot be {shape_text(shape)}"
        raise InputError(message, "give `--shape` the shape of one item; for images, channels x height x width")
    return shape[len(shape) - rank :] or (1,)


def quantized_ranges(inputs: Sequence[Port]) -> dict[str, ValueRange]:
    ranges: dict[str, ValueRange] = {}
    for port in inputs:
        if scale := port.runtime.scale:
            limits, zero = np.iinfo(port.runtime.dtype), port.runtime.zero_point or 0
            ranges[port.name] = (limits.min - zero) * scale, (limits.max - zero) * scale
    return ranges


def _stated_pixels(file: ReadyFile, inputs: Sequence[Port]) -> PreprocessingOptions | None:
    """How a photo becomes the one input, if the file's metadata says so. As in MediaPipe, uint8 takes plain pixels."""
    (port, *others), stated = inputs, file.info.metadata.inputs
    if others or len(stated) != 1 or stated[0].content not in ("rgb", "grey") or not image_layouts(port.shape):
        return None
    if port.runtime.dtype == "uint8" and (scale := port.runtime.scale):
        return PreprocessingOptions(pixels="0-255", mean=port.runtime.zero_point, std=1 / scale)
    if port.runtime.dtype == "uint8":
        return PreprocessingOptions()
    with suppress(InputError):  # numbers that cannot be meant
        return with_stated(PreprocessingOptions(), file.info.metadata, "images") if stated[0].mean else None
    return None


def stated_preprocessing(file: ReadyFile, inputs: Sequence[Port]) -> ImagePreprocessing | None:
    with suppress(InputError):
        if options := _stated_pixels(file, inputs):
            return image_preprocessing_for(inputs[0].name, inputs[0].spec, options)
    return None


def _read_samples(file: ReadyFile, inputs: Sequence[Port], files: SampleFiles) -> list[Tensors]:
    specs = {port.name: port.spec for port in inputs}
    if files.kind == "images" and (options := _stated_pixels(file, inputs)):
        return list(load_samples(files, specs, options, None, {}).spread(_MOST_SAMPLES))
    if files.kind != "arrays":
        message = f"`{file.label}` does not say how {files.kind} are prepared for it"
        raise InputError(message, "give arrays by input name, in an `.npz` file")
    samples = load_samples(files, specs, PreprocessingOptions(), None, {})
    types = stored_types(files.files[0], [port.name for port in inputs])
    stored = [port for port in inputs if port.runtime.scale and types[port.name].kind in "iu"]
    return [x | {port.name: port.real_values(x[port.name]) for port in stored} for x in samples.spread(_MOST_SAMPLES)]


def try_file(copy: FileCopy, shape: ShapeOption, samples: SampleFiles | None) -> Trial:
    """On the samples, or else on the first set of generated inputs that gives no NaN, or that runs at all."""
    inputs, notes = settle_ports(copy.file, shape, samples)
    if copy.set_shapes(inputs):
        notes.append("the runtime is given a copy of the file, with these sizes in place of its open axes")
    specs = Inputs({port.name: port.spec for port in inputs}, {}, (), value_ranges=quantized_ranges(inputs))
    trials, failures = [], []
    for feeds in [_read_samples(copy.file, inputs, samples)] if samples else _generate(specs):
        try:
            runs = copy.run(inputs, feeds)
        except VendorError as error:
            failures.append(error)
            continue
        outputs = tuple(_output_port(tensor, runs) for tensor in copy.file.info.outputs)
        results = [results_of(copy.describe(inputs, outputs), list(run.values())) for run in runs]
        trials.append(Trial(tuple(inputs), outputs, feeds, results, tuple(notes)))
        if not any(map(has_nan, results)):
            return trials[-1]
    if trials:
        return trials[0]
    values = "check the input's values" if samples else "if it takes only certain values, give `--samples`"
    raise copy.explain(failures[0], inputs, f"check that the file is whole, and its `--shape`; {values}")


def _generate(inputs: Inputs) -> Iterator[list[Tensors]]:
    """Real data seldom fills the range that it is quantized in, so those inputs get fainter from feed to feed."""
    before: Tensors = {}
    for feeds in generate_feeds(inputs):
        if not before or not all(np.array_equal(array, before[name]) for name, array in feeds[0].items()):
            turns = enumerate(feeds)
            yield [x | {name: np.asarray(x[name] / 3**turn) for name in inputs.value_ranges} for turn, x in turns]
        before = feeds[0]


def _output_port(tensor: FileTensor, runs: Sequence[Mapping[str, Array]]) -> Port:
    arrays = [run[tensor.name] for run in runs]
    first = arrays[0]
    if not isinstance(first, np.ndarray) or first.dtype.kind not in "biuf" or len({x.ndim for x in arrays}) > 1:
        hint = "edgekit takes only tensors of numbers or booleans, with a fixed number of axes"
        raise InputError(f"the output `{tensor.name}` is not such a tensor as a device takes", hint)
    stored = Spec(first.dtype, first.shape)
    port = port_for(tensor.name, stored._replace(dtype=caller_dtype(tensor, first.dtype)), tensor, stored)
    sizes = zip(*(array.shape for array in arrays), strict=True)
    open_axes = tuple(axis for axis, seen in enumerate(sizes) if len(set(seen)) > 1 or 0 in seen)
    return port.model_copy(update={"open_axes": open_axes or None})
