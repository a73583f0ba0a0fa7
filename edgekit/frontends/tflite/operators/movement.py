"""Operators that make constants, read shapes, or move elements without computing."""

from typing import Any

import numpy as np

from edgekit.frontends.tflite.flatbuffer import UntranslatableError
from edgekit.frontends.tflite.operators.registry import BUILTIN, MOVES, TAKES_COMPLEX, same_as, translates
from edgekit.frontends.tflite.writer import Input, Operand, Writer

END = 2**31 - 1  # of any axis

same_as(RANGE="Range")
BUILTIN.update(
    BROADCAST_ARGS=lambda b, _, x, y: b.op("CastLike", b.op("Shape", b.op("Add", _zeros(b, x), _zeros(b, y))), x),
    BROADCAST_TO=lambda b, _, x, shape: b.op("Expand", x, b.int64(shape)),
    CONCATENATION=lambda b, options, *parts: b.op("Concat", *parts, axis=options.axis),
    EXPAND_DIMS=lambda b, _, x, axis: b.op("Unsqueeze", x, b.reshape(b.int64(axis), 1)),
    FILL=lambda b, _, shape, value: b.op("Expand", value, b.int64(shape)),
    RANK=lambda b, _, x: b.cast(b.op("Size", b.op("Shape", x)), np.int32),
    SHAPE=lambda b, _, x: b.cast(b.op("Shape", x), b.results[0].dtype),
    TILE=lambda b, _, x, repeats: b.op("Tile", x, b.int64(repeats)),
    TRANSPOSE=lambda b, _, x, perm: b.transpose(x, *perm.ints("order of axes")),
    ZEROS_LIKE=lambda b, _, x: b.op("Expand", x.typed(0), b.op("Shape", x)),
)
MOVES.update(("BROADCAST_TO", "EXPAND_DIMS", "TILE", "TRANSPOSE"))


def _zeros(b: Writer, shape: Operand) -> str:
    return b.op("Expand", 0, b.int64(shape))


def _count_to(b: Writer, size: str) -> str:
    return b.op("Range", 0, b.op("Squeeze", size, [0]), 1)


def element(b: Writer, vector: Operand, index: int) -> str:
    """As a vector of one."""
    return b.op("Gather", b.int64(vector), [index])


@translates("RESHAPE", among=(MOVES, TAKES_COMPLEX))
def reshape(b: Writer, options: Any, x: Operand, shape: Operand | None = None) -> str:
    """Old converters wrote the shape in the options, and that of a scalar as [0]."""
    if shape and (shape.rank == 1 or (shape.data is None and shape.name)):
        sizes = b.int64(shape)
    else:
        listed = [int(size) for size in np.ravel([] if options.newShape is None else options.newShape)]
        sizes = b.name_of([] if listed == [0] else listed)
    return b.op("Reshape", x, b.vector(sizes, 2) if x.is_complex else sizes, allowzero=1)


@translates("SQUEEZE", among=(MOVES, TAKES_COMPLEX))
def squeeze(b: Writer, options: Any, x: Operand) -> str:
    axes = [] if options.squeezeDims is None else [int(axis) for axis in np.ravel(options.squeezeDims)]
    return b.op("Squeeze", x, [axis - (x.is_complex and axis < 0) for axis in axes] or None)


@translates("PACK")
def pack(b: Writer, options: Any, *parts: Operand) -> str:
    return b.op("Concat", *(b.op("Unsqueeze", part, [options.axis]) for part in parts), axis=options.axis)


@translates("UNPACK", among=(MOVES,))
def unpack(b: Writer, options: Any, x: Operand) -> list[str]:
    return [b.op("Gather", x, index, axis=options.axis) for index in range(len(b.results))]


@translates("SPLIT", among=(MOVES,))
def split(b: Writer, _: Any, axis: Operand, x: Operand) -> list[str]:
    return b.node("Split", [x], len(b.results), axis=axis.ints("axis")[0], num_outputs=len(b.results))


