"""Rules that keep a graph whole on XNNPACK. TFLite has these operators, but runs them outside that delegate."""

from edgekit.graph.analyses.intervals import may_be_infinite
from edgekit.graph.builder import Builder, Replacement, rewrites
from edgekit.graph.ir import Node
from edgekit.graph.rules.decompose import reflect_by_concat, stride_by_reshape, upsample_by_repeating
from edgekit.quantization.fp16.constants import may_be_masked

_MOST_PARTS = 4
_HUGE = 2.0**100  # twice applied, it raises the smallest float32 above 1


@rewrites("Concat")
def concat_in_stages(b: Builder, node: Node) -> Replacement:
    """A concatenation of many parts is a concatenation of concatenations."""
    parts, axis = node.inputs, node["axis"]
    if len(parts) <= _MOST_PARTS or not node.output.is_float:
        return None
    stages = (b.concat(parts[start : start + _MOST_PARTS], axis) for start in range(0, len(parts), _MOST_PARTS))
    return b.concat(stages, axis)


@rewrites("ReflectPad")
def reflect_finite_numbers(b: Builder, node: Node) -> Replacement:
    """A wide reflection becomes a matrix product, which would spread an infinity over its row."""
    return None if may_be_masked(node.inputs[0]) else reflect_by_concat.apply(b, node)


@rewrites("Where")
def safe_division_by_arithmetic(b: Builder, node: Node) -> Replacement:
    """Where(d == 0, 0, x / d) = x n / (d + 1 - n) for finite x, where n is 1 unless d is 0."""
    mask, when_zero, otherwise = node.inputs
    test, division = mask.made_by("Equal"), otherwise.made_by("Div")
    if not test or not division or not otherwise.is_float or otherwise.shape != node.output.shape:
        return None
    x, divisor = division.inputs
    if test.inputs[0] is not divisor or test.inputs[1].scalar != 0 or when_zero.scalar != 0 or may_be_infinite(x):
        return None
    nonzero = b.binary("Min", b.mul(b.binary("Min", b.mul(b.op("Abs", divisor), _HUGE), 1), _HUGE), 1)
    return b.div(b.mul(x, nonzero), b.add(divisor, b.sub(1, nonzero)))


FOR_XNNPACK = (
    upsample_by_repeating,
    reflect_finite_numbers,
    stride_by_reshape,
    concat_in_stages,
    safe_division_by_arithmetic,
)
