"""Rules that only ever remove work. Every pass runs them, so none may undo a decomposition."""

from typing import Any

import numpy as np

from edgekit.graph.axes import is_padded, permute, with_item
from edgekit.graph.builder import Builder, Replacement, RuleSet
from edgekit.graph.ir import Node, Value
from edgekit.graph.ops import BROADCASTING, REDUCTIONS

SIMPLIFY = RuleSet()


@SIMPLIFY.rewrites("Reshape", "Expand", "Cast", "Upsample", "ResizeLinear", "Pad", "ReflectPad", *REDUCTIONS)
def nothing_changes(b: Builder, node: Node) -> Replacement:
    """One of these whose result has its input's type and shape is the input."""
    return node.inputs[0] if node.inputs[0].spec == node.output.spec else None


@SIMPLIFY.rewrites("Reshape")
def reshape_once(b: Builder, node: Node) -> Replacement:
    """Reshape(Reshape(x)) = Reshape(x)."""
    inner = node.inputs[0].made_by("Reshape")
    return b.like(node, inner.inputs[0]) if inner else None


@SIMPLIFY.rewrites("Transpose")
def transpose_once(b: Builder, node: Node) -> Replacement:
    """Two transposes are one, and the identity is none."""
    (x,) = node.inputs
    if node["perm"] == tuple(range(x.rank)):
        return x
    inner = x.made_by("Transpose")
    return b.transpose(inner.inputs[0], permute(inner["perm"], node["perm"])) if inner else None


@SIMPLIFY.rewrites("Slice")
def slice_once(b: Builder, node: Node) -> Replacement:
    """Two slices are one, and a slice of everything is none."""
    (x,) = node.inputs
    if node["ranges"] == tuple(map(range, x.shape)):
        return x
    if inner := x.made_by("Slice"):
        pairs = zip(inner["ranges"], node["ranges"], strict=True)
        ranges = (first[then.start : None if then.stop < 0 else then.stop : then.step] for first, then in pairs)
        return b.op("Slice", inner.inputs[0], ranges=tuple(ranges))
    return None


@SIMPLIFY.rewrites("Slice")
def slice_of_one_part(b: Builder, node: Node) -> Replacement:
    """A slice that lies within one part of a concatenation reads that part."""
    x, ranges = node.inputs[0], node["ranges"]
    while inner := _part_holding(x, ranges):  # a loop, since a cache grown step by step nests very deeply
        x, ranges = inner
    return None if x is node.inputs[0] else b.op("Slice", x, ranges=ranges)


def _part_holding(x: Value, ranges: tuple[range, ...]) -> tuple[Value, tuple[range, ...]] | None:
    if not (concat := x.made_by("Concat")):
        return None
    axis, start = concat["axis"], 0
    kept = ranges[axis]
    for part in concat.inputs:
        if kept.step > 0 and start <= kept[0] and kept[-1] < start + part.shape[axis]:
            return part, with_item(ranges, axis, range(kept[0] - start, kept[-1] - start + 1, kept.step))
        start += part.shape[axis]
    return None


@SIMPLIFY.rewrites("Concat")
def concat_of_something(b: Builder, node: Node) -> Replacement:
    """Empty parts add nothing, and one part is itself."""
    parts = [part for part in node.inputs if part.size]
    if len(parts) == 1:
        return parts[0]
    return b.like(node, *parts) if len(parts) < len(node.inputs) else None


def _loses_nothing(source: np.dtype[Any], target: np.dtype[Any]) -> bool:
    return np.can_cast(source, target) and (source.kind == "f" or source.itemsize < 8)  # NumPy lets int64 into fp64


@SIMPLIFY.rewrites("Cast")
def cast_once(b: Builder, node: Node) -> Replacement:
    """A cast that loses nothing, and then back, is none."""
    inner = node.inputs[0].made_by("Cast")
    if inner and node.output.dtype == inner.inputs[0].dtype and _loses_nothing(node.output.dtype, inner.output.dtype):
        return inner.inputs[0]
    return None


@SIMPLIFY.rewrites("Not", "Neg")
def twice_undoes(b: Builder, node: Node) -> Replacement:
    """Not(Not(x)) = x and -(-x) = x."""
    inner = node.inputs[0].made_by(node.op)
    return inner.inputs[0] if inner else None


@SIMPLIFY.rewrites("Add", "Mul", "Min", "Max", "And", "Or", "Equal")
def constant_goes_second(b: Builder, node: Node) -> Replacement:
    """c + x = x + c, so that other rules see one form."""
    x, y = node.inputs
    return b.like(node, y, x) if x.data is not None else None


@SIMPLIFY.rewrites(*BROADCASTING)
def smallest_constant(b: Builder, node: Node) -> Replacement:
    """A constant that repeats along an axis needs only one entry there, if another operand spans that axis."""
    for position, value in enumerate(node.inputs):
        if (data := value.data) is None:
            continue
        for axis in range(value.rank):
            if data.shape[axis] > 1:
                first, last = (data.take([index], axis) for index in (0, -1))
                data = first if np.array_equal(first, last) and (data == first).all() else data
        if data.size == 1:
            data = data.reshape(())
        if data.shape != value.shape:
            inputs = with_item(node.inputs, position, b.constant(data))
            if np.broadcast_shapes(*(x.shape for x in inputs)) == node.output.shape:
                return b.like(node, *inputs)
    return None


@SIMPLIFY.rewrites("Add", "Sub", "Mul", "Div", "Pow", "And", "Or")
def neutral_operand(b: Builder, node: Node) -> Replacement:
    """x + 0 = x - 0 = x * 1 = x / 1 = x ** 1 = x, and likewise for And and Or."""
    x, y = node.inputs
    neutral = 0 if node.op in ("Add", "Sub", "Or") else 1
    return b.reshape(x, node.output.shape) if y.scalar == neutral and x.size == node.output.size else None


@SIMPLIFY.rewrites("Where")
def known_choice(b: Builder, node: Node) -> Replacement:
    """Where(true, x, y) = x, Where(false, x, y) = y and Where(Not(m), x, y) = Where(m, y, x)."""
    mask, x, y = node.inputs
    if mask.data is not None and (mask.data.all() or not mask.data.any()):
        return b.expand(x if mask.data.all() else y, node.output.shape)
    inner = mask.made_by("Not")
    return b.op("Where", inner.inputs[0], y, x) if inner else None


@SIMPLIFY.rewrites("Clip")
def clip_once(b: Builder, node: Node) -> Replacement:
    """A clip with no bounds is none, and two clips whose ranges overlap are one."""
    (x,) = node.inputs
    if (node["low"], node["high"]) == (-np.inf, np.inf):
        return x
    if inner := x.made_by("Clip"):
        low, high = max(node["low"], inner["low"]), min(node["high"], inner["high"])
        if low <= high:
            b.absorb(inner)
            return b.clip(inner.inputs[0], low, high)
    return None


@SIMPLIFY.rewrites("MaxPool", "AveragePool")
def pool_of_one_or_all(b: Builder, node: Node) -> Replacement:
    """A window of one element is a strided slice, and a window over everything is a reduction."""
    (x,) = node.inputs
    if is_padded(node["pads"]) or node.attrs.get("channels_last"):
        return None
    if node["kernel"] == x.shape[2:]:
        return b.reduce("ReduceMax" if node.op == "MaxPool" else "ReduceMean", x, range(2, x.rank))
    if max(node["kernel"]) == 1:
        steps = zip(x.shape, (1, 1, *node["strides"]), strict=True)
        return b.op("Slice", x, ranges=tuple(range(0, size, step) for size, step in steps))
    return None
