"""Operators that combine elements along an axis: reductions, products of matrices, and transforms."""

from typing import Any

import numpy as np

from edgekit.frontends.tflite.flatbuffer import UntranslatableError
from edgekit.frontends.tflite.operators.registry import BUILTIN, translates
from edgekit.frontends.tflite.writer import Input, Operand, Writer

_REDUCTIONS = {
    "MEAN": "ReduceMean",
    "SUM": "ReduceSum",
    "REDUCE_PROD": "ReduceProd",
    "REDUCE_MAX": "ReduceMax",
    "REDUCE_MIN": "ReduceMin",
    "REDUCE_ANY": "ReduceMax",
    "REDUCE_ALL": "ReduceMin",
}
_SEGMENTS = {"SUM": "add", "PROD": "mul", "MAX": "max", "MIN": "min"}

BUILTIN.update(
    CUMSUM=lambda b, options, x, axis: b.op("CumSum", x, axis, exclusive=options.exclusive, reverse=options.reverse),
    L2_NORMALIZATION=lambda b, _, x: b.op("Div", x, b.op("Max", b.op("ReduceL2", x, [-1]), 1e-6)),
    LOG_SOFTMAX=lambda b, _, x: b.op("LogSoftmax", x, axis=-1),
    SOFTMAX=lambda b, options, x: b.op("Softmax", b.op("Mul", x, x.typed(options.beta)), axis=-1),
)


@translates(*_REDUCTIONS)
def reduce(b: Writer, options: Any, x: Operand, axes: Operand) -> str:
    """An axis may be listed twice."""
    listed: Input = b.reshape(b.int64(axes), -1)
    if axes.data is not None:
        listed = sorted({axis % x.rank if x.rank else axis for axis in axes.ints("axes")})
    is_logical = x.dtype == bool
    settings = {"keepdims": int(options.keepDims), "noop_with_empty_axes": 1}
    result = b.op(_REDUCTIONS[b.origin.op], b.cast(x, np.int32) if is_logical else x, listed, **settings)
    return b.cast(result, bool) if is_logical else result


@translates("ARG_MAX", "ARG_MIN")
def arg_extreme(b: Writer, _: Any, x: Operand, axis: Operand) -> str:
    op = "ArgMax" if b.origin.op == "ARG_MAX" else "ArgMin"
    found = b.op(op, b.cast(x, np.int32) if x.dtype == bool else x, axis=axis.ints("axis")[0], keepdims=0)
    return b.cast(found, b.results[0].dtype)


@translates("TOPK_V2")
def top_k(b: Writer, _: Any, x: Operand, count: Operand) -> list[str]:
    values, places = b.node("TopK", [x, b.reshape(b.int64(count), 1)], 2)
    return [values, b.cast(places, b.results[1].dtype)]


@translates(*(f"UNSORTED_SEGMENT_{kind}" for kind in _SEGMENTS))
def unsorted_segments(b: Writer, _: Any, x: Operand, ids: Operand, count: Operand) -> str:
    """Rows with a negative id are dropped: here they go to a spare row at the end."""
    reduction, (rows,) = _SEGMENTS[b.origin.op.rpartition("_")[2]], count.ints("number of segments")
    limits: Any = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
    neutral = {"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[reduction]
    table = b.op("Expand", x.typed(neutral), b.vector(rows + 1, b.op("Shape", x, start=ids.rank)))
    places = b.op("Unsqueeze", b.op("Where", b.op("Less", ids, ids.typed(0)), rows, b.int64(ids)), [-1])
    return b.op("Slice", b.op("ScatterND", table, places, x, reduction=reduction), [0], [rows])


def dense(b: Writer, x: Input, weight: Input, bias: Input = None) -> str:
    product = b.op("MatMul", x, b.transpose(weight, 1, 0))
    return product if bias is None else b.op("Add", product, bias)


@translates("FULLY_CONNECTED")
def fully_connected(b: Writer, options: Any, x: Operand, weight: Operand, bias: Operand | None = None) -> str:
    if options.weightsFormat:
        raise UntranslatableError("its weights are shuffled for one kernel")
    return dense(b, x if options.keepNumDims else b.reshape(x, -1, b.size(weight, 1)), weight, bias)


@translates("BATCH_MATMUL")
def batch_matmul(b: Writer, options: Any, x: Operand, y: Operand) -> str:
    def adjoint(matrices: Operand) -> str:
        return b.transpose(matrices, *range(matrices.rank - 2), matrices.rank - 1, matrices.rank - 2)

    return b.op("MatMul", adjoint(x) if options.adjX else x, adjoint(y) if options.adjY else y)


@translates("RFFT2D")
def real_fft(b: Writer, _: Any, x: Operand, lengths: Operand) -> str:
    """A transform of one dimension is written as one of two, with a single row."""
    rows, columns = lengths.ints("length")
    along_rows = b.op("DFT", b.op("Unsqueeze", x, [-1]), columns, -2, onesided=1)
    return b.op("DFT", along_rows, rows, -3) if rows > 1 else b.op("Slice", along_rows, [0], [1], [-3])
