"""Operators that make constants, read shapes, or move elements without computing."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from edgekit.frontends.onnx.operators import registry
from edgekit.frontends.onnx.operators.registry import IMPORTERS, Setting, axes_of, imports, ints, number
from edgekit.graph.axes import additions, crops, positive_axis, with_item
from edgekit.graph.builder import Builder
from edgekit.graph.ir import FLOAT, INT64, Value
from edgekit.tensors import Spec

IMPORTERS.update(
    Shape=lambda b, x, *, start=0, end=None: b.constant(x.shape[start:end], INT64),
    Size=lambda b, x: b.constant(x.size, INT64),
    Expand=lambda b, x, shape: b.expand(x, ints(shape)),
    Flatten=lambda b, x, *, axis=1: b.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))),
    Transpose=lambda b, x, *, perm=None: b.transpose(x, axes_of(perm, x.rank) if perm else range(x.rank)[::-1]),
)


@imports("Constant")
def constant(
    b: Builder,
    *,
    value: Value | None = None,
    sparse_value: Value | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Value:
    if value_int is not None or value_ints is not None:
        return b.constant(value_ints if value_int is None else value_int, INT64)
    return value or sparse_value or b.constant(value_floats if value_float is None else value_float, FLOAT)


@imports("ConstantOfShape")
def constant_of_shape(b: Builder, shape: Value, *, value: Value | None = None) -> Value:
    return b.expand(b.reshape(value or b.constant(0, FLOAT), ()), ints(shape))


@imports("Range", ignores=["stash_type"])
def count_up(b: Builder, start: Value, limit: Value, delta: Value) -> Value:
    count = max(math.ceil((number(limit) - number(start)) / number(delta)), 0)
    Spec(INT64, (count,)).check_size(f"the result of {b.origins[0]}")
    return b.constant(number(start) + np.arange(count) * number(delta), start.dtype)


@imports("EyeLike")
def eye_like(b: Builder, x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    return b.constant(np.eye(x.shape[0], x.shape[1], k=k, dtype=registry.core_dtype(dtype or x.dtype)))


@imports("Reshape")
def reshape(b: Builder, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    sizes = [x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(ints(shape))]
    return b.reshape(x, sizes)


@imports("Squeeze")
def squeeze(b: Builder, x: Value, axes: Setting | None = None) -> Value:
    dropped = axes_of(axes, x.rank) if axes is not None else []
    dropped = dropped or [axis for axis, size in enumerate(x.shape) if size == 1]
    return b.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@imports("Unsqueeze")
def unsqueeze(b: Builder, x: Value, axes: Setting) -> Value:
    shape = list(x.shape)
    for axis in sorted(axes_of(axes, x.rank + len(ints(axes)))):
        shape.insert(axis, 1)
    return b.reshape(x, shape)


@imports("Concat")
def concat(b: Builder, *parts: Value, axis: int) -> Value:
    filled = [part for part in parts if part.size] or parts  # PyTorch leaves empty parts of the wrong rank
    return b.concat(filled, positive_axis(axis, filled[0].rank))


@imports("Split")
def split(
    b: Builder, x: Value, split: Setting | None = None, *, axis: int = 0, num_outputs: int = 0, output_count: int
) -> list[Value]:
    axis, count = positive_axis(axis, x.rank), num_outputs or output_count
    sizes = (ints(split) if split is not None else []) or [-(-x.shape[axis] // count)] * count
    bounds = pairwise(accumulate(sizes, initial=0))
    return [b.slice(x, axis, range(x.shape[axis])[start:end]) for start, end in bounds]


@imports("Slice")
def slice_axes(
    b: Builder, x: Value, starts: Setting, ends: Setting, axes: Setting | None = None, steps: Setting | None = None
) -> Value:
    ranges = [range(size) for size in x.shape]
    strides = [1] * x.rank if steps is None else ints(steps)
    for axis, start, end, step in zip(axes_of(axes, x.rank), ints(starts), ints(ends), strides, strict=False):
        # Going backwards from before the first element, ONNX starts at that element; Python gives nothing.
        ranges[axis] = ranges[axis][max(start, -x.shape[axis]) : end : step]
    return b.op("Slice", x, ranges=tuple(ranges))


@imports("Tile")
def tile(b: Builder, x: Value, repeats: Value) -> Value:
    for axis, times in enumerate(ints(repeats)):
        if x.shape[axis] == 1:
            x = b.op("Expand", x, shape=with_item(x.shape, axis, times))
        elif times != 1:
            flat = b.reshape(x, (math.prod(x.shape[:axis]), 1, math.prod(x.shape[axis:])))
            x = b.reshape(b.expand(flat, (times, 1)), with_item(x.shape, axis, x.shape[axis] * times))
    return x


@imports("Pad")
def pad(
    b: Builder,
    x: Value,
    pads: Setting,
    value: Setting | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
) -> Value:
    registry.one_of("mode", mode, "constant", "reflect", "edge", "wrap")
    amounts, padded = ints(pads), axes_of(axes, x.rank)
    given = dict(zip(padded, zip(amounts[: len(padded)], amounts[len(padded) :], strict=True), strict=True))
    pairs = tuple(given.get(axis, (0, 0)) for axis in range(x.rank))
    if mode == "constant":
        if isinstance(value, Value) and value.data is None:
            inside = b.pad(b.constant(np.ones(x.shape, bool)), pairs)
            return b.where(inside, b.pad(x, pairs), b.reshape(value, ()))
        return b.pad(x, pairs, 0 if value is None or (isinstance(value, Value) and not value.size) else number(value))
    x, added = b.pad(x, crops(pairs)), additions(pairs)
    if mode == "reflect" and all(max(pair) < size for pair, size in zip(added, x.shape, strict=True)):
        return b.op("ReflectPad", x, pads=added)
    for axis, pair in enumerate(added):
        if any(pair):
            x = b.take(x, axis, np.pad(np.arange(x.shape[axis]), pair, mode))  # type: ignore[call-overload]
    return x


@imports("DepthToSpace")
def depth_to_space(b: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    registry.one_of("mode", mode, "DCR", "CRD")
    batch, channels, height, width = x.shape
    if mode == "CRD":
        x = b.regroup(x, (batch, channels // blocksize**2, blocksize**2, height * width), (0, 2, 1, 3), x.shape)
    return b.op("DepthToSpace", x, block=blocksize)


@imports("SpaceToDepth")
def space_to_depth(b: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    registry.one_of("mode", mode, "DCR", "CRD")
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    perm = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return b.regroup(x, (batch, channels, rows, blocksize, columns, blocksize), perm, (batch, -1, rows, columns))


@imports("Trilu")
def triangle(b: Builder, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    rows, columns = x.shape[-2:]
    diagonal = b.constant(np.arange(columns) - np.arange(rows)[:, None], INT64)
    offset = b.reshape(k, ()) if k else b.constant(0, INT64)
    return b.where(b.op("GreaterOrEqual", *((diagonal, offset) if upper else (offset, diagonal))), x, 0)