@translates("SPLIT_V", among=(MOVES,))
def split_by_sizes(b: Writer, _: Any, x: Operand, sizes: Operand, axis: Operand) -> list[str]:
    """A size of -1 takes the rest."""
    (along,), given = axis.ints("axis"), b.int64(sizes)
    rest = b.op("Sub", b.size(x, along), b.op("ReduceSum", b.op("Max", given, 0)))
    return b.node("Split", [x, b.op("Where", b.op("Less", given, 0), rest, given)], len(b.results), axis=along)


@translates("SLICE", among=(MOVES,))
def slice_by_sizes(b: Writer, _: Any, x: Operand, begin: Operand, size: Operand) -> str:
    """A size of -1 takes the rest. A window of fixed size at a computed place is a Gather, whose shape is fixed."""
    if begin.data is None and size.data is not None:
        result = b.name_of(x)
        for axis, count in enumerate(size.ints("size")):
            if count < 0:
                result = b.op("Slice", result, element(b, begin, axis), [END], [axis])
            elif x.dims[axis : axis + 1] != (count,):
                result = b.op("Gather", result, b.op("Add", element(b, begin, axis), range(count)), axis=axis)
        return result
    starts, counts = b.int64(begin), b.int64(size)
    return b.op("Slice", x, starts, b.op("Where", b.op("Less", counts, 0), END, b.op("Add", starts, counts)))


@translates("STRIDED_SLICE", among=(MOVES,))
def strided_slice(b: Writer, options: Any, x: Operand, begin: Operand, end: Operand, strides: Operand) -> str:
    """As Python's indexing. Each entry is a slice, an index, a new axis or an ellipsis."""
    steps, result, axis = strides.ints("strides"), b.name_of(x), 0

    def has(mask: int, entry: int) -> bool:
        return bool(mask >> entry & 1)

    for entry, step in enumerate(steps):
        if has(options.ellipsisMask, entry):
            axis += x.rank - sum(not has(options.newAxisMask, other) for other in range(len(steps)) if other != entry)
            continue
        if has(options.newAxisMask, entry):
            result, axis = b.op("Unsqueeze", result, [axis]), axis + 1
            continue
        start: Input = [0 if step > 0 else -1] if has(options.beginMask, entry) else element(b, begin, entry)
        if has(options.shrinkAxisMask, entry):
            result = b.op("Gather", result, b.op("Squeeze", start, [0]), axis=axis)
            continue
        stop: Input = [END if step > 0 else -END] if has(options.endMask, entry) else element(b, end, entry)
        stop = b.op("Add", start, stop) if options.offset and not has(options.endMask, entry) else stop
        result, axis = b.op("Slice", result, start, stop, [axis], [step]), axis + 1
    return result


@translates("REVERSE_V2", among=(MOVES,))
def reverse(b: Writer, _: Any, x: Operand, axes: Operand) -> str:
    count = len(flipped := axes.ints("axes"))
    return b.op("Slice", x, [-1] * count, [-END] * count, flipped, [-1] * count)


@translates("REVERSE_SEQUENCE", among=(MOVES,))
def reverse_sequence(b: Writer, options: Any, x: Operand, lengths: Operand) -> str:
    """What lies past a sequence's length stays in its place."""

    def along(axis: int, vector: str) -> str:
        return b.reshape(vector, *[1] * axis, -1, *[1] * (x.rank - 1 - axis))

    steps = along(options.seqDim, _count_to(b, b.size(x, options.seqDim)))
    last = b.op("Sub", along(options.batchDim, b.int64(lengths)), 1)
    places = b.op("Where", b.op("Greater", steps, last), steps, b.op("Sub", last, steps))
    return b.op("GatherElements", x, b.op("Expand", places, b.op("Shape", x)), axis=options.seqDim)


@translates("PAD", "PADV2", among=(MOVES,))
def pad(b: Writer, _: Any, x: Operand, pads: Operand, value: Operand | None = None) -> str:
    return b.op("Pad", x, b.reshape(b.transpose(b.int64(pads), 1, 0), -1), value)


