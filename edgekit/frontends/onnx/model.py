"""An ONNX file as a `Source`."""

import logging
import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from edgekit.errors import RefusedError
from edgekit.frontends.base import KeptModel, ModelInfo, Source, TensorInfo
from edgekit.frontends.onnx import reading
from edgekit.frontends.onnx.as_it_is import save_as_it_is
from edgekit.frontends.onnx.classifiers import outputs_as_numbers
from edgekit.frontends.onnx.detectors import find_detector, import_detector, with_ranked_rows
from edgekit.frontends.onnx.editing import Cut, flag_that_cuts_off, permits_rounding, plan_cut
from edgekit.frontends.onnx.importer import import_model
from edgekit.frontends.onnx.running import run_original
from edgekit.frontends.onnx.stages import plan_stages
from edgekit.graph.imported import Imported, Stages
from edgekit.graph.ir import Origin
from edgekit.isolation import isolated
from edgekit.source.flags import Declared, NamesOption
from edgekit.source.locate import Located, locate
from edgekit.source.signature import Inputs
from edgekit.tensors import Shape, Tensors
from edgekit.vocabulary import Pixels

_KEEPS_VALUES = ("Cast", "Identity", "Reshape", "Transpose", "Unsqueeze")
# The bounds of the usual means and deviations, and of 255 itself, as each operator would hold them.
_PIXEL_CLUES: dict[str, list[tuple[float, float, Pixels]]] = {
    "Sub": [(90, 140, "0-255"), (0.35, 0.55, "0-1")],
    "Div": [(50, 256, "0-255")],
    "Mul": [(1 / 256, 1 / 50, "0-255"), (255, 255, "0-1")],
}
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OnnxFile:
    path: Path
    cut: Cut | None = None
    is_cut: bool = False  # by the user
    needs_tidying: bool = False  # before it runs
    noise: Mapping[str, str] = field(default_factory=dict)

    def with_noise(self, ports: Mapping[str, str]) -> "OnnxFile":
        return replace(self, noise=ports)

    def other_roundings(self) -> list["OnnxFile"]:
        return []

    def run(
        self,
        feeds: Sequence[Tensors],
        probes: Sequence[str] = (),
        states: Mapping[str, str] | None = None,
        required: int | None = None,
    ) -> tuple[str, list[Tensors]]:
        cut = self.cut or (Cut() if self.needs_tidying else None)
        return isolated(run_original, self.path, cut, feeds, probes, states, required, self.noise)

    def flag_that_cuts_off(self, refused: Collection[str], computed: Collection[str]) -> str | None:
        graph = reading.parse_model(self.path).graph
        if self.cut:
            self.cut.apply(graph)
        return flag_that_cuts_off(graph, refused, computed)

    def keep(
        self, file: Path | None = None, shapes: Mapping[str, Shape] | None = None, constants: Tensors | None = None
    ) -> KeptModel:
        return isolated(save_as_it_is, self.path, self.cut, file, shapes or {}, constants or {})


@dataclass(frozen=True)
class OnnxSource(Source):
    proto: onnx.ModelProto  # with any cut applied

    @classmethod
    def read(cls, model: str | os.PathLike[str], inputs: NamesOption = (), outputs: NamesOption = ()) -> "OnnxSource":
        return cls.open(locate(model, companions_of), inputs, outputs)

    @classmethod
    def open(cls, located: Located, inputs: NamesOption = (), outputs: NamesOption = ()) -> "OnnxSource":
        _log.info("Reading %s", located.label)
        proto = reading.parse_model(located.path)
        files = (located.path, *reading.external_files(proto, located.path))
        if cut := plan_cut(proto, inputs, outputs or outputs_as_numbers(proto.graph)):
            cut.apply(proto.graph)
            if cut.inputs:  # an example's own samples no longer fit
                located = replace(located, samples=None)
        original = OnnxFile(located.path, cut, bool(cut), permits_rounding(proto))
        return cls(located, files, original, find_detector(proto.graph), proto)

    def origin_of(self, node: onnx.NodeProto) -> Origin:
        return Origin(reading.node_name(node), node.op_type)

    def declared_inputs(self) -> list[Declared]:
        return [reading.read_declared(value) for value in reading.fed_inputs(self.proto.graph)]

    def output_names(self) -> list[str]:
        return [value.name for value in self.proto.graph.output]

    def describe(self) -> ModelInfo:
        proto = self.proto
        return ModelInfo(
            opset=reading.opsets(proto.opset_import).get(""),
            producer=f"{proto.producer_name} {proto.producer_version}".strip(),
            parameters=reading.parameter_count(proto),
            operators=dict(Counter(node.op_type for node in reading.all_nodes(proto)).most_common()),
            inputs=[*map(_describe_tensor, reading.fed_inputs(proto.graph))],
            outputs=[*map(_describe_tensor, proto.graph.output)],
        )

    def implied_pixels(self) -> dict[str, Pixels]:
        graph = self.proto.graph
        constants = {tensor.name: tensor for tensor in graph.initializer}
        constants |= {
            node.output[0]: node.attribute[0].t
            for node in graph.node
            if node.op_type == "Constant" and node.attribute and node.attribute[0].name == "value"
        }
        found = {value.name: _pixels_of(graph, value.name, constants) for value in reading.fed_inputs(graph)}
        return {name: pixels for name, pixels in found.items() if pixels}

    def import_graph(self, inputs: Inputs) -> Imported:
        if self.detector:
            return import_detector(self, self.detector, inputs)
        return with_ranked_rows(import_model(self, inputs), self.proto.graph)

    def cut_into(self, stages: Stages) -> tuple["OnnxSource", "OnnxSource"]:
        assert isinstance(self.original, OnnxFile)
        parts = []
        for cut in plan_stages(self.proto.graph, stages, self.original.cut):
            proto = onnx.ModelProto()
            proto.CopyFrom(self.proto)
            cut.apply(proto.graph)
            parts.append(replace(self, proto=proto, original=replace(self.original, cut=cut), detector=None))
        return parts[0], parts[1]


def companions_of(path: Path) -> set[str]:
    return reading.external_locations(reading.parse_model(path))


def _describe_tensor(value: onnx.ValueInfoProto) -> TensorInfo:
    try:
        type_name = reading.read_declared(value).dtype.name
    except RefusedError:  # a sequence, strings, or no type at all
        type_name = "other"
    return value.name, type_name, reading.declared_dims(value)


def _pixels_of(graph: onnx.GraphProto, name: str, constants: dict[str, onnx.TensorProto]) -> Pixels | None:
    readers = [node for node in graph.node if name in node.input and node.op_type != "Shape"]
    if len(readers) != 1:
        return None
    (node,) = readers
    if node.op_type in _KEEPS_VALUES:
        return _pixels_of(graph, node.output[0], constants)
    other = next((constants[operand] for operand in node.input if operand in constants), None)
    if other is None or (node.input[0] != name and node.op_type != "Mul"):
        return None
    if np.prod(other.dims) not in (1, 3) or other.data_location == onnx.TensorProto.EXTERNAL:
        return None
    values = numpy_helper.to_array(other).astype(float)
    clues = _PIXEL_CLUES.get(node.op_type, [])
    return next((pixels for low, high, pixels in clues if low <= values.min() and values.max() <= high), None)
