"""A user's model, read and checked."""

import logging
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx

from edgekit.bundle.signature import AxisRange
from edgekit.samples import SampleFiles
from edgekit.samples.arrays import stored_shapes
from edgekit.source.cutting import Cut, NamesOption, plan_cut
from edgekit.source.detector import Detector, checked_rows, find_detector
from edgekit.source.locate import Located, locate
from edgekit.source.reading import external_files, parse_model
from edgekit.source.signature import (
    ConstOption,
    Inputs,
    OpenAxisError,
    ShapeOption,
    declared,
    fed_inputs,
    named_values,
    settle_inputs,
    shape_lists,
)
from edgekit.source.sizes import sizes_from
from edgekit.source.states import StateOption, parse_states
from edgekit.source.value_ranges import InputRangeOption, parse_value_ranges

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Signatures:
    each: list[Inputs]  # one for each size
    ranges: tuple[AxisRange, ...]

    @property
    def largest(self) -> Inputs:
        return max(self.each, key=lambda inputs: sum(spec.nbytes for spec in inputs.specs.values()))

    @property
    def open_axes(self) -> dict[str, tuple[int, ...]]:
        axes = {name: zip(*(inputs.shapes[name] for inputs in self.each), strict=False) for name in self.largest.specs}
        found = {
            name: tuple(axis for axis, sizes in enumerate(own) if len(set(sizes)) > 1) for name, own in axes.items()
        }
        return {name: own for name, own in found.items() if own}


@dataclass(frozen=True)
class Source:
    located: Located
    proto: onnx.ModelProto
    files: tuple[Path, ...]  # the model, then its external data
    cut: Cut | None  # already applied to `proto`
    detector: Detector | None = None

    @classmethod
    def read(cls, model: str | os.PathLike[str], inputs: NamesOption = (), outputs: NamesOption = ()) -> "Source":
        located = locate(model)
        _log.info("Reading %s", located.label)
        proto = parse_model(located.path)
        files = (located.path, *external_files(proto, located.path))
        if cut := plan_cut(proto, inputs, outputs):
            cut.apply(proto.graph)
        return cls(located, proto, files, cut, find_detector(proto.graph))

    def samples(self, given: SampleFiles | None) -> SampleFiles | None:
        """The user's samples, or those that an example comes with."""
        own = None if self.cut and self.cut.inputs else self.located.samples
        return given or (SampleFiles.find(own) if own else None)

    def inputs(self, shape: ShapeOption, const: ConstOption, samples: SampleFiles | None, **more: Any) -> Inputs:
        """Of several sizes, the largest."""
        return self.signatures(shape, const, samples, **more).largest

    def signatures(
        self,
        shape: ShapeOption,
        const: ConstOption,
        samples: SampleFiles | None,
        state: StateOption = (),
        max_detections: int | None = None,
        input_range: InputRangeOption = (),
    ) -> Signatures:
        inputs = [declared(value) for value in fed_inputs(self.proto.graph)]
        by_name = {tensor.name: tensor for tensor in inputs}
        states = parse_states(state, by_name, [value.name for value in self.proto.graph.output])
        frozen = [name for name, _ in named_values(const, "const", by_name)]
        fed = [name for name in by_name if name not in (*frozen, *states.values())]
        more = {
            "states": states,
            "most_detections": checked_rows(max_detections, self.detector),
            "value_ranges": parse_value_ranges(input_range, by_name, fed),
        }
        sizes = sizes_from(shape_lists(shape, inputs, (*frozen, *states.values())))
        sampled = {}
        if samples and samples.kind == "arrays":  # the size of a photo or a recording says nothing of the model's
            sampled = stored_shapes(samples.files[0], [name for name in by_name if name not in states.values()])
        stacks = bool(states) or (samples is not None and len(samples.files) == 1)

        def settled(shapes: ShapeOption) -> Inputs:
            if len(sizes.shapes) > 1:  # inputs that are not listed follow the listed ones, not the samples
                with suppress(OpenAxisError):
                    return settle_inputs(inputs, shapes, const, {}, states=states.values())
            return settle_inputs(inputs, shapes, const, sampled, stacks, states.values())

        distinct = {tuple(each.specs.values()): replace(each, **more) for each in map(settled, sizes.shapes)}  # type: ignore[arg-type]
        return Signatures(list(distinct.values()), sizes.ranges)
