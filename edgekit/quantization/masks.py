"""Attention masks are written as the lowest float32. In fp16 that is infinite, and zero times it is NaN."""

from collections.abc import Sequence

import numpy as np

from edgekit.graph.builder import Builder
from edgekit.graph.ir import Graph, Node, Value
from edgekit.graph.rewriting import copy

LEAST_MASK = 1e8  # no model means such a number as anything but infinity
HALF_MASK = 2.0**14  # three of these and a score still add up to a finite number

_MOVES = ("Reshape", "Transpose", "Concat", "Slice", "Expand", "Pad", "ReflectPad", "Gather", "Where")
CARRIES_MASKS = (*_MOVES, "Add", "Sub", "Mul", "Neg", "Min", "Max", "Clip")


def only_into_softmax(graph: Graph) -> set[Node]:
    """The nodes whose results end in a softmax and nowhere else, where one huge number does as well as another."""
    results = set(graph.outputs.values())
    found: set[Node] = set()
    for node in reversed(graph.nodes):
        readers_fit = all(reader.op == "Softmax" or reader in found for reader in graph.readers[node.output])
        if node.op in CARRIES_MASKS and readers_fit and node.output not in results:
            found.add(node)
    return found


def _is_mask(value: Value) -> bool:
    return value.data is not None and value.is_float and bool((np.abs(value.data) >= LEAST_MASK).any())


def with_small_masks(graph: Graph) -> Graph:
    masking = {node for node in only_into_softmax(graph) if any(map(_is_mask, node.inputs))}

    def shrunk(b: Builder, value: Value) -> Value:
        if value.data is None or not _is_mask(value):
            return value
        small = np.where(np.abs(value.data) >= LEAST_MASK, np.copysign(HALF_MASK, value.data), value.data)
        return b.constant(small, value.dtype)

    def rebuild(b: Builder, node: Node, inputs: list[Value]) -> Sequence[Value]:
        return b.node(node.op, [shrunk(b, value) for value in inputs] if node in masking else inputs, node.attrs)

    return copy(graph, Builder(), rebuild=rebuild) if masking else graph