@translates("MIRROR_PAD", among=(MOVES,))
def mirror_pad(b: Writer, options: Any, x: Operand, pads: Operand) -> str:
    """The symmetric mode repeats the edge, which ONNX has no mode for."""
    if not options.mode:
        return b.op("Pad", x, b.reshape(b.transpose(b.int64(pads), 1, 0), -1), mode="reflect")
    result, amounts = b.name_of(x), pads.ints("padding")
    for axis, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        head = [b.op("Slice", result, [before - 1], [-END], [axis], [-1])] if before else []
        tail = [b.op("Slice", result, [-1], [-after - 1], [axis], [-1])] if after else []
        result = b.op("Concat", *head, result, *tail, axis=axis)
    return result


@translates("GATHER", among=(MOVES,))
def gather(b: Writer, options: Any, x: Operand, indices: Operand) -> str:
    if not options.batchDims:
        return b.op("Gather", x, indices, axis=options.axis)
    axis, batch = options.axis % x.rank, options.batchDims % indices.rank
    between, count = range(batch, axis), indices.rank - batch
    moved = b.transpose(x, *range(batch), axis, *between, *range(axis + 1, x.rank))
    picked = b.op("GatherND", moved, b.op("Unsqueeze", b.int64(indices), [-1]), batch_dims=batch)
    rest = range(axis + count, x.rank + count - 1)
    return b.transpose(picked, *range(batch), *(each + count for each in between), *range(batch, batch + count), *rest)


@translates("GATHER_ND", among=(MOVES,))
def gather_nd(b: Writer, _: Any, x: Operand, indices: Operand) -> str:
    return b.op("GatherND", x, b.int64(indices))


@translates("EMBEDDING_LOOKUP", among=(MOVES,))
def embedding_lookup(b: Writer, _: Any, ids: Operand, table: Operand) -> str:
    return b.op("Gather", table, ids)


@translates("ONE_HOT")
def one_hot(b: Writer, options: Any, indices: Operand, depth: Operand, on: Operand, off: Operand) -> str:
    """A negative index gives no hit, where ONNX would count from the end."""
    classes = _count_to(b, b.reshape(b.int64(depth), 1))
    after = 0 if options.axis == -1 else indices.rank - options.axis
    spread = b.op("Unsqueeze", b.int64(indices), [options.axis])
    return b.op("Where", b.op("Equal", spread, b.reshape(classes, -1, *[1] * after)), on, off)


@translates("SCATTER_ND")
def scatter_nd(b: Writer, _: Any, indices: Operand, updates: Operand, shape: Operand) -> str:
    zeros = b.op("Expand", updates.typed(0), b.int64(shape))
    return b.op("ScatterND", zeros, b.int64(indices), updates, reduction="add")


@translates("SPARSE_TO_DENSE")
def sparse_to_dense(b: Writer, _: Any, indices: Operand, shape: Operand, values: Operand, default: Operand) -> str:
    """One value may serve every index."""
    places = b.reshape(b.int64(indices), -1, b.op("Shape", shape))
    updates = b.op("Expand", values, b.size(places, 0))
    return b.op("ScatterND", b.op("Expand", default, b.int64(shape)), places, updates)


@translates("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(b: Writer, _: Any, x: Operand, update: Operand, begin: Operand) -> str:
    """A start is moved back until the update fits."""
    spread, inside = b.name_of(update), b.name_of(np.array(True))
    if x.rank != update.rank:
        raise UntranslatableError("the rank of one of its tensors is open")
    for axis in (axis for axis, dim in enumerate(x.dims) if dim is None or dim != update.dims[axis]):
        size, count = b.size(x, axis), b.size(update, axis)
        start = b.op("Min", b.op("Max", element(b, begin, axis), 0), b.op("Sub", size, count))
        places = b.op("Sub", _count_to(b, size), start)
        nearest = b.op("Min", b.op("Max", places, 0), b.op("Sub", count, 1))
        spread = spread if update.dims[axis] == 1 else b.op("Gather", spread, nearest, axis=axis)
        inside = b.op("And", inside, b.reshape(b.op("Equal", places, nearest), -1, *[1] * (x.rank - 1 - axis)))
    return b.op("Where", inside, spread, x)


@translates("WHERE")
def where(b: Writer, _: Any, x: Operand) -> str:
    return b.transpose(b.op("NonZero", x), 1, 0)
