"""`TFLite_Detection_PostProcess`: its settings, and what it computes inside, which LiteRT does not show."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from flatbuffers import flexbuffers

from edgekit.tensors import Array

POSTPROCESS = "TFLite_Detection_PostProcess"


class Settings(NamedTuple):
    most: int
    most_of_a_class: int
    classes: int
    classes_per_box: int
    each_class: bool  # is suppressed by itself; otherwise each box counts with its best class
    min_score: float
    iou: float
    scales: Array  # of y, x, height and width

    @classmethod
    def read(cls, options: bytes) -> "Settings":
        own = flexbuffers.Loads(options)
        most, each_class = int(own["max_detections"]), bool(own.get("use_regular_nms"))
        return cls(
            most,
            min(int(own.get("detections_per_class", 100)), most) if each_class else most,
            int(own["num_classes"]),
            int(own["max_classes_per_detection"]),
            each_class,
            float(own["nms_score_threshold"]),
            float(own["nms_iou_threshold"]),
            np.array([own[f"{axis}_scale"] for axis in "yxhw"], np.float32),
        )


class InnerNames(NamedTuple):
    boxes: str
    scores: str
    selected: str


def inner_names(node: str) -> InnerNames:
    """No tensor's own name has a semicolon left in it."""
    return InnerNames(*(f"{node};{part}" for part in InnerNames._fields))


def recover_inner(settings: Settings, inputs: Sequence[Array], results: Sequence[Array]) -> tuple[Array, Array, Array]:
    """The boxes and scores that LiteRT suppressed, and which it chose, as ONNX's NonMaxSuppression has them."""
    (encodings, scores, anchors), (found, kinds, found_scores) = inputs, (each[0] for each in results)
    steps = encodings[..., :4] / settings.scales
    centre, half = steps[..., :2] * anchors[:, 2:] + anchors[:, :2], np.exp(steps[..., 2:]) * anchors[:, 2:] / 2
    boxes, scores = np.concatenate([centre - half, centre + half], 2), scores[..., -settings.classes :]
    scores = (scores if settings.each_class else scores.max(2, keepdims=True)).transpose(0, 2, 1)
    selected = np.zeros((len(found), 3), np.int64)
    for row, box, kind, score in zip(selected, found, kinds, found_scores, strict=True):
        row[1] = kind if settings.each_class else 0
        row[2] = (np.abs(boxes[0] - box).sum(1) + np.abs(scores[0, row[1]] - score)).argmin()
    return boxes, scores, selected
