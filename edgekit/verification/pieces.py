"""Finds where an output was joined from several tensors, which may each have a scale of their own."""

from functools import cache

import numpy as np

from edgekit.graph.ir import Value
from edgekit.graph.ops import OPS
from edgekit.tensors import Array

_MOVES = ("Reshape", "Transpose", "Slice", "Concat")
_DEEPEST = 8


def pieces_of(output: Value) -> Array | None:
    """For each element of the output, the number of the tensor that it was moved from. None if all share one."""
    sources: dict[Value, int] = {}

    @cache
    def trace(value: Value, depth: int) -> Array:
        node = value.made_by(*_MOVES, "Gather")
        if node and depth < _DEEPEST and (evaluate := OPS[node.op].evaluate):
            if node.op != "Gather":
                return evaluate(*(trace(part, depth + 1) for part in node.inputs), **node.attrs)
            if (indices := node.inputs[1].data) is not None:
                return evaluate(trace(node.inputs[0], depth + 1), indices, **node.attrs)
        return np.broadcast_to(np.int32(sources.setdefault(value, len(sources))), value.shape)

    numbers = trace(output, 0)
    return numbers if len(sources) > 1 else None
