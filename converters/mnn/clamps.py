"""MNN's Exp clamps its input to ±87, and its MaxPool starts from -2^24. These forms have the whole range of fp32."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from edgekit.converters.extremes import may_be_masked
from edgekit.graph.builder import Builder
from edgekit.graph.ir import Graph, Node, Value
from edgekit.graph.rewriting import copy


def _pool_by_slices(b: Builder, node: Node, x: Value) -> Value:
    """The greatest of one strided slice for each tap of the window."""
    x, taps = b.pad(x, node["pads"], -np.inf), []
    for starts in itertools.product(*map(range, node["kernel"])):
        sides = zip(starts, node["strides"], node.output.shape[2:], strict=True)
        kept = (range(start, start + (size - 1) * stride + 1, stride) for start, stride, size in sides)
        taps.append(b.op("Slice", x, ranges=(*map(range, x.shape[:2]), *kept)))
    return functools.reduce(functools.partial(b.binary, "Max"), taps)


def _rebuild(b: Builder, node: Node, inputs: list[Value]) -> Sequence[Value]:
    marks = {"fp32": True} if node.attrs.get("fp32") else {}
    if node.op == "Exp":  # the square overflows and underflows where Exp should
        root = b.like(node, b.op("Mul", inputs[0], b.constant(0.5, node.output.dtype), **marks))
        return [b.op("Mul", root, root, **marks)]
    if node.op == "MaxPool" and node.output.is_float and may_be_masked(node.inputs[0]):
        return [_pool_by_slices(b, node, inputs[0])]
    return b.node(node.op, inputs, node.attrs)


def without_clamps(graph: Graph) -> Graph:
    return copy(graph, Builder(), rebuild=_rebuild)
