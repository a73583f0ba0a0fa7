"""ncnn has no integer arithmetic. Floats stand in, and `overflow.py` proves for which values they can."""

from edgekit.graph.ir import Node

_OVERFLOWS = ("Add", "Sub", "Mul", "Neg", "Abs", "ReduceSum", "ReduceProd", "CumSum", "MatMul")


def exact_as_floats(node: Node) -> str | None:
    """its integers of 8 or 16 bits could wrap around"""
    result = node.output
    if node.op in _OVERFLOWS and result.dtype.kind in "iu" and result.dtype.itemsize < 4:
        return f"its {result.dtype} result would not wrap around, since ncnn computes in floats"
    return None
