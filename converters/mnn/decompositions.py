"""Rewrites of the operators and element types that MNN lacks, computes wrongly or runs slowly."""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from edgekit.converters.lowering import wrap_around
from edgekit.graph.axes import with_item, with_rank
from edgekit.graph.builder import Builder, Replacement, rewrites
from edgekit.graph.ir import BOOL, FLOAT, INT32, Graph, Node, Value
from edgekit.graph.passes.integer_types import narrow_integers
from edgekit.graph.rewriting import copy, rewrite
from edgekit.graph.rules.masks import reverse_by_gather
from edgekit.graph.rules.windows import bias_afterwards, transposed_conv_as_conv
from edgekit.quantization.fp16.constants import may_be_masked
from edgekit.tensors import Spec

UINT8 = np.dtype(np.uint8)
# A minimax fit of logit(Phi(x)) / s as a monic polynomial in s * s, where s = x * _STRETCH; highest power first.
# The stretch keeps the coefficients near 1, where fp16 arithmetic holds them too.
_STRETCH = 0.224175886
_LOGIT = (-3.71414739, 5.55166265, -3.88295784, -0.117032572, 6.45029999, 7.11837684)
_MOST_COPIES_OF_WEIGHTS = 4


def _to_32_bits(b: Builder, value: Value) -> Value:
    return value if value.dtype in (FLOAT, INT32) else b.cast(value, INT32)


@rewrites("Foreign")
def _foreign_in_int32(b: Builder, node: Node) -> Replacement:
    """Whichever integers ONNX defines an operator on, MNN's works on int32."""
    results = tuple(spec if spec.dtype == FLOAT else Spec(INT32, spec.shape) for spec in node["results"])
    inputs = tuple(_to_32_bits(b, value) for value in node.inputs)
    if (inputs, results) == (node.inputs, node["results"]):
        return None
    held = b.node(node.op, inputs, node.attrs | {"results": results})
    return [b.cast(value, output.dtype) for value, output in zip(held, node.outputs, strict=True)]


def with_mnn_types(graph: Graph) -> Graph:
    """MNN computes in float32 and int32. It also takes uint8 inputs, which suit images, but only to cast them."""
    graph = narrow_integers(rewrite(graph, [_foreign_in_int32]))
    b = Builder()
    inputs = {name: x if x.dtype in (FLOAT, UINT8) else Value(INT32, x.shape) for name, x in graph.inputs.items()}
    graph = copy(graph, b, {old: b.cast(inputs[name], old.dtype) for name, old in graph.inputs.items()})
    return Graph(inputs, {name: _to_32_bits(b, value) for name, value in graph.outputs.items()}, graph.tensors)


@rewrites("Cast")
def truth_by_comparison(b: Builder, node: Node) -> Replacement:
    """Cast(x, bool) = Not(x == 0). MNN's own cast would truncate 0.5 to false, and leave 2 as 2."""
    return b.op("Not", b.binary("Equal", node.inputs[0], 0)) if node.output.dtype == BOOL else None


@rewrites("Cast")
def narrow_by_wrapping(b: Builder, node: Node) -> Replacement:
    """A cast through a narrow integer type wraps into that type's range."""
    if not (narrowing := node.inputs[0].made_by("Cast")):
        return None
    return b.cast(wrap_around(b, b.cast(narrowing.inputs[0], INT32), narrowing.output.dtype), node.output.dtype)


def _pool_by_slices(b: Builder, node: Node, x: Value) -> Value:
    """The greatest of one strided slice for each tap of the window."""
    x, taps = b.pad(x, node["pads"], -np.inf), []
    for starts in itertools.product(*map(range, node["kernel"])):
        sides = zip(starts, node["strides"], node.output.shape[2:], strict=True)
        kept = (range(start, start + (size - 1) * stride + 1, stride) for start, stride, size in sides)
        taps.append(b.op("Slice", x, ranges=(*map(range, x.shape[:2]), *kept)))
    return functools.reduce(functools.partial(b.binary, "Max"), taps)


def _avoid_clamp(b: Builder, node: Node, inputs: list[Value]) -> Sequence[Value]:
    marks = {"fp32": True} if node.attrs.get("fp32") else {}
    if node.op == "Exp":  # the square overflows and underflows where Exp should
        root = b.like(node, b.op("Mul", inputs[0], b.constant(0.5, node.output.dtype), **marks))
        return [b.op("Mul", root, root, **marks)]
    if node.op == "MaxPool" and node.output.is_float and may_be_masked(node.inputs[0]):
        return [_pool_by_slices(b, node, inputs[0])]
    return b.node(node.op, inputs, node.attrs)


def without_clamps(graph: Graph) -> Graph:
    """MNN's Exp clamps its input to ±87, and its MaxPool starts from -2^24. These forms have fp32's whole range."""
    return copy(graph, Builder(), rebuild=_avoid_clamp)


@rewrites("Gelu")
def exact_gelu_by_sigmoid(b: Builder, node: Node) -> Replacement:
    """Gelu(x) = x Sigmoid(logit(Phi(x))), here within 7e-8. MNN's exact kernel calls `erf` for one number at a time."""
    (x,) = node.inputs
    if node["approximate"]:
        return None
    stretched = b.mul(x, _STRETCH)
    square = b.mul(stretched, stretched)
    series = b.add(square, _LOGIT[0])
    for coefficient in _LOGIT[1:]:
        series = b.add(b.mul(series, square), coefficient)
    return b.mul(x, b.op("Sigmoid", b.mul(series, stretched)))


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


DECOMPOSITIONS = (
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
