"""Finds where an output was joined from several tensors, which may each have a scale of their own."""

from functools import cache

import numpy as np

from edgekit.graph.ir import Value
from edgekit.graph.ops import ELEMENTWISE, OPS
from edgekit.tensors import Array

_MOVES = ("Reshape", "Transpose", "Slice", "Concat")
_DEEPEST = 8


def pieces_of(output: Value) -> Array | None:
    """For each element of the output, the number of the tensor that it was moved from. None if all share one."""
    sources: dict[Value, int] = {}

    @cache
    def trace(value: Value, depth: int) -> Array:
        if (node := value.node) and depth < _DEEPEST:
            evaluate, varying = OPS[node.op].evaluate, [x for x in node.inputs if x.data is None]
            if evaluate and node.op in _MOVES:
                return evaluate(*(trace(part, depth + 1) for part in node.inputs), **node.attrs)
            if evaluate and node.op == "Gather":  # whichever rows are picked, their columns keep their sources
                table, indices = node.inputs
                picks = np.zeros(indices.shape, int) if indices.data is None else indices.data
                return evaluate(trace(table, depth + 1), picks, **node.attrs)
            if node.op in ELEMENTWISE and len(varying) == 1 and np.ptp(joined := trace(varying[0], depth + 1)):
                return np.broadcast_to(joined, value.shape)
        return np.broadcast_to(np.int32(sources.setdefault(value, len(sources))), value.shape)

    return numbers if output.size and np.ptp(numbers := trace(output, 0)) else None
