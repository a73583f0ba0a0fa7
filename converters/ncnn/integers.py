"""ncnn has no integer arithmetic. Floats stand in, and hold every whole number up to 2^24."""

import math

from edgekit.graph.ir import Node, Value
from edgekit.graph.rules.float_arithmetic import LARGEST_EXACT

_DEPTH = 6  # of the search through a result's producers
_ONLY_COMPARES = ("Min", "Max", "Greater")  # a huge constant there is an open bound, and rounding leaves it one
_OVERFLOWS = ("Add", "Sub", "Mul", "Neg", "Abs", "ReduceSum", "ReduceProd", "CumSum", "MatMul")


def _reach(value: Value, depth: int) -> float:
    """The magnitude that an integer is known to be able to reach. An unknown one counts as 1."""
    if value.dtype.kind not in "iu":
        return 1
    if value.data is not None:
        return max(float(value.data.max(initial=0)), -float(value.data.min(initial=0)))
    if value.dtype.itemsize < 4:
        return 2 ** (8 * value.dtype.itemsize - (value.dtype.kind == "i")) - 1
    if not (node := value.node) or not depth:
        return 1
    operands = node.inputs[:1] if node.op == "Gather" else node.inputs
    reaches = [_reach(x, depth - 1) for x in operands if x.data is None or node.op not in _ONLY_COMPARES]
    if node.op in ("Mul", "MatMul"):
        return math.prod(reaches) * (node.inputs[0].shape[-1] if node.op == "MatMul" else 1)
    if node.op == "ReduceSum":
        return reaches[0] * node.inputs[0].size / value.size
    return sum(reaches) if node.op in ("Add", "Sub") else max(reaches, default=1)


def exact_as_floats(node: Node) -> str | None:
    """its integers could pass 2^24, or wrap around"""
    result = node.output
    if node.op in _OVERFLOWS and result.dtype.kind in "iu" and result.dtype.itemsize < 4:
        return f"its {result.dtype} result would not wrap around, since ncnn computes in floats"
    if (reach := _reach(result, _DEPTH)) > LARGEST_EXACT:
        return f"its integers can reach {reach:.3g}, and ncnn computes in floats, which are exact only up to 2^24"
    return None
