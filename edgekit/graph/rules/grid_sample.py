"""GridSample as gathers and weights, for the formats that lack it."""

import functools
import itertools

import numpy as np

from edgekit.graph.builder import Builder, Replacement, rewrites
from edgekit.graph.ir import INT32, Node, Value

_CUBIC_A = -0.75


def _reflect(b: Builder, position: Value, size: int, align_corners: bool) -> Value:
    low, span = (0.0, size - 1) if align_corners else (-0.5, size)
    if not span:
        return b.mul(position, 0)
    distance = b.op("Abs", b.sub(position, low))
    within_two_spans = b.sub(distance, b.mul(b.op("Floor", b.div(distance, 2 * span)), 2 * span))
    return b.sub(low + span, b.op("Abs", b.sub(within_two_spans, span)))


def _cubic_weights(b: Builder, fraction: Value) -> list[Value]:
    def near(t: Value) -> Value:
        return b.add(b.mul(b.sub(b.mul(t, _CUBIC_A + 2), _CUBIC_A + 3), b.mul(t, t)), 1)

    def far(t: Value) -> Value:
        return b.mul(b.sub(b.mul(b.add(b.mul(b.sub(t, 5), t), 8), t), 4), _CUBIC_A)

    return [far(b.add(fraction, 1)), near(fraction), near(b.sub(1, fraction)), far(b.sub(2, fraction))]


def _taps(b: Builder, node: Node, coordinate: Value, size: int) -> list[tuple[Value, Value]]:
    """The whole positions that one coordinate reads along its axis, each with its weight."""
    position = b.add(b.mul(coordinate, (size - node["align_corners"]) / 2), (size - 1) / 2)
    if node["mode"] == "nearest":
        taps = [(b.op("Round", position), b.constant(1, position.dtype))]
    else:
        floor = b.op("Floor", position)
        fraction = b.sub(position, floor)
        weights = _cubic_weights(b, fraction) if node["mode"] == "cubic" else [b.sub(1, fraction), fraction]
        taps = [(b.add(floor, offset), weight) for offset, weight in enumerate(weights, 1 - len(weights) // 2)]
    placed = []
    for index, weight in taps:
        if node["padding"] == "reflection":
            index = b.op("Round", _reflect(b, index, size, node["align_corners"]))
        inside = b.clip(index, 0, size - 1)
        if node["padding"] == "zeros":  # a whole position outside is at least 1 away from the edge
            weight = b.mul(b.clip(b.sub(1, b.op("Abs", b.sub(index, inside))), low=0), weight)
        placed.append((b.cast(inside, INT32), weight))
    return placed


@rewrites("GridSample")
def grid_sample_by_gathers(b: Builder, node: Node) -> Replacement:
    """Each output is a weighted sum of the pixels around its point."""
    x, grid = node.inputs
    batch, channels, *sizes = x.shape
    pixels = b.regroup(x, (batch, channels, -1), (0, 2, 1), (-1, channels))
    points = b.reshape(grid, (batch, -1, len(sizes)))
    coordinates = reversed(b.split(points, 2, len(sizes)))  # the grid lists x first
    terms = []
    for taps in itertools.product(*(_taps(b, node, c, size) for c, size in zip(coordinates, sizes, strict=True))):
        row = b.constant(np.arange(batch).reshape(-1, 1, 1), INT32)
        for (index, _), size in zip(taps, sizes, strict=True):
            row = b.add(b.mul(row, size), index)
        read = b.op("Gather", pixels, b.reshape(row, (batch, -1)), axis=0, wraps=False)
        terms.append(b.mul(read, functools.reduce(b.mul, (weight for _, weight in taps))))
    return b.reshape(b.transpose(functools.reduce(b.add, terms), (0, 2, 1)), node.output.shape)
