"""Predicts the peak of a runtime's resident memory on the CPU, for a model that is not run."""

import math
from collections.abc import Iterable

from edgekit.graph.analyses.cost import FloatBytes, peak_activation_bytes, weight_bytes
from edgekit.graph.ir import Graph, Node
from edgekit.targets import Target, describe_target
from edgekit.targets.description import MemoryDemands

_POINTER_BYTES = 8


def peak_bytes(graph: Graph, target: Target, file_bytes: int, width: FloatBytes) -> int | None:
    if not (factors := describe_target(target).bytes_per_demand):
        return None
    demands = _count_demands(graph, file_bytes, width)
    return round(sum(factor * count for factor, count in zip(factors, demands, strict=True)))


def _count_demands(graph: Graph, file_bytes: int, width: FloatBytes) -> MemoryDemands:
    def weights(nodes: Iterable[Node]) -> float:
        held = {value for node in nodes for value in node.inputs[1:] if value.data is not None}
        return sum(value.size * width(value) for value in held)

    def unrolled(node: Node) -> float:
        return _pixels(node) * math.prod(node.inputs[1].shape[1:]) * width(node.inputs[0])

    layers = [node for node in graph.nodes if node.op in ("Conv", "ConvTranspose", "Dense", "MatMul", "LSTM", "GRU")]
    windows = [node for node in graph.nodes if node.op in ("Conv", "ConvTranspose") and _taps(node) > 1]
    return MemoryDemands(
        nodes=len(graph.nodes),
        file=file_bytes,
        widened=max(weight_bytes(graph, width) - file_bytes, 0),
        layers=weights(layers),
        reused=sum(weights([node]) for node in layers) - weights(layers),
        winograd=weights(filter(_suits_winograd, windows)),
        activations=peak_activation_bytes(graph, width),
        indirection=sum(_pixels(node) * _taps(node) * _POINTER_BYTES for node in windows),
        patches=max(map(unrolled, windows), default=0),
        pooled=sum({unrolled(node) for node in windows if _is_matrix_product(node)}),
    )


def _taps(node: Node) -> int:
    return math.prod(node.inputs[1].shape[2:])


def _pixels(node: Node) -> int:
    return node.output.size // node.inputs[2].size


def _is_matrix_product(node: Node) -> bool:
    """As ncnn decides it: narrower layers are computed directly."""
    return node.op == "Conv" and node["group"] == 1 and max(node.inputs[1].shape[:2]) > 16 and not _suits_winograd(node)


def _suits_winograd(node: Node) -> bool:
    plain = node["group"] == 1 and {*node["strides"], *node["dilations"]} == {1}
    return node.op == "Conv" and plain and node.inputs[1].shape[2:] == (3, 3)
