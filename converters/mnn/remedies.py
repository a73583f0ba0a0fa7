"""Identities that lead around the operators which MNN computes wrongly."""

import math

from edgekit.converters.mnn.element_types import narrow_by_wrapping, truth_by_comparison
from edgekit.graph.axes import with_item, with_rank
from edgekit.graph.builder import Builder, Replacement, rewrites
from edgekit.graph.ir import FLOAT, INT32, Node
from edgekit.graph.rules.masks import reverse_by_gather
from edgekit.graph.rules.windows import bias_afterwards, transposed_conv_as_conv

_MOST_COPIES_OF_WEIGHTS = 4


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


@rewrites("ConvTranspose")
def shared_groups_as_conv(b: Builder, node: Node) -> Replacement:
    """MNN treats weights that many layers share as computed, and its grouped transposed convolution takes none such."""
    shared = b.uses[node.inputs[1]] > _MOST_COPIES_OF_WEIGHTS
    return transposed_conv_as_conv.apply(b, node) if shared and node["group"] > 1 else None


@rewrites("Pad", "ReflectPad")
def pad_axis_by_axis(b: Builder, node: Node) -> Replacement:
    """Each axis is padded by itself, with the axes before it and those after it merged."""
    (x,) = node.inputs
    if x.rank <= 3:
        return None
    for axis, amounts in enumerate(node["pads"]):
        lines = b.reshape(x, (math.prod(x.shape[:axis]), x.shape[axis], -1))
        x = b.reshape(b.like(node, lines, pads=((0, 0), amounts, (0, 0))), with_item(x.shape, axis, -1))
    return x


@rewrites("Min", "Max")
def bound_by_choice(b: Builder, node: Node) -> Replacement:
    """Max(x, y) = Where(x > y, x, y), which keeps every digit of an integer."""
    x, y = node.inputs
    if x.dtype != INT32:
        return None
    return b.where(b.greater(x, y) if node.op == "Max" else b.greater(y, x), x, y)


@rewrites("Mul")
def product_by_reduction(b: Builder, node: Node) -> Replacement:
    """x * y is the product along a new axis that holds both, which keeps every digit of an integer."""
    if node.output.dtype != INT32:
        return None
    rows = [b.reshape(b.expand(factor, node.output.shape), (1, -1)) for factor in node.inputs]
    return b.reshape(b.reduce("ReduceProd", b.concat(rows, 0), [0]), node.output.shape)


@rewrites("Equal")
def equal_by_order(b: Builder, node: Node) -> Replacement:
    """(x == y) = (x >= y) and (y >= x), also for signed zeros and NaN."""
    x, y = node.inputs
    return b.op("And", b.op("GreaterOrEqual", x, y), b.op("GreaterOrEqual", y, x)) if x.is_float else None


REMEDIES = (
    equal_by_order,
    bound_by_choice,
    product_by_reduction,
    reverse_by_gather,  # MNN's own backward slice can write outside its result
    pad_axis_by_axis,
    truth_by_comparison,
    narrow_by_wrapping,
    round_ties_to_even,
    position_among_integers,
    slopes_at_full_rank,
    bias_afterwards,
)
