"""Reductions, scans and rankings along axes, and NonMaxSuppression with a fixed number of rows and a count."""

import math
from collections.abc import Callable

import numpy as np

from edgekit.frontends.onnx.operators.registry import IMPORTERS, Setting, UnsupportedError, axes_of, imports, number
from edgekit.graph.axes import positions_along, positive_axis, with_item
from edgekit.graph.builder import Builder
from edgekit.graph.ir import BOOL, FLOAT, INT32, INT64, Value

Reducer = Callable[[Builder, Value, list[int]], Value]

_NO_SCORE = -3e38


def _drop(b: Builder, x: Value, axes: list[int], keepdims: int) -> Value:
    return x if keepdims else b.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


def _reduction(reducer: Reducer) -> Callable[..., Value]:
    def importer(
        b: Builder, x: Value, axes: Setting | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value:
        chosen = [] if axes is None else axes_of(axes, x.rank)
        if not chosen and not noop_with_empty_axes:
            chosen = list(range(x.rank))
        result = reducer(b, b.cast(x, FLOAT) if x.dtype == BOOL else x, chosen)
        return _drop(b, b.cast(result, x.dtype), chosen, keepdims)

    return importer


def _core(op: str) -> Reducer:
    return lambda b, x, axes: b.reduce(op, x, axes)


def _as_float(b: Builder, x: Value) -> Value:
    return x if x.is_float else b.cast(x, FLOAT)


def _log_sum_exp(b: Builder, x: Value, axes: list[int]) -> Value:
    x = _as_float(b, x)
    largest = float(np.finfo(FLOAT).max)
    peak = b.clip(b.reduce("ReduceMax", x, axes), -largest, largest)  # infinity less itself would be NaN
    return b.add(b.op("Log", b.reduce("ReduceSum", b.op("Exp", b.sub(x, peak)), axes)), peak)


_REDUCERS: dict[str, Reducer] = {
    **{op: _core(op) for op in ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd")},
    "ReduceL1": lambda b, x, axes: b.reduce("ReduceSum", b.op("Abs", x), axes),
    "ReduceL2": lambda b, x, axes: b.op("Sqrt", _as_float(b, b.reduce("ReduceSum", b.mul(x, x), axes))),
    "ReduceSumSquare": lambda b, x, axes: b.reduce("ReduceSum", b.mul(x, x), axes),
    "ReduceLogSum": lambda b, x, axes: b.op("Log", _as_float(b, b.reduce("ReduceSum", x, axes))),
    "ReduceLogSumExp": _log_sum_exp,
}
IMPORTERS.update({op: _reduction(reducer) for op, reducer in _REDUCERS.items()})
IMPORTERS.update(
    GlobalAveragePool=lambda b, x: b.reduce("ReduceMean", x, range(2, x.rank)),
    GlobalMaxPool=lambda b, x: b.reduce("ReduceMax", x, range(2, x.rank)),
)


def _position_of(op: str) -> Callable[..., Value]:
    def importer(b: Builder, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
        axis = positive_axis(axis, x.rank)
        found = b.op(op, b.flip(x, axis) if select_last_index else x, axis=axis, dtype=INT64)
        return _drop(b, b.sub(x.shape[axis] - 1, found) if select_last_index else found, [axis], keepdims)

    return importer


def _hardmax(b: Builder, x: Value, axis: int) -> Value:
    return b.cast(b.binary("Equal", b.op("ArgMax", x, axis=axis, dtype=INT64), positions_along(x.shape, axis)), x.dtype)


def _along_axis(function: Callable[[Builder, Value, int], Value]) -> Callable[..., Value]:
    def importer(b: Builder, x: Value, *, axis: int | None = None, opset: int) -> Value:
        axis = positive_axis((-1 if opset >= 13 else 1) if axis is None else axis, x.rank)
        if opset >= 13 or math.prod(x.shape[axis + 1 :]) == 1:
            return function(b, x, axis)
        # Before opset 13 the axis and all later ones count as one.
        return b.reshape(function(b, b.reshape(x, (*x.shape[:axis], -1)), axis), x.shape)

    return importer


IMPORTERS.update(
    ArgMax=_position_of("ArgMax"),
    ArgMin=_position_of("ArgMin"),
    Softmax=_along_axis(lambda b, x, axis: b.op("Softmax", x, axis=axis)),
    LogSoftmax=_along_axis(lambda b, x, axis: b.op("LogSoftmax", x, axis=axis)),
    Hardmax=_along_axis(_hardmax),
)


@imports("TopK")
def top_k(b: Builder, x: Value, k: Setting, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Value]:
    def mirror(value: Value) -> Value:
        return value if largest else b.op("Neg", value) if x.is_float else b.sub(np.array(-1).astype(x.dtype), value)

    attrs = {"axis": positive_axis(axis, x.rank), "k": int(number(k)), "dtype": INT64}
    values, indices = b.node("TopK", [mirror(x)], attrs)  # sorted, which an unsorted TopK may also be
    return [mirror(values), indices]


@imports("CumSum")
def cumulative_sum(b: Builder, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    along = positive_axis(number(axis), x.rank)
    x = b.flip(x, along) if reverse else x
    if exclusive:
        x = b.pad(x, with_item([(0, 0)] * x.rank, along, (1, -1)))
    x = b.op("CumSum", x, axis=along)
    return b.flip(x, along) if reverse else x


@imports("NonMaxSuppression")
def non_max_suppression(
    b: Builder,
    boxes: Value,
    scores: Value,
    max_output_boxes_per_class: Setting | None = None,
    iou_threshold: Setting | None = None,
    score_threshold: Setting | None = None,
    center_point_box: int = 0,
    rows: int | None = None,  # set by `detectors.py`, which also adds the second output
) -> list[Value]:
    """The best rows first, whatever their class. Those past the count are zeros, which are safe to gather by."""
    if rows is None:
        raise UnsupportedError("the shape of its result depends on the input's values, and only one such is padded")
    _, classes, count = scores.shape
    each = min(int(number(max_output_boxes_per_class or 0)), rows, count)
    if each <= 0:
        raise UnsupportedError("it may select no box at all")
    threshold = max(float(number(score_threshold)), _NO_SCORE) if score_threshold else _NO_SCORE
    settings = {"iou": float(number(iou_threshold or 0)), "threshold": threshold, "centred": bool(center_point_box)}
    picked = b.op("Suppress", boxes, scores, each=each, **settings)
    picked = b.pad(picked, ((0, max(rows - picked.size, 0)),), -1)

    safe = b.clip(picked, low=0)
    own_scores = b.op("Gather", b.reshape(scores, (-1,)), safe, axis=0, wraps=False)
    real = b.op("And", b.greater(picked, -1), b.greater(own_scores, threshold))
    _, order = b.node("TopK", [b.where(real, own_scores, _NO_SCORE)], {"axis": 0, "k": rows, "dtype": INT64})
    found = b.clip(b.reduce("ReduceSum", b.cast(real, INT32), [0]), high=rows)
    places = b.where(b.greater(found, np.arange(rows)), b.op("Gather", safe, order, axis=0, wraps=False), 0)

    columns = []
    for stride in (classes * count, count, 1):
        columns.append(b.div(places, stride))
        places = b.sub(places, b.mul(columns[-1], stride))
    return [b.cast(b.concat([b.reshape(column, (rows, 1)) for column in columns], 1), INT64), found]
