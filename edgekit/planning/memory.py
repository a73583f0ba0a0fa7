"""A runtime's resident memory on the CPU: that of its code, and a predicted peak for a model that is not run."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from edgekit.graph.analysis import Width, peak_activation_bytes, weight_bytes
from edgekit.graph.ir import Graph, Node
from edgekit.vocabulary import Target

_POINTER_BYTES = 8


class Demands(NamedTuple):
    """In bytes, but for the first two."""

    runtime: float = 1  # its code, and what it sets up for any model
    nodes: float = 0  # each has its objects, and in OpenVINO its generated code
    file: float = 0  # mapped, or read and copied
    widened: float = 0  # what narrow weights grow by as they are loaded
    layers: float = 0  # weights, repacked for the kernels
    reused: float = 0  # and again for each further layer that reads them, as the steps of an unrolled recurrence do
    winograd: float = 0  # 3x3 weights, which grow as they are transformed
    activations: float = 0  # allocators hold more than the graph needs
    indirection: float = 0  # a pointer for each tap of each output pixel, in every convolution
    patches: float = 0  # the largest convolution's input, unrolled
    pooled: float = 0  # each size of such input that goes to a matrix product, which a pool of scratch space keeps


# The bytes that each runtime holds for one of each demand: the least that cover what `edgekit bench` measured for
# public models on x86-64 Linux. `benchmarks/memory_estimate.py` checks them.
_HOLDS: dict[Target, Demands] = {
    "tflite": Demands(16e6, 20e3, file=1.35, widened=1.9, layers=0.5, reused=1, activations=1, indirection=1),
    "ncnn": Demands(5e6, file=1.3, widened=1.1, layers=0.5, winograd=2.7, activations=5.5, patches=0.2, pooled=1),
    "mnn": Demands(7.2e6, 2.2e3, file=2.4, widened=1, layers=1.8, winograd=3.5, activations=1.55),
    "ort": Demands(29e6, file=1, widened=1, layers=1.15, activations=3.4),
    "openvino": Demands(52e6, 130e3, file=3.3, widened=1, layers=0.5, activations=1, indirection=0.06),
}

# What the C library of each takes for a model of no size, but for what it allocates as a model is loaded. A check
# cannot measure this, since a wheel has other code, and its bindings.
CODE_BYTES: dict[Target, int] = {
    "tflite": 12_000_000,
    "ncnn": 7_000_000,
    "mnn": 9_000_000,
    "ort": 29_000_000,
    "openvino": 45_000_000,
}


def peak_bytes(graph: Graph, target: Target, file_bytes: int, width: Width) -> int | None:
    if target not in _HOLDS:
        return None
    return round(
        sum(held * count for held, count in zip(_HOLDS[target], demands(graph, file_bytes, width), strict=True))
    )


def demands(graph: Graph, file_bytes: int, width: Width) -> Demands:
    def weights(nodes: Iterable[Node]) -> float:
        held = {value for node in nodes for value in node.inputs[1:] if value.data is not None}
        return sum(value.size * width(value) for value in held)

    def unrolled(node: Node) -> float:
        return _pixels(node) * math.prod(node.inputs[1].shape[1:]) * width(node.inputs[0])

    layers = [node for node in graph.nodes if node.op in ("Conv", "ConvTranspose", "Dense", "MatMul", "LSTM", "GRU")]
    windows = [node for node in graph.nodes if node.op in ("Conv", "ConvTranspose") and _taps(node) > 1]
    return Demands(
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
