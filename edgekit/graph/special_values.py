"""Where a graph can make zeros, infinities and NaN from finite inputs. Some kernels are wrong on exactly those."""

from collections.abc import Iterator

import numpy as np

from edgekit.graph.intervals import MOVES, Intervals
from edgekit.graph.ir import Node, Value
from edgekit.graph.ops import ELEMENTWISE, REDUCTIONS

_PASSES_INFINITY = (*ELEMENTWISE, *MOVES, *REDUCTIONS, "Concat", "Pad", "CumSum")
_BOUNDED = ("Sigmoid", "HardSigmoid", "Tanh", "Erf", "Sin", "Cos", "Sign", "Quantize")


def may_be_zero(value: Value, intervals: Intervals | None = None) -> bool:
    if value.data is not None:
        return not value.data.all()
    low, high = (intervals or Intervals())[value]
    return low <= 0 <= high


def may_be_infinite(value: Value) -> bool:
    """Layers are taken to read finite numbers, so the search ends at them."""
    intervals = Intervals()
    for node in _producers(value, tuple(set(_PASSES_INFINITY) - set(_BOUNDED))):
        if _has_pole(node, intervals) or (node.op == "Exp" and np.isinf(intervals[node.output].high)):
            return True
        constants = (x.data for x in node.inputs if x.data is not None and x.is_float)
        if any(np.isinf(data).any() for data in (*constants, node.attrs.get("value", 0.0))):
            return True
    return value.data is not None and bool(np.isinf(value.data).any())


def may_be_undefined(*values: Value) -> bool:
    """Whether any node on the way to them, however far back, can be given a number that it has no result for."""
    intervals = Intervals()
    return any(
        _has_pole(node, intervals) or (node.op in ("Sqrt", "Pow") and intervals[node.inputs[0]].low < 0)
        for value in values
        for node in _producers(value)
    )


def _has_pole(node: Node, intervals: Intervals) -> bool:
    if node.op in ("Div", "Mod"):
        return may_be_zero(node.inputs[1], intervals)
    if node.op == "Pow":
        return intervals[node.inputs[1]].low < 0 and may_be_zero(node.inputs[0], intervals)
    return node.op == "Log" and intervals[node.inputs[0]].low <= 0


def _producers(value: Value, through: tuple[str, ...] = ()) -> Iterator[Node]:
    seen: set[Node] = set()
    pending = [value]
    while pending:
        node = pending.pop().node
        if node and node not in seen and (not through or node.op in through):
            seen.add(node)
            pending += [x for x in node.inputs if x.dtype.kind != "b"]
            yield node
