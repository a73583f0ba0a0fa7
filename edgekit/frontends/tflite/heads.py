"""Lets a task add ONNX nodes after a TFLite model's outputs. The model itself still runs in LiteRT."""

import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import onnx
from onnx import helper

from edgekit.bundle.metadata import ModelMetadata
from edgekit.errors import writing
from edgekit.frontends.base import RENAMED, KeptModel, ModelFile, Translated
from edgekit.frontends.onnx.detectors import find_detector
from edgekit.frontends.onnx.model import OnnxFile
from edgekit.spill import spill
from edgekit.tensors import Shape, Tensors

if TYPE_CHECKING:
    from edgekit.frontends.tflite.model import TfliteSource

_SCORING = ("Softmax", "Sigmoid")
_KEEP_SCORES = ("SOFTMAX", "LOGISTIC", "QUANTIZE", "DEQUANTIZE", "RESHAPE", "SQUEEZE", "EXPAND_DIMS")
_HEAD_IR_VERSION = 10


def save_for_editing(source: "TfliteSource", file: Path) -> Translated:
    with writing(file):
        file.write_bytes(source.proto.SerializeToString())
    found = source.translation
    last = {name: _last_operator(source.proto.graph, name) for name in source.output_names()}
    reopen = partial(_reopen, replace(source, proto=onnx.ModelProto()))  # without the weights
    return Translated(
        file, source.located.label, source.original, found.metadata, found.value_ranges, last, found.rows, reopen
    )


def _last_operator(graph: onnx.GraphProto, name: str) -> str:
    """Past the nodes that only round its result. Each node is marked with the operator that it came from."""
    makers = {output: node for node in graph.node for output in node.output}
    while (node := makers.get(name)) and node.input and node.doc_string in _KEEP_SCORES:
        if node.op_type in _SCORING:
            break
        name = node.input[0]
    return node.op_type if node else ""


def _reopen(source: "TfliteSource", file: Path) -> "TfliteSource":
    proto = onnx.load_model_from_string(file.read_bytes())
    added = [node for node in proto.graph.node if not node.doc_string and node.name.startswith("edgekit/")]
    for node in added:
        node.doc_string = node.op_type
    made, outputs = {name for node in added for name in node.output}, [value.name for value in proto.graph.output]
    head = helper.make_model(helper.make_graph(added, "head", [], []), opset_imports=proto.opset_import)
    detector = find_detector(proto.graph)
    if detector and detector.selected not in made:
        detector = source.detector and replace(source.detector, count=detector.count)
    # The task has applied the metadata, whose ports are gone.
    metadata = ModelMetadata(faults=source.translation.metadata.faults)
    translation = source.translation._replace(tensors=source.translation.tensors | made, metadata=metadata)
    original = _WithHead(source.original, head.SerializeToString(), tuple(outputs))
    return replace(source, proto=proto, original=original, detector=detector, translation=translation)


@dataclass(frozen=True)
class _WithHead:
    """Runs the model in its own runtime, and then the added nodes in ONNX Runtime."""

    model: ModelFile
    head: bytes
    outputs: tuple[str, ...]

    @property
    def is_cut(self) -> bool:
        return self.model.is_cut

    def run(
        self,
        feeds: Sequence[Tensors],
        probes: Sequence[str] = (),
        states: Mapping[str, str] | None = None,
        required: int | None = None,
    ) -> tuple[str, list[Tensors]]:
        head, wanted = onnx.load_model_from_string(self.head), probes or self.outputs
        made = {name for node in head.graph.node for name in node.output}
        read = [*dict.fromkeys(name for node in head.graph.node for name in node.input if name not in made)]
        inner = {name: name.removesuffix(RENAMED) for name in (*read, *wanted) if name not in made}
        engine, runs = self.model.run(feeds, [*dict.fromkeys(inner.values())], states, required)
        runs = [run and {name: run[own] for name, own in inner.items()} for run in runs]
        if (ran := [run for run in runs if run]) and (late := [name for name in wanted if name in made]):
            results = _run_head(head, [{name: run[name] for name in read} for run in ran], late)
            for run, result in zip(ran, results, strict=True):
                run.update(result)
        return engine, [run and {name: run[name] for name in wanted} for run in runs]

    def with_noise(self, ports: Mapping[str, str]) -> "_WithHead":
        return replace(self, model=self.model.with_noise(ports))

    def other_roundings(self) -> list["_WithHead"]:
        return [replace(self, model=other) for other in self.model.other_roundings()]

    def flag_that_cuts_off(self, refused: Collection[str], computed: Collection[str]) -> str | None:
        """A task takes no such flag."""
        return None

    def keep(
        self, file: Path | None = None, shapes: Mapping[str, Shape] | None = None, constants: Tensors | None = None
    ) -> KeptModel:
        return self.model.keep(file, shapes, constants)


def _run_head(head: onnx.ModelProto, feeds: Sequence[Tensors], outputs: Sequence[str]) -> list[Tensors]:
    for name, array in feeds[0].items():
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(array.dtype))
        head.graph.input.append(helper.make_tensor_value_info(name, element_type, [None] * array.ndim))
    head.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    head.ir_version = _HEAD_IR_VERSION
    with tempfile.TemporaryDirectory(prefix="edgekit-") as folder, writing(file := Path(folder, "head.onnx")):
        file.write_bytes(head.SerializeToString())
        return OnnxFile(file).run(spill(feeds))[1]
