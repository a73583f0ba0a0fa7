"""Rules for what Core ML refuses, or would compute badly, where the shared ones do not reach."""

import math

import numpy as np

from edgekit.graph.axes import window_spans, with_item
from edgekit.graph.builder import Builder, Replacement, rewrites
from edgekit.graph.ir import FLOAT, Node
from edgekit.graph.rules.accelerators import first_of_equals, power_of_a_constant
from edgekit.graph.rules.decompose import log_softmax_by_sum
from edgekit.graph.rules.windows import bias_afterwards


@rewrites("Conv")
def dilate_the_kernel(b: Builder, node: Node) -> Replacement:
    """A dilated convolution is a plain one whose kernel has zeros between its taps."""
    x, weight, bias = node.inputs
    if weight.data is not None or max(node["dilations"]) == 1:
        return None
    spans = window_spans(weight.shape[2:], node["dilations"])
    for axis, (dilation, span) in enumerate(zip(node["dilations"], spans, strict=True), 2):
        taps = b.reshape(weight, (math.prod(weight.shape[: axis + 1]), -1))
        spread = b.pad(taps, ((0, taps.shape[1] * (dilation - 1)),))
        weight = b.slice(b.reshape(spread, with_item(weight.shape, axis, -1)), axis, range(span))
    return b.like(node, x, weight, bias, dilations=(1,) * len(spans))


@rewrites("MaxPool")
def pool_integers_as_floats(b: Builder, node: Node) -> Replacement:
    """ONNX pools integers of 8 bits only, which every float holds."""
    (x,) = node.inputs
    return None if x.is_float else b.cast(b.like(node, b.cast(x, FLOAT)), x.dtype)


@rewrites("ReduceMean")
def mean_of_integers(b: Builder, node: Node) -> Replacement:
    """Mean(x) = Sum(x) / count."""
    (x,) = node.inputs
    return None if x.is_float else b.div(b.reduce("ReduceSum", x, node["axes"]), x.size // node.output.size)


@rewrites("Pow")
def whole_power_of_two(b: Builder, node: Node) -> Replacement:
    """2 ** y is looked up among the powers that int32 holds, and is 0 for a negative y."""
    base, y = node.inputs
    if base.is_float or base.data is None or (base.data != 2).any():
        return None
    powers = b.constant([0, *(2**count for count in range(31))], base.dtype)
    found = b.op("Gather", powers, b.add(b.clip(y, -1, 30), 1), axis=0, wraps=False)
    return b.expand(found, node.output.shape)


@rewrites("Gather")
def scalar_index_as_list(b: Builder, node: Node) -> Replacement:
    """x[i] = x[[i]], less the axis."""
    x, index = node.inputs
    return None if index.rank else b.reshape(b.like(node, x, b.reshape(index, [1])), node.output.shape)


@rewrites("Mul", "Div")
def scaled_sum_as_mean(b: Builder, node: Node) -> Replacement:
    """Sum(x) / count = Mean(x), which stays within fp16 where the sum does not."""
    total, factor = node.inputs[0], node.inputs[1].scalar
    total = reshape.inputs[0] if (reshape := total.made_by("Reshape")) else total
    if not (summed := total.made_by("ReduceSum")) or not total.is_float:
        return None
    count = summed.inputs[0].size // total.size
    if factor != float(np.float32(count if node.op == "Div" else 1 / count)):
        return None
    b.absorb(summed)
    return b.reshape(b.reduce("ReduceMean", summed.inputs[0], summed["axes"]), node.output.shape)


DECOMPOSITIONS = (
    bias_afterwards,
    dilate_the_kernel,
    pool_integers_as_floats,
    mean_of_integers,
    first_of_equals,
    power_of_a_constant,
    whole_power_of_two,
    scalar_index_as_list,
    log_softmax_by_sum,  # ahead of the shared rule that would move its axis last
)
