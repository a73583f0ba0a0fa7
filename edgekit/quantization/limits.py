"""What the operators around a value say of its range, whatever the samples."""

import numpy as np

from edgekit.graph.ir import Graph, Node, Value

_FLAT_BEYOND = {"HardSwish": (-3, np.inf), "Gelu": (-4.5, np.inf), "Sigmoid": (-16, 16), "Tanh": (-6, 6)}
_RESULTS = {"HardSwish": (-0.375, np.inf), "Gelu": (-0.17, np.inf), "Tanh": (-1, 1)}
_RESULTS |= dict.fromkeys(("Sigmoid", "HardSigmoid", "Softmax"), (0, 1))
_SELF_GATED_LEAST = -0.2785  # of x * Sigmoid(x)


def limits_of(graph: Graph, value: Value) -> tuple[float, float]:
    """The range outside which the value cannot lie, or its readers cannot tell how far."""
    (least, most), (low, high) = _result_limits(value), _flat_for_all(graph, value)
    return max(least, low), min(most, high)


def _flat_for_all(graph: Graph, value: Value) -> tuple[float, float]:
    if not (readers := graph.readers[value]) or graph.uses(value) > len(readers):
        return -np.inf, np.inf
    lows, highs = zip(*(_flat_beyond(graph, reader) for reader in readers), strict=True)
    return min(lows), max(highs)


def _is_self_gated(node: Node) -> bool:
    gates = (gate.inputs[0] for x in node.inputs if (gate := x.made_by("Sigmoid")))
    return node.op == "Mul" and any(x in node.inputs for x in gates)


def _result_limits(value: Value) -> tuple[float, float]:
    while move := value.made_by("Reshape", "Transpose", "Slice", "MaxPool", "Upsample"):
        value = move.inputs[0]
    if not (node := value.node):
        return -np.inf, np.inf
    if node.op == "Clip":
        return node["low"], node["high"]
    return (_SELF_GATED_LEAST, np.inf) if _is_self_gated(node) else _RESULTS.get(node.op, (-np.inf, np.inf))


def _flat_beyond(graph: Graph, reader: Node) -> tuple[float, float]:
    if reader.op == "Clip":
        return reader["low"], reader["high"]
    if reader.op == "HardSigmoid" and reader["alpha"] > 0:
        return -reader["beta"] / reader["alpha"], (1 - reader["beta"]) / reader["alpha"]
    if reader.op == "Mul" and (scales := reader.inputs[1].data) is not None and (scales > 0).all():
        low, high = _flat_for_all(graph, reader.output)
        return float((low / scales).min()), float((high / scales).max())
    gate = reader.op == "Sigmoid" and graph.uses(reader.output) == 1 and graph.readers[reader.output]
    if _is_self_gated(gate[0] if gate else reader):
        return -8, np.inf
    return _FLAT_BEYOND.get(reader.op, (-np.inf, np.inf))
