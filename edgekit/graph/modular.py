"""Remainders of sums and products, computed without the large numbers on the way."""

from collections.abc import Sequence

import numpy as np

from edgekit.graph.builder import Builder
from edgekit.graph.domains import declared_spans
from edgekit.graph.indices import find_indices
from edgekit.graph.intervals import MOVES, Interval, Intervals
from edgekit.graph.ir import Graph, Node, Value
from edgekit.graph.overflow import Width
from edgekit.graph.rewriting import copy
from edgekit.graph.rules.simplify import SIMPLIFY

_RING = ("Add", "Sub", "Mul", "Neg", "ReduceSum", "Concat", *MOVES)
_DEEPEST = 64


def with_small_remainders(graph: Graph, width: Width) -> Graph:
    """(a k + b) mod n = ((a mod n) (k mod n) + b mod n) mod n, wherever a k + b would not fit."""
    room = width.dividends or width.holds
    remainders = [
        node
        for node in graph.nodes
        if node.op == "Mod" and node.output.dtype.kind == "i" and node.output.dtype.name not in width.native
        if 0 < (node.inputs[1].scalar or 0) <= room.high // 4 and node.inputs[0].shape == node.output.shape
    ]
    if not remainders:
        return graph
    given, declared = find_indices(graph).bounds, declared_spans(graph)
    for name, x in graph.inputs.items():
        given[x] = declared.get(name, width.holds).clip(given.get(x, width.holds))
    intervals, new = Intervals(given), dict[Value, Value]()

    def rebuild(b: Builder, node: Node, inputs: list[Value]) -> Sequence[Value]:
        new.update(zip(node.inputs, inputs, strict=True))
        # The identity fails where the original itself wraps around, which leaves the whole type as its interval.
        if node in remainders and intervals[node.inputs[0]] != Interval.of_type(node.output.dtype):
            return [_Reducer(b, int(node.inputs[1].scalar or 0), room, intervals, new).reduce(node.inputs[0])]
        return b.node(node.op, inputs, node.attrs)

    return copy(graph, Builder(SIMPLIFY), rebuild=rebuild)


class _Reducer:
    def __init__(self, b: Builder, modulus: int, room: Interval, intervals: Intervals, new: dict[Value, Value]) -> None:
        self._b, self._modulus, self._room, self._intervals, self._new = b, modulus, room, intervals, new
        self._reduced: dict[Value, Value] = {}

    def reduce(self, x: Value, depth: int = 0) -> Value:
        """The remainder of a value of the old graph."""
        if x not in self._reduced:
            node = x.made_by(*_RING) if depth < _DEEPEST and not self._room.covers(self._intervals[x]) else None
            self._reduced[x] = self._through(node, depth + 1) if node else self._remainder(self._new[x])
        return self._reduced[x]

    def _through(self, node: Node, depth: int) -> Value:
        count = 1 if node.op in MOVES else len(node.inputs)
        operands = [self.reduce(x, depth) for x in node.inputs[:count]] + [self._new[x] for x in node.inputs[count:]]
        if node.op == "Mul" and operands[1].data is not None:
            return self._scale(operands[0], operands[1].data)
        result = self._b.like(node, *operands)
        return result if node.op in ("Concat", *MOVES) else self._remainder(result)

    def _scale(self, x: Value, factor: np.ndarray[tuple[int, ...], np.dtype[np.int64]]) -> Value:
        """By Horner's rule, with digits so small that each step fits."""
        b, base = self._b, int(self._room.high) // (2 * self._modulus)
        product = b.mul(x, factor % base)
        if (factor >= base).any():
            product = b.add(b.mul(self._scale(x, factor // base), base), product)
        return self._remainder(product)

    def _remainder(self, x: Value) -> Value:
        return self._b.binary("Mod", x, self._modulus)
