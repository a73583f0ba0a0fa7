"""Suppress, for runtimes whose own operator takes one class, or one form of boxes."""

import numpy as np

from edgekit.graph.builder import Builder, Replacement, rewrites
from edgekit.graph.ir import INT32, Node


def has_one_class(node: Node) -> bool:
    return node.inputs[1].shape[:2] == (1, 1)


def _reformed(b: Builder, node: Node, centred: bool) -> Replacement:
    """Overlap is the same with x and y swapped, so their order does not matter."""
    boxes, scores = node.inputs
    first, second = b.split(boxes, 2, 2)
    if centred:
        parts = b.mul(b.add(first, second), 0.5), b.op("Abs", b.sub(second, first))
    else:
        parts = b.sub(first, half := b.mul(second, 0.5)), b.add(first, half)
    return b.like(node, b.concat(parts, 2), scores, centred=centred)


@rewrites("Suppress")
def boxes_by_corners(b: Builder, node: Node) -> Replacement:
    """A box's corners are its centre less and plus half its size."""
    return _reformed(b, node, centred=False) if node["centred"] else None


@rewrites("Suppress")
def boxes_by_centres(b: Builder, node: Node) -> Replacement:
    """A box's centre is the mean of its corners, and its size their difference."""
    return None if node["centred"] else _reformed(b, node, centred=True)


@rewrites("Suppress")
def one_class_at_a_time(b: Builder, node: Node) -> Replacement:
    """Boxes suppress only those of their own class and image."""
    boxes, scores = node.inputs
    if has_one_class(node):
        return None
    batch, classes, count = scores.shape
    by_class = zip(b.split(boxes, 0, batch), b.split(scores, 0, batch), strict=True)
    picked = b.concat([b.like(node, own, one) for own, image in by_class for one in b.split(image, 1, classes)], 0)
    starts = np.repeat(np.arange(batch * classes, dtype=INT32) * count, node["each"])
    return b.where(b.greater(picked, -1), b.add(picked, starts), -1)
