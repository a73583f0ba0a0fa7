from collections.abc import Sequence
from pathlib import Path

from edgekit.converters.base import Candidate, Format
from edgekit.converters.coreml.deployment import IOS_17
from edgekit.converters.coreml.precision import Precisions
from edgekit.converters.ort.listing import listing
from edgekit.converters.tensorrt.element_types import with_signed_integers
from edgekit.converters.tensorrt.support import DECOMPOSITIONS, SUPPORT
from edgekit.converters.tensorrt.writer import StronglyTypedWriter, is_symmetric
from edgekit.converters.through_onnx import one_model, through_one_file
from edgekit.graph.ir import FLOAT, Graph, Node
from edgekit.graph.rules.canonical import transpose_as_reshape
from edgekit.graph.support import legalise
from edgekit.quantization.fp16.ranking import keep_in_fp32
from edgekit.quantization.integer_tensors import find_integer_tensors
from edgekit.quantization.scheme import Scheme

_FILE = "model.onnx"
# Only a layer's inputs are quantized. The builder moves that quantization upstream, and fuses what lies between.
_SCHEME = Scheme(weight_ops=("Conv", "Dense"), integer_ops=("Conv", "Dense"), symmetric=True)


def _has_no_half_form(node: Node) -> bool:
    """The parser gives GRU an fp32 constant, and asymmetric quantization is written as arithmetic in fp32."""
    return node.op in ("GRU", "Foreign") or (node.op == "Quantize" and not is_symmetric(node["qparams"]))


def _lower(graph: Graph, candidate: Candidate) -> Graph:
    graph = with_signed_integers(legalise(graph, SUPPORT, [transpose_as_reshape], DECOMPOSITIONS))
    graph = legalise(graph, SUPPORT, decompositions=DECOMPOSITIONS)
    if candidate.precision == "fp32":
        return graph
    types = Precisions(graph, True, IOS_17)
    return keep_in_fp32(graph, {node for node in graph.nodes if types.of(node) == FLOAT or _has_no_half_form(node)})


def _writer(graph: Graph, candidate: Candidate) -> StronglyTypedWriter:
    return StronglyTypedWriter(graph, find_integer_tensors(graph, _SCHEME).qparams, half=candidate.precision != "fp32")


def _write(graphs: Sequence[Graph], candidate: Candidate, folder: Path) -> tuple[str, ...]:
    model = one_model([_writer(graph, candidate) for graph in graphs], candidate)
    (folder / _FILE).write_bytes(model.SerializeToString())
    return (_FILE,)


FORMAT = Format(
    SUPPORT,
    lambda accelerator: ("fp32", "fp16", "int8") if accelerator == "gpu" else (),
    _lower,
    **through_one_file(_write),
    oldest_runtime=lambda *_: "TensorRT 10.3",
    scheme=lambda _: _SCHEME,
    mixes_in_fp32=lambda _: True,
    listing=lambda graph, candidate: listing(_writer(graph, candidate)),
)
