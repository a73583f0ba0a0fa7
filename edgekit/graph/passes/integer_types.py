"""Fits a graph's integers into narrower types, and keeps the remainders of large sums and products exact."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edgekit.graph.analyses.domains import declared_spans, wanted_spans
from edgekit.graph.analyses.intervals import MOVES, Interval, Intervals
from edgekit.graph.analyses.overflow import INT32_WIDTH, Proof, Width, find_indices
from edgekit.graph.builder import Builder
from edgekit.graph.dump import dump
from edgekit.graph.ir import INT32, INT64, Graph, Node, Value
from edgekit.graph.ops import RANKINGS
from edgekit.graph.rewriting import copy, retype
from edgekit.graph.rules.simplify import SIMPLIFY
from edgekit.tensors import Array

_WITHOUT_INT64 = ("Div", "Pow", "ArgMax", "ArgMin")
_RING = ("Add", "Sub", "Mul", "Neg", "ReduceSum", "Concat", *MOVES)
_DEEPEST = 64


def stays_in_int64(graph: Graph) -> bool:
    """On TFLite's CPU: whether ordinary inputs could take its integers beyond 32 bits, and there are kernels for it."""
    if any(node.op in _WITHOUT_INT64 and node.inputs[0].dtype == INT64 for node in graph.nodes):
        return False
    proof = Proof(with_small_remainders(graph, INT32_WIDTH), INT32_WIDTH)
    return proof.overflow(wanted_spans(graph, INT32_WIDTH)) is not None


def narrow_integers(graph: Graph, has_int64: bool = False) -> Graph:
    """The graph with int32 in place of wider integers, edges too. Constants saturate, as an "infinite" bound should.

    For a runtime that `has_int64`, that type stays in a graph that needs it.
    """
    keeps_int64 = has_int64 and stays_in_int64(graph)
    graph = graph if keeps_int64 else with_small_remainders(graph, INT32_WIDTH)
    limits = np.iinfo(INT32)

    def narrow(dtype: np.dtype[Any]) -> np.dtype[Any]:
        return INT32 if dtype.kind in "iu" and dtype.itemsize >= 4 and not (keeps_int64 and dtype == INT64) else dtype

    def rebuild(b: Builder, node: Node, inputs: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        if keeps_int64 and node.op in RANKINGS:  # positions fit in 32 bits all the same
            *values, positions = b.node(node.op, inputs, attrs | {"dtype": INT32})
            return (*values, b.cast(positions, node.outputs[-1].dtype))
        if node.op == "Pad" and inputs[0].dtype == INT32:
            attrs["value"] = min(max(node["value"], limits.min), limits.max)
        return b.node(node.op, inputs, attrs)

    return dump("narrow integers", retype(graph, narrow, lambda data: data.clip(limits.min, limits.max), rebuild))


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
            return [_remainder_by_terms(b, node, room, intervals, new)]
        return b.node(node.op, inputs, node.attrs)

    return dump("small remainders", copy(graph, Builder(SIMPLIFY), rebuild=rebuild))


def _remainder_by_terms(b: Builder, mod: Node, room: Interval, intervals: Intervals, new: dict[Value, Value]) -> Value:
    """Takes the remainder of each term of the dividend that may not fit in `room`. `new` maps old values to new."""
    modulus, reduced = int(mod.inputs[1].scalar or 0), dict[Value, Value]()
    base = int(room.high) // (2 * modulus)

    def reduce(x: Value, depth: int) -> Value:
        if x not in reduced:
            node = x.made_by(*_RING) if depth < _DEEPEST and not room.covers(intervals[x]) else None
            reduced[x] = reduce_operands(node, depth + 1) if node else b.binary("Mod", new[x], modulus)
        return reduced[x]

    def reduce_operands(node: Node, depth: int) -> Value:
        count = 1 if node.op in MOVES else len(node.inputs)
        operands = [reduce(x, depth) for x in node.inputs[:count]] + [new[x] for x in node.inputs[count:]]
        if node.op == "Mul" and operands[1].data is not None:
            return scale(operands[0], operands[1].data)
        result = b.like(node, *operands)
        return result if node.op in ("Concat", *MOVES) else b.binary("Mod", result, modulus)

    def scale(x: Value, factor: Array) -> Value:
        """By Horner's rule, with digits so small that each step fits."""
        product = b.mul(x, factor % base)
        if (factor >= base).any():
            product = b.add(b.mul(scale(x, factor // base), base), product)
        return b.binary("Mod", product, modulus)

    return reduce(mod.inputs[0], 0)
