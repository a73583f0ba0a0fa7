"""Predicts a runtime's peak resident memory on the CPU, from what a lowered graph makes it hold."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from edgekit.graph.analysis import Width, peak_activation_bytes
from edgekit.graph.ir import Graph, Node
from edgekit.vocabulary import Target

_POINTER_BYTES = 8


class Demands(NamedTuple):
    """In bytes, but for the first two."""

    runtime: float = 1  # its code, and what it sets up for any model
    nodes: float = 0  # each has its objects, and in OpenVINO its generated code
    file: float = 0  # mapped, or read and copied
    layers: float = 0  # weights, repacked for the kernels
    winograd: float = 0  # 3x3 weights, which grow as they are transformed
    activations: float = 0  # allocators hold more than the graph needs
    indirection: float = 0  # a pointer for each tap of each output pixel, in every convolution
    patches: float = 0  # the largest convolution's input, unrolled


# What each runtime holds for one of each demand.
HOLDS: dict[Target, Demands] = {}


def demands(graph: Graph, file_bytes: int, width: Width) -> Demands:
    def weights(nodes: Iterator[Node]) -> float:
        held = {value for node in nodes for value in node.inputs[1:] if value.data is not None}
        return sum(value.size * width(value) for value in held)

    windows = [node for node in graph.nodes if node.op in ("Conv", "ConvTranspose") and _taps(node) > 1]
    return Demands(
        nodes=len(graph.nodes),
        file=file_bytes,
        layers=weights(
            node for node in graph.nodes if node.op in ("Conv", "ConvTranspose", "Dense", "MatMul", "LSTM", "GRU")
        ),
        winograd=weights(filter(_suits_winograd, windows)),
        activations=peak_activation_bytes(graph, width),
        indirection=sum(_pixels(node) * _taps(node) * _POINTER_BYTES for node in windows),
        patches=max(
            (_pixels(node) * math.prod(node.inputs[1].shape[1:]) * width(node.inputs[0]) for node in windows), default=0
        ),
    )


def _taps(node: Node) -> int:
    return math.prod(node.inputs[1].shape[2:])


def _pixels(node: Node) -> int:
    return node.output.size // node.inputs[2].size


def _suits_winograd(node: Node) -> bool:
    plain = node["group"] == 1 and {*node["strides"], *node["dilations"]} == {1}
    return node.op == "Conv" and plain and node.inputs[1].shape[2:] == (3, 3)
