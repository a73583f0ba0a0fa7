"""Non-maximum suppression, alone and as the last step of TensorFlow's detectors."""

from typing import Any

import numpy as np

from edgekit.frontends.tflite.flatbuffer import UntranslatableError
from edgekit.frontends.tflite.operators.registry import CUSTOM, translates
from edgekit.frontends.tflite.postprocess import POSTPROCESS, Settings, inner_names
from edgekit.frontends.tflite.writer import Operand, Writer

_JUST_BELOW = 1 - 2.0**-22


def postprocess(b: Writer, options: bytes, encodings: Operand, scores: Operand, anchors: Operand) -> list[str]:
    """Gives one row for each detection, as a detector in ONNX does. The importer pads them again."""
    settings, names = Settings.read(options), inner_names(b.origin.name)
    if settings.classes_per_box != 1:
        raise UntranslatableError("it gives several classes for each box")

    def named(name: str, value: str) -> str:
        b.op("Identity", value)
        b.nodes[-1].output[0] = name
        return name

    def halves(x: Operand | str) -> list[str]:
        return [b.op("Slice", x, [start], [start + 2], [-1]) for start in (0, 2)]

    (shift, growth), (centre, size) = halves(encodings), halves(anchors)
    centre = b.op("Add", b.op("Mul", b.op("Div", shift, settings.scales[:2]), size), centre)
    half = b.op("Mul", b.op("Exp", b.op("Div", growth, settings.scales[2:])), b.op("Mul", size, 0.5))
    boxes = named(names.boxes, b.op("Concat", b.op("Sub", centre, half), b.op("Add", centre, half), axis=2))
    by_class = b.op("Slice", scores, [-settings.classes], b.size(scores, 2), [2])  # the background comes first
    rated = by_class if settings.each_class else b.op("ReduceMax", by_class, [2])
    rated = named(names.scores, b.transpose(rated, 0, 2, 1))
    # A score may equal the threshold here, and must pass it in ONNX.
    threshold = (
        float(np.nextafter(np.float32(settings.min_score), np.float32(-np.inf))) if settings.min_score else -1e-30
    )
    b.op("NonMaxSuppression", boxes, rated, settings.most_of_a_class, settings.iou, threshold)
    b.nodes[-1].output[0] = names.selected

    kinds, places = (b.op("Gather", names.selected, column, axis=1) for column in (1, 2))
    found = b.op("Gather", b.reshape(rated, -1), b.op("Add", b.op("Mul", kinds, b.size(rated, 2)), places))
    if not settings.each_class:
        kinds = b.op("Gather", b.reshape(b.op("ArgMax", by_class, axis=2), -1), places)
    rows = (b.op("Unsqueeze", row, [0]) for row in (b.cast(kinds, np.float32), found))
    return [b.op("Gather", boxes, places, axis=1), *rows, b.cast(b.size(names.selected, 0), np.float32)]


CUSTOM[POSTPROCESS] = postprocess


@translates("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def suppress(
    b: Writer,
    _: Any,
    boxes: Operand,
    scores: Operand,
    most: Operand,
    iou: Operand,
    min_score: Operand,
    sigma: Operand | None = None,
) -> list[str]:
    """The indices, and in V5 their scores, are padded with zeros to the most that there may be."""
    if sigma and (sigma.data is None or sigma.data.any()):
        raise UntranslatableError("it is a soft suppression")
    (count,) = most.ints("number of boxes")
    overlap = b.op("Mul", iou, _JUST_BELOW)  # an IoU that equals the threshold suppresses here, and not in ONNX
    given = b.op("Unsqueeze", boxes, [0]), b.op("Unsqueeze", scores, [0, 1]), count, overlap, min_score
    places = b.op("Gather", b.op("NonMaxSuppression", *given), 2, axis=1)
    rows = [b.cast(places, np.int32), *([b.op("Gather", scores, places)] if sigma else [])]
    padded = [b.op("Pad", row, b.vector(0, b.op("Sub", count, b.size(places, 0)))) for row in rows]
    return [*padded, b.cast(b.op("Size", places), np.int32)]
