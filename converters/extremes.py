"""What a graph shows of a value's sign and size, without any samples."""

import numpy as np

from edgekit.graph.ir import Value
from edgekit.quantization.masks import CARRIES_MASKS

_LARGEST_HALF = float(np.finfo(np.float16).max)
_NEVER_NEGATIVE = ("Abs", "Exp", "Sigmoid", "Softmax", "Softplus", "Sqrt")
_KEEP_SIGN = ("Add", "AveragePool", "Concat", "Div", "Mul", "Pow", "ReduceMean", "ReduceSum", "Reshape", "Transpose")
_DEPTH = 8


def may_be_masked(value: Value, by_an_input: bool = False) -> bool:
    """Whether -infinity or its like can reach it, from a logarithm or from a constant that fp16 cannot hold."""
    pending, seen = [value], {value}
    while pending:
        x = pending.pop()
        if x.data is not None:
            if (np.abs(x.data) > _LARGEST_HALF).any():
                return True
        elif not x.node:
            if by_an_input:
                return True
        elif x.node.op == "Log":
            return True
        elif x.node.op in (*CARRIES_MASKS, "Div"):
            pending += (new := {source for source in x.node.inputs if source.is_float} - seen)
            seen |= new
    return False


def _is_never_negative(x: Value, depth: int = _DEPTH) -> bool:
    if x.data is not None:
        return bool((x.data >= 0).all())
    if not (node := x.node) or not depth:
        return False
    if node.op == "Clip":
        return bool(node["low"] >= 0)
    if node.op in _NEVER_NEGATIVE or (node.op == "Mul" and node.inputs[0] is node.inputs[1]):
        return True
    if node.op == "Max":
        return any(_is_never_negative(source, depth - 1) for source in node.inputs)
    return node.op in _KEEP_SIGN and all(_is_never_negative(source, depth - 1) for source in node.inputs)


def may_raise_a_negative(base: Value, exponent: Value) -> bool:
    """To a whole power, that is: any other is NaN in the original too."""
    return not _is_never_negative(base) and (exponent.data is None or not (exponent.data % 1).all())
