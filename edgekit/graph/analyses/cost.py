"""What a graph costs: arithmetic, weights and activations."""

import math
from collections.abc import Callable

from edgekit.graph.ir import Graph, Node, Value

_MACS_AN_ELEMENT = 16

FloatBytes = Callable[[Value], float]  # the bytes in one element of a float value, as a runtime holds it


def macs(node: Node) -> int:
    """Multiply-accumulates in convolutions, matrix products and recurrences. Other operators count none."""
    match node.op:
        case "Conv":
            return node.output.size * math.prod(node.inputs[1].shape[1:])
        case "ConvTranspose":
            return node.inputs[0].size * math.prod(node.inputs[1].shape[1:])
        case "MatMul" | "Dense":
            return node.output.size * node.inputs[0].shape[-1]
        case "LSTM" | "GRU":
            x, weight, recurrence = node.inputs[:3]
            return x.shape[0] * x.shape[1] * (weight.size + recurrence.size)
    return 0


def work(node: Node) -> int:
    """A rough cost in MACs, to rank nodes by: its arithmetic, and moving its elements."""
    return macs(node) + _MACS_AN_ELEMENT * sum(value.size for value in (*node.inputs[:1], node.output))


def total_macs(graph: Graph) -> int:
    return sum(map(macs, graph.nodes))


def _nbytes(value: Value, float_bytes: FloatBytes) -> int:
    return math.ceil(value.size * (float_bytes(value) if value.is_float else value.dtype.itemsize))


def weight_bytes(graph: Graph, float_bytes: FloatBytes = lambda _: 4) -> int:
    return sum(_nbytes(value, float_bytes) for value in graph.constants)


def peak_activation_bytes(graph: Graph, float_bytes: FloatBytes = lambda _: 4) -> int:
    """The most bytes alive at once, running the nodes in order. Inputs and outputs stay; a reshape shares its input."""
    owner: dict[Value, Value] = {}
    last_read: dict[Value, Node | None] = {}
    for node in graph.nodes:
        if node.op == "Reshape":
            owner[node.output] = owner.get(node.inputs[0], node.inputs[0])
        last_read |= {owner.get(value, value): node for value in (*node.inputs, *node.outputs) if value.data is None}
    last_read |= {owner.get(value, value): None for value in (*graph.inputs.values(), *graph.outputs.values())}

    peak = alive = sum(_nbytes(value, float_bytes) for value in graph.inputs.values())
    for node in graph.nodes:
        alive += sum(_nbytes(value, float_bytes) for value in node.outputs if value not in owner)
        peak = max(peak, alive)
        touched = {owner.get(value, value) for value in (*node.inputs, *node.outputs)}
        alive -= sum(_nbytes(value, float_bytes) for value in touched if last_read.get(value) is node)
    return peak
