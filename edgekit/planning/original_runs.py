"""What a model without a graph is checked on: its sizes, the inputs at each, and what the original gives for them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgekit.bundle.preprocessing import Preprocessing
from edgekit.bundle.signature import AxisRange, range_text
from edgekit.errors import InputError
from edgekit.frontends.base import Source
from edgekit.graph.axes import with_item
from edgekit.isolation import VendorError
from edgekit.planning.request import ConvertRequest
from edgekit.runtime.signature import first_outside
from edgekit.samples import SampleFiles, Samples, load_samples
from edgekit.samples.arrays import stored_shapes
from edgekit.samples.files import SampleFile
from edgekit.source.signature import Inputs, check_states
from edgekit.spill import spill
from edgekit.tensors import Shape, Spec, Tensors, has_nan
from edgekit.verification.generated import generate_feeds

_SHARES = (0, 1 / 8, 1 / 2)  # of the way up the ranges: the original may not run on the shortest inputs
_MOST_SAMPLES = 32  # at one size, and likewise the most sizes that are checked only


@dataclass(frozen=True)
class OriginalRuns:
    """At one size. A stream's first feed has its states, and the others leave them to be fed back."""

    inputs: Inputs
    feeds: Sequence[Tensors]
    outputs: Sequence[Tensors]
    engine: str
    samples: Samples | None

    @property
    def preprocessing(self) -> Preprocessing | None:
        return self.samples.preprocessing if self.samples else None


@dataclass(frozen=True)
class OriginalSizes:
    listed: list[OriginalRuns]  # the manifest's sizes
    others: list[OriginalRuns]  # of samples that lie between those
    ranges: tuple[AxisRange, ...]

    @property
    def open_shapes(self) -> dict[str, Shape]:
        """Each input's, with -1 where it varies."""
        each = [runs.inputs.shapes for runs in self.listed]
        by_axis = {name: zip(*(shapes[name] for shapes in each), strict=True) for name in each[0]}
        return {name: tuple(own[0] if len(set(own)) == 1 else -1 for own in axes) for name, axes in by_axis.items()}


def record_original(source: Source, files: SampleFiles | None, request: ConvertRequest) -> OriginalSizes:
    """Ranges are checked at both ends, for which samples are cropped or repeated, and at the samples' own sizes."""
    signatures = source.signatures(request.shape, request.const, files, request.state, None, request.input_range)
    largest = signatures.largest

    def record(inputs: Inputs, own: SampleFiles | None) -> OriginalRuns:
        fed = {name: spec for name, spec in inputs.specs.items() if name not in inputs.states.values()}
        axes = largest.ranged_axes or signatures.open_axes
        samples = own and load_samples(own, fed, request.preprocessing, None, source.implied_pixels(), None, axes)
        return _record(source, inputs, samples or None)

    listed = []
    for inputs in signatures.each:
        with signatures.naming_size(inputs):
            listed.append(record(inputs, files))
    if not largest.ranges:
        return OriginalSizes(listed, [], ())
    for share in _SHARES:
        try:
            listed.append(record(_shorten(largest, share), files))
            break
        except InputError:
            if share == _SHARES[-1]:
                raise
    groups = _group_by_shape(source, files, largest) if files and files.kind == "arrays" else []
    within = [group for group in groups if _lies_within(group[0], largest)]
    return OriginalSizes(listed, [record(*group) for group in within[:_MOST_SAMPLES]], largest.ranges)


def _shorten(inputs: Inputs, share: float) -> Inputs:
    """Each range's axis gets shorter, since a manifest tells open axes by how its sizes differ. It is never empty."""
    specs = dict(inputs.specs)
    for span in inputs.ranges:
        sizes, spec = [size for size in span.sizes[:-1] if size] or span.sizes[:1], specs[span.input]
        specs[span.input] = spec._replace(shape=with_item(spec.shape, span.axis, sizes[int(share * len(sizes))]))
    return replace(inputs, specs=specs)


def _group_by_shape(source: Source, files: SampleFiles, usual: Inputs) -> list[tuple[Inputs, SampleFiles]]:
    """A file whose shapes the model does not declare, as a stack of samples, goes with the usual ones."""
    declared = {tensor.name: tensor for tensor in source.declared_inputs()}
    groups: dict[tuple[Spec, ...], list[SampleFile]] = {}
    for file in files.files:
        stored = stored_shapes(file, usual.specs)
        own = {name: shape for name, shape in stored.items() if name in usual.specs and declared[name].admits(shape)}
        specs = (spec._replace(shape=own.get(name, spec.shape)) for name, spec in usual.specs.items())
        groups.setdefault(tuple(specs), []).append(file)
    return [
        (replace(usual, specs=dict(zip(usual.specs, specs, strict=True))), replace(files, files=tuple(own)))
        for specs, own in groups.items()
    ]


def _lies_within(inputs: Inputs, largest: Inputs) -> bool:
    for name, shape in inputs.shapes.items():
        pairs = enumerate(zip(shape, largest.shapes[name], strict=False))
        if any(own != usual and axis not in largest.ranged_axes.get(name, ()) for axis, (own, usual) in pairs):
            return False
    return all(inputs.shapes[span.input][span.axis] in span.sizes for span in largest.ranges)


def _record(source: Source, inputs: Inputs, samples: Samples | None) -> OriginalRuns:
    """On the samples, or else on the first set of generated inputs that gives no NaN, or that runs at all."""
    zeros = {name: np.zeros(inputs.specs[name].shape, inputs.specs[name].dtype) for name in inputs.states.values()}
    found, failures = [], []
    for given in [_within_their_ranges(samples, inputs)] if samples else generate_feeds(inputs):
        feeds = spill(feed | zeros if not index else feed for index, feed in enumerate(given))
        try:
            engine, outputs = source.original.run(spill(feed | inputs.constants for feed in feeds), (), inputs.states)
        except VendorError as error:
            failures.append(error)
            continue
        check_states(inputs.states, inputs.specs, {name: Spec(x.dtype, x.shape) for name, x in outputs[0].items()})
        found.append(OriginalRuns(inputs, feeds, outputs, engine, samples))
        if not any(map(has_nan, outputs)):
            return found[-1]
    if found:
        return found[0]
    if samples:
        hint = "check the samples' values, such as indices"
        raise InputError(f"the original model does not run on the samples: {failures[0]}", hint)
    hint = "give `--samples` with inputs that it accepts"
    raise InputError(f"the original model does not run on generated inputs: {failures[0]}", hint)


def _within_their_ranges(samples: Samples, inputs: Inputs) -> Iterator[Tensors]:
    for sample in (
        samples.subset(range(min(len(samples), _MOST_SAMPLES))) if inputs.states else samples.spread(_MOST_SAMPLES)
    ):
        for name, span in inputs.value_ranges.items():
            if name in sample and (stray := first_outside(sample[name], span)) is not None:
                message = f"a sample of `{name}` holds {stray}, outside `--input-range` {range_text(span)}"
                raise InputError(message, "widen the range, or leave that sample out")
        yield sample
