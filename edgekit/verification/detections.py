"""The original's detections in the form that a build gives them, and a build's against those."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from edgekit.bundle.signature import DetectionOutputs
from edgekit.frontends.base import Detector
from edgekit.reference.detections import Matches, match, padding_for, rows_of
from edgekit.tensors import Array, Tensors


@dataclass(frozen=True)
class DetectorReference:
    layout: DetectionOutputs
    names: Detector
    candidates: list[Tensors]  # the boxes and scores of each run, before suppression
    most_found: int

    def matches(self, expected: Sequence[Tensors], runs: Sequence[Tensors], exact: bool) -> Matches:
        sides = zip(expected, runs, self.candidates, strict=True)
        return match(((self._rows(want, seen), self._rows(got, seen)) for want, got, seen in sides), exact)

    def notes(self) -> Iterator[str]:
        if not self.most_found:
            yield "the original detects nothing here, so only the boxes and scores before suppression were checked"
        if self.most_found > (most := self.layout.most):
            yield f"the original finds up to {self.most_found} detections, and `--max-detections` keeps the best {most}"

    def _rows(self, run: Tensors, candidates: Tensors) -> Array:
        """A neighbouring anchor may win with much the same box, so an index stands for the box that it picks."""
        if not (name := self.layout.indices):
            return rows_of(run, self.layout)
        boxes, (image, kind, index) = candidates[self.names.boxes], run[name].T
        picked = boxes[np.clip(image, 0, len(boxes) - 1), np.clip(index, 0, boxes.shape[1] - 1)]
        return rows_of(run | {name: np.column_stack([image, kind, picked])}, self.layout)


def probes_for(outputs: Sequence[str], names: Detector) -> list[str]:
    """What to ask the original for."""
    return [
        name for name in dict.fromkeys((*outputs, names.selected, names.boxes, names.scores)) if name != names.count
    ]


def padded_runs(
    runs: Sequence[Tensors], outputs: Sequence[str], layout: DetectionOutputs, names: Detector
) -> tuple[list[Tensors], DetectorReference]:
    results = []
    for run in runs:
        scores = run[names.scores][tuple(run[names.selected].T)]
        best = np.argsort(-scores, kind="stable")[: layout.most]
        result = run | {layout.count: np.array([len(best)], np.int32)}
        result |= {name: np.full_like(run[name], len(best)) for name in layout.own_counts or ()}
        for name, axis in layout.axes.items():
            padding = [(0, layout.most - len(best) if other == axis else 0) for other in range(run[name].ndim)]
            result[name] = np.pad(run[name].take(best, axis), padding, constant_values=padding_for(run[name].dtype))
        results.append({name: result[name] for name in outputs})
    candidates = [{name: run[name] for name in (names.boxes, names.scores)} for run in runs]
    return results, DetectorReference(layout, names, candidates, max(len(run[names.selected]) for run in runs))
