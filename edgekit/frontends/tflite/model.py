"""A TFLite file as a `Source`."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx

from edgekit.bundle.metadata import ModelMetadata
from edgekit.errors import InputError
from edgekit.frontends.base import Detector, KeptModel, ModelInfo, Translated
from edgekit.frontends.onnx.detectors import find_detector
from edgekit.frontends.onnx.editing import flag_that_cuts_off
from edgekit.frontends.onnx.model import OnnxSource
from edgekit.frontends.tflite.entry import Selection, damaged_error
from edgekit.frontends.tflite.heads import save_for_editing
from edgekit.frontends.tflite.postprocess import inner_names
from edgekit.frontends.tflite.running import Kernels, run_original
from edgekit.frontends.tflite.translation import Translation, translate
from edgekit.graph.imported import Imported
from edgekit.graph.ir import Graph, Origin
from edgekit.graph.passes.edges import cancel_transposes
from edgekit.isolation import VendorError, isolated
from edgekit.samples import SampleFiles
from edgekit.source import flags
from edgekit.source.flags import ConstOption, NamesOption, ShapeOption, StateOption
from edgekit.source.locate import Located
from edgekit.source.signature import Inputs, Signatures
from edgekit.tensors import Shape, Tensors

_AS_IN_AN_APP = Kernels()
_OTHER_ROUNDINGS = (Kernels(xnnpack=False), Kernels(nudge=1), Kernels(nudge=-1))

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TfliteFile:
    selection: Selection
    computes_in_integers: bool
    kernels: Kernels = _AS_IN_AN_APP

    @property
    def is_cut(self) -> bool:
        return bool(self.selection.inputs or self.selection.outputs)

    def run(
        self,
        feeds: Sequence[Tensors],
        probes: Sequence[str] = (),
        states: Mapping[str, str] | None = None,
        required: int | None = None,
    ) -> tuple[str, list[Tensors]]:
        return isolated(run_original, self.selection, self.kernels, feeds, probes, states, required)

    def with_noise(self, ports: Mapping[str, str]) -> "TfliteFile":
        """Its random operators are refused, so there are no such inputs."""
        return self

    def other_roundings(self) -> list["TfliteFile"]:
        return [replace(self, kernels=each) for each in _OTHER_ROUNDINGS if self.computes_in_integers]

    def flag_that_cuts_off(self, refused: Collection[str], computed: Collection[str]) -> str | None:
        found = _translate(self.selection)
        graph = onnx.load_model_from_string(found.onnx).graph
        if not found.tensors.issuperset(output.name for output in graph.output):  # no cut drops a side effect
            return None
        return flag_that_cuts_off(graph, refused, found.tensors.intersection(computed))

    def keep(
        self, file: Path | None = None, shapes: Mapping[str, Shape] | None = None, constants: Tensors | None = None
    ) -> KeptModel:
        raise VendorError("it does not read TFLite files")


def _translate(selection: Selection) -> Translation:
    try:
        return isolated(translate, selection)
    except VendorError as error:
        raise damaged_error(selection.path, error) from None


@dataclass(frozen=True)
class TfliteSource(OnnxSource):
    """Its `proto` is the translation, whose nodes have the names and the operators of those in the file."""

    translation: Translation

    @classmethod
    def open(
        cls, located: Located, inputs: NamesOption = (), outputs: NamesOption = (), signature: str | None = None
    ) -> "TfliteSource":
        _log.info("Reading %s", located.label)
        return cls._select(located, Selection(located.path.absolute(), signature, inputs, outputs))

    @classmethod
    def _select(cls, located: Located, selection: Selection) -> "TfliteSource":
        found = _translate(replace(selection, path=located.path))
        proto, detector = onnx.load_model_from_string(found.onnx), None
        if found.postprocess and (own := find_detector(proto.graph)):
            detector = Detector(*inner_names(found.postprocess[0]), centred=False, count=own.count)
        original = TfliteFile(selection, found.computes_in_integers)
        return cls(located, (located.path,), original, detector, proto, found._replace(onnx=b""))

    def describe(self) -> ModelInfo:
        return self.translation.info

    def metadata(self) -> ModelMetadata:
        return self.translation.metadata

    def translate(self, file: Path) -> Translated:
        assert isinstance(self.original, TfliteFile)
        return save_for_editing(self._select(self.located, replace(self.original.selection, as_floats=True)), file)

    def origin_of(self, node: onnx.NodeProto) -> Origin:
        return Origin(node.name, node.doc_string)

    def signatures(
        self,
        shape: ShapeOption,
        const: ConstOption,
        samples: SampleFiles | None,
        state: StateOption = (),
        max_detections: int | None = None,
        *more: Any,
        **by_name: Any,
    ) -> Signatures:
        """The file's variables are states, unless `--const` freezes them. A detector keeps its number of rows."""
        declared = {tensor.name: tensor for tensor in self.declared_inputs()}
        frozen = [name for name, _ in flags.named_values(const, "const", declared)]
        own = {output: name for output, name in self.translation.states.items() if name not in frozen}
        states = own | flags.parse_states(state, declared, self.output_names())
        if self.detector and (postprocess := self.translation.postprocess):
            if (max_detections or 0) > postprocess[1]:
                message = f"the model gives at most {postprocess[1]} detections, so `--max-detections` cannot be more"
                raise InputError(message, "drop it, or export the model with more")
            max_detections = postprocess[1] if max_detections is None else max_detections
        found = super().signatures(shape, const, samples, states, max_detections, *more, **by_name)
        return Signatures([replace(each, notes=(*each.notes, *self._notes(own))) for each in found.each])

    def _notes(self, states: Mapping[str, str]) -> list[str]:
        notes = [
            f"`{name}` is quantized, as in the file: its scale is {scale:.9g} and its zero point {zero}"
            for name, (scale, zero) in self.translation.scales.items()
        ]
        notes += self.translation.metadata.faults
        freezing = " ".join(f"--const {name}=0" for name in states.values())
        carried = "the file's variables are states, carried from call to call until a reset, as in LiteRT"
        return notes + [f"{carried}; with `{freezing}`, every call starts afresh"] * bool(states)

    def import_graph(self, inputs: Inputs) -> Imported:
        model = super().import_graph(inputs)

        def tidy(graph: Graph) -> Graph:
            known = {name: x for name, x in graph.tensors.items() if name in self.translation.tensors}
            return cancel_transposes(Graph(graph.inputs, graph.outputs, known))

        return replace(
            model,
            graph=tidy(model.graph),
            prequantized=model.prequantized and replace(model.prequantized, graph=tidy(model.prequantized.graph)),
            varying=model.varying and replace(model.varying, stages=None),  # they meet at tensors that LiteRT may lack
            output_scales={name: own for name, own in self.translation.scales.items() if name in model.outputs},
        )
