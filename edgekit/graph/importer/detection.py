"""NonMaxSuppression, with a fixed number of rows and a count."""

import numpy as np

from edgekit.graph.builder import Builder
from edgekit.graph.importer.registry import Setting, UnsupportedError, imports, number
from edgekit.graph.ir import INT32, INT64, Value

_NO_SCORE = -3e38


@imports("NonMaxSuppression")
def non_max_suppression(
    b: Builder,
    boxes: Value,
    scores: Value,
    max_output_boxes_per_class: Setting | None = None,
    iou_threshold: Setting | None = None,
    score_threshold: Setting | None = None,
    center_point_box: int = 0,
    rows: int | None = None,  # set by `source/detector.py`, which also adds the second output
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
