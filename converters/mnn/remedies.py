"""Identities that lead around the operators which MNN computes wrongly."""

import numpy as np

from edgekit.converters.mnn.element_types import narrow_by_wrapping, truth_by_comparison
from edgekit.graph.axes import with_rank
from edgekit.graph.builder import Builder, Replacement, rewrites
from edgekit.graph.ir import FLOAT, Node


@rewrites("Round")
def round_ties_to_even(b: Builder, node: Node) -> Replacement:
    """Round(x) = Floor(x) + 1 where the fraction exceeds a half, or equals it above an odd floor."""
    (x,) = node.inputs
    floor = b.op("Floor", x)
    fraction, half = b.sub(x, floor), b.mul(floor, 0.5)
    tie_above_odd = b.op("And", b.binary("Equal", fraction, 0.5), b.greater(half, b.op("Floor", half)))
    return b.add(floor, b.cast(b.op("Or", b.greater(fraction, 0.5), tie_above_odd), FLOAT))


@rewrites("ArgMax", "ArgMin")
def position_among_integers(b: Builder, node: Node) -> Replacement:
    """The extreme's position is that of the first entry equal to it, which holds beyond float32's whole numbers."""
    (x,) = node.inputs
    if x.is_float:
        return None
    extreme = b.reduce(node.op.replace("Arg", "Reduce"), x, [node["axis"]])
    return b.op("ArgMax", b.cast(b.op("Equal", x, extreme), FLOAT), **node.attrs)


@rewrites("PRelu")
def slopes_at_full_rank(b: Builder, node: Node) -> Replacement:
    """MNN finds the slopes' axis by counting from the front, so they need the input's rank."""
    x, slope = node.inputs
    shape = with_rank(slope.shape, x.rank)
    return b.like(node, x, b.reshape(slope, shape)) if shape != slope.shape else None


@rewrites("Conv", "ConvTranspose")
def bias_afterwards(b: Builder, node: Node) -> Replacement:
    """A computed bias is added to the result."""
    x, weight, bias = node.inputs
    if bias.data is not None:
        return None
    unbiased = b.like(node, x, weight, b.constant(np.zeros(bias.shape, bias.dtype)))
    return b.add(unbiased, b.reshape(bias, (-1, *(1,) * (x.rank - 2))))


@rewrites("Conv", "ConvTranspose")
def group_by_group(b: Builder, node: Node) -> Replacement:
    """With computed weights, each group is a convolution of its own."""
    x, weight, bias = node.inputs
    if weight.data is not None or (count := node["group"]) == 1:
        return None
    groups = zip(b.split(x, 1, count), b.split(weight, 0, count), b.split(bias, 0, count), strict=True)
    return b.concat([b.like(node, *inputs, group=1) for inputs in groups], 1)


REMEDIES = (
    truth_by_comparison,
    narrow_by_wrapping,
    round_ties_to_even,
    position_among_integers,
    slopes_at_full_rank,
    bias_afterwards,
    group_by_group,
)
