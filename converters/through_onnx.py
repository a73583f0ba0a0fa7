"""What the formats with a vendor's converter share: the graph reaches that converter as an ONNX file."""

from collections.abc import Callable
from typing import TypeVar

from edgekit.converters.half import halved
from edgekit.graph.ir import Graph
from edgekit.graph.ops import OPS
from edgekit.graph.qdq import QdqWriter
from edgekit.graph.rules.canonical import transpose_as_reshape
from edgekit.graph.support import Limit, Support, legalise
from edgekit.quantization.levels import levels_in, quantizer_of
from edgekit.quantization.scheme import Scheme
from edgekit.tensors import Array

W = TypeVar("W", bound=QdqWriter)

EVERYTHING: dict[str, tuple[Limit, ...]] = dict.fromkeys(OPS, ())


def lowering_to(support: Support) -> Callable[[Graph, object], Graph]:
    return lambda graph, _: legalise(graph, support, [transpose_as_reshape])


def qdq_writer(kind: type[W], graph: Graph, scheme: Scheme) -> W:
    levels = levels_in(graph, scheme)
    quantizers = {node: quantizer_of(graph, node) for node in levels.integer} if scheme.integer_results else {}
    fused = {node: quantizer["grid"] if quantizer else None for node, quantizer in quantizers.items()}
    return kind(graph, levels.grids, fused, halved_weights)


def halved_weights(array: Array) -> Array | None:
    """Biases and other vectors stay as they are: they take little room, and their errors do not average out."""
    return halved(array) if array.size > max(array.shape, default=1) else None
