"""The task of detection: a build's boxes are paired with the original's, and noise that moves none is no fault.

These are the safeguards beside mAP, which sees neither a score that has shrunk nor samples that show nothing.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgekit.bundle.accuracy import OutputAccuracy
from edgekit.graph.imported import Imported
from edgekit.metrics.accuracy import Tolerance
from edgekit.metrics.detections import FLOOR_DB, KEPT_SHARE, SCORE, find_partners, sides_of, table_of
from edgekit.metrics.signal import decibels
from edgekit.tensors import Array, Tensors
from edgekit.verification.evaluators import Evaluator, SampleRuns
from edgekit.verification.evaluators.detections import DetectionEvaluator
from edgekit.verification.gates import Comparison, Gate
from edgekit.verification.reference_data import ProbeInput, ReferenceData, StandIn

FEWEST_DETECTIONS = 8  # from which the samples say something of other pictures
_MOST_CHANGED = 0.05  # of the detections, at the task's floor; their share follows the noise's amplitude
_FP32_DB = 50.0
_SIGMOID_ERROR = 1e-6  # fp32 kernels are exact beside 1, and not beside a tiny score
_BEST_ROWS = 5  # of each picture, which stand in where little is detected


class _Tally(NamedTuple):
    expected: int
    lost: int
    added: int
    want: Array  # the rows that have partners
    got: Array


def _reported(run: Tensors, min_score: float) -> int:
    return len(table_of(run, min_score))


def _original_runs(reference: ReferenceData) -> list[Tensors]:
    return [*reference.outputs, *(reference.rechecked.outputs if reference.rechecked else ())]


def _count_detections(reference: ReferenceData, min_score: float) -> int:
    return sum(_reported(run, min_score) for run in _original_runs(reference))


@dataclass(frozen=True)
class BoxEvaluator(Evaluator):
    min_score: float
    suppresses: bool  # or else the model gives its best rows however low they score

    def claimed_outputs(self, model: Imported, tolerance: Tolerance) -> Collection[str]:
        return model.detections.outputs if model.detections else ()

    def compare(self, found: Comparison, reference: ReferenceData, runs: SampleRuns, tolerance: Tolerance) -> None:
        pairs = list(zip(_original_runs(reference), [*runs.held_out, *runs.rechecked], strict=False))
        if any(_breaks(*pair) for pair in pairs):
            found.rule_out("its boxes or scores have NaN or infinity where the original's have none")
            return
        is_sparse = not self.suppresses and _count_detections(reference, self.min_score) < FEWEST_DETECTIONS
        tally = self._tally(pairs, _BEST_ROWS * is_sparse)
        if is_sparse and not tally.expected and not reference.is_excerpt:
            found.rule_out(
                "nothing shows that it is right, since the original detects nothing; give `--samples` that do"
            )
        share = round(1 - max(tally.lost, tally.added) / max(tally.expected, tally.added, 1), 4)
        figures = dict(_measure_pairs(tally.want, tally.got)) if len(tally.want) else {}
        found.outputs += [OutputAccuracy(name=name, sqnr_db=db, detections=share) for name, db in figures.items()]
        floor = tolerance.min_sqnr_db
        floor = (FLOOR_DB if tolerance.half_precision else _FP32_DB) if floor is None else floor
        found.hold_to(floor, "it", _change_gates(tally))
        for name, figure in figures.items():
            found.hold_to(
                floor, f"the output `{name}`", [Gate(figure, f"reaches {figure:.1f} dB, below the floor of {{floor}}")]
            )

    def _tally(self, pairs: Sequence[tuple[Tensors, Tensors]], fewest: int) -> _Tally:
        """Of what is reported, and at least the `fewest` best rows in each picture."""
        expected = lost = added = 0
        wanted, given = [], []
        for original, build in pairs:
            want, got = (table_of(run, 0 if fewest else self.min_score * KEPT_SHARE) for run in (original, build))
            ours, theirs = _reported(build, self.min_score), _reported(original, self.min_score)
            partners = find_partners(want[: max(theirs, fewest)], got)
            kept = int(((partners[:theirs] >= 0) & (partners[:theirs] < ours)).sum())
            expected += len(partners)
            lost += theirs - kept + int((partners[theirs:] < 0).sum())
            added += ours - kept
            wanted.append(want[: len(partners)][partners >= 0])
            given.append(got[partners[partners >= 0]])
        return _Tally(expected, lost, added, np.concatenate(wanted), np.concatenate(given))

    def measure_probe(
        self, reference: ReferenceData, probe: ProbeInput, runs: Sequence[Tensors], tolerance: Tolerance
    ) -> Iterator[tuple[str, float]]:
        """Noise is full of close calls, so only the number of detections that one side has no hint of counts."""
        sides = (probe.reference.outputs, runs)
        if any(_breaks(*pair) for pair in zip(*sides, strict=True)):
            yield "scores", -math.inf
            return
        (want, near_want), (got, near_got) = (
            [sum(_reported(run, self.min_score * share) for run in side) for share in (1, KEPT_SHARE)] for side in sides
        )
        clear = max(want - near_got, got - near_want, 0)
        yield "scores", decibels(max(want, got, 1) ** 2, (clear / 3) ** 2)

    def pick_input(self, reference: ReferenceData) -> int:
        return int(np.argmax([table_of(run, self.min_score)[:, SCORE].sum() for run in reference.outputs]))

    def why_not_calibrated(self, reference: ReferenceData) -> str | None:
        if (count := _count_detections(reference, self.min_score)) >= FEWEST_DETECTIONS:
            return None
        return (
            f"the original detects {count} objects in the samples that were run, so calibration would clip what real "
            f"ones give: give `--samples` in which it detects at least {FEWEST_DETECTIONS}"
        )

    def notes(self, reference: ReferenceData) -> Iterator[str]:
        if (count := _count_detections(reference, self.min_score)) < FEWEST_DETECTIONS:
            instead = "all boxes and scores before suppression" if self.suppresses else "its best guesses"
            yield f"the original detects only {count} objects here, so {instead} were checked too"


@dataclass(frozen=True)
class SuppressionEvaluator(DetectionEvaluator):
    """Beside a `BoxEvaluator`, which judges the rows."""

    min_score: float

    def compare(self, found: Comparison, reference: ReferenceData, runs: SampleRuns, tolerance: Tolerance) -> None:
        pass

    def measure_probe(
        self, reference: ReferenceData, probe: ProbeInput, runs: Sequence[Tensors], tolerance: Tolerance
    ) -> Iterator[tuple[str, float]]:
        return iter(())

    def stand_in(self, reference: ReferenceData) -> StandIn | None:
        is_enough = _count_detections(reference, self.min_score) >= FEWEST_DETECTIONS
        return None if is_enough else self.inner_part(reference)

    def notes(self, reference: ReferenceData) -> Iterator[str]:
        if any(_reported(run, self.min_score) >= self.layout.most for run in reference.outputs):
            yield f"a sample fills all {self.layout.most} rows; `--max-detections` keeps more"


def _breaks(original: Tensors, build: Tensors) -> bool:
    return any(np.isfinite(original[name]).all() and not np.isfinite(build[name]).all() for name in ("boxes", "scores"))


def _measure_pairs(want: Array, got: Array) -> Iterator[tuple[str, float]]:
    """A corner's error counts beside the size of its box, wherever that lies."""
    moves = (got[:, :4] - want[:, :4]) / np.tile(sides_of(want), 2)
    yield "boxes", decibels(1, float(np.mean(moves**2)))
    errors = np.maximum(np.abs(got - want)[:, SCORE] - _SIGMOID_ERROR, 0)
    yield "scores", decibels(float(np.sum(want[:, SCORE] ** 2)), float(errors @ errors))


def _change_gates(tally: _Tally) -> Iterator[Gate]:
    """One close call may fall either way, if others are found."""
    changed = max(tally.lost, tally.added) - bool(len(tally.want))
    if (rate := changed / max(tally.expected, 1)) > _MOST_CHANGED:
        found = f"finds {tally.expected - tally.lost} of the original's {tally.expected} detections"
        yield Gate(FLOOR_DB + min(decibels(_MOST_CHANGED**2, rate**2), -0.1), f"{found}, and {tally.added} others")
