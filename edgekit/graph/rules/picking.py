"""Picking entries by rank or in reverse, for the formats that can only reduce and gather."""

import math

import numpy as np

from edgekit.graph.axes import replaced, step_of
from edgekit.graph.builder import Builder, Replacement, rewrites
from edgekit.graph.ir import FLOAT, INT32, Node, Value
from edgekit.tensors import Array

_MOST_ROUNDS = 128  # of TopK, each a dozen passes over the input


def _positions(x: Value, axis: int) -> Array:
    return np.arange(x.shape[axis]).reshape(replaced((1,) * x.rank, axis, -1))


@rewrites("ArgMax", "ArgMin")
def position_by_countdown(b: Builder, node: Node) -> Replacement:
    """Count down along the axis: of the entries that reach the peak, the first has the highest count."""
    x, axis = b.cast(node.inputs[0], FLOAT), node["axis"]
    x, size = x if node.op == "ArgMax" else b.op("Neg", x), x.shape[axis]
    at_peak = b.op("Not", b.greater(b.reduce("ReduceMax", x, [axis]), x))
    count = b.reduce("ReduceMax", b.mul(b.cast(at_peak, FLOAT), size - _positions(x, axis)), [axis])
    # A kernel that starts from the lowest float finds no peak among -infinities. The first then wins.
    return b.cast(b.mul(b.sub(size, count), b.clip(count, high=1)), node["dtype"])


@rewrites("TopK")
def top_k_one_by_one(b: Builder, node: Node) -> Replacement:
    """Find the largest entry and strike it out, k times."""
    (x,), axis, dtype = node.inputs, node["axis"], node.outputs[1].dtype
    if axis != x.rank - 1 or node["k"] > _MOST_ROUNDS:
        return None
    rows = b.reshape(x, (math.prod(x.shape[:-1]), -1))
    left = b.clip(b.cast(rows, FLOAT), low=float(np.finfo(FLOAT).min))  # -infinity is for those struck out
    found = []
    for _ in range(node["k"]):
        found.append(b.op("ArgMax", left, axis=1, dtype=dtype))
        distance = b.op("Abs", b.sub(b.cast(found[-1], FLOAT), _positions(rows, 1)))
        left = b.op("Min", left, b.mul(b.add(distance, -0.5), np.inf))
    indices = b.concat(found, 1)
    flat = b.add(indices, _positions(rows, 0) * rows.shape[1])
    values = b.op("Gather", b.reshape(x, [-1]), flat, axis=0, wraps=False)
    return [b.reshape(value, node.output.shape) for value in (values, indices)]


@rewrites("Slice")
def reverse_by_gather(b: Builder, node: Node) -> Replacement:
    """A slice that runs backwards along an axis gathers those entries."""
    (x,), ranges = node.inputs, node["ranges"]
    if (axis := next((axis for axis, kept in enumerate(ranges) if step_of(kept) < 0), None)) is None:
        return None
    rest = b.like(node, x, ranges=replaced(ranges, axis, range(x.shape[axis])))
    return b.op("Gather", rest, b.constant(ranges[axis], INT32), axis=axis, wraps=False)


PICKING = (position_by_countdown, top_k_one_by_one, reverse_by_gather)
