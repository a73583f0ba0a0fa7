"""The gates that an output must pass, and their tally. Each gate is stated as the highest floor at which it passes."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from edgekit.bundle.accuracy import MetricResult, OutputAccuracy, ProbeResult
from edgekit.graph.analyses.outputs import OutputKind
from edgekit.metrics.accuracy import Tolerance
from edgekit.metrics.scores import Scores, flip_rate
from edgekit.metrics.signal import Error, Signal, breaks, decibels, lower_bound_db, pooled_db
from edgekit.runtime.measures import FAINT, MOST_DB
from edgekit.tensors import Array
from edgekit.verification.reference_data import ProbeInput

USUAL_FLOOR_DB = 30.0
ONE_SAMPLE_DB = 10.0  # how far below the floor one input may lie
FAR_OFF_DB = USUAL_FLOOR_DB - ONE_SAMPLE_DB
_MOST_FLIPS = 0.03  # at the usual floor; their share follows the noise's amplitude
_FEWEST_ROWS = 16  # from which margins predict anything
_DRIFT_DB = 3.0  # how much worse than the whole the end of a sequence may be by chance

Pairs = Sequence[tuple[Array, Array]]  # the original's output and the build's, for each run


class Gate(NamedTuple):
    floor_db: float
    fault: str  # under a higher floor; "{floor}" stands for that


@dataclass
class Comparison:
    outputs: list[OutputAccuracy] = field(default_factory=list)
    probes: list[ProbeResult] = field(default_factory=list)
    metric: MetricResult | None = None
    highest_floor_db: float = math.inf  # at which every gate that follows the floor would pass
    output_floors_db: dict[str, float] = field(default_factory=dict)  # the same, for each output's samples alone
    fault: str = ""  # empty when every output holds, and the user's metric
    diverges: bool = False  # an output misses its tolerance on the held-out samples, so some node may be to blame
    failed_probe: ProbeInput | None = None  # if it is further off than anything else
    is_complete: bool = True  # false if it failed on the held-out samples, and so was not run on the rest

    @property
    def worst_sqnr_db(self) -> float | None:
        return min((output.sqnr_db for output in self.outputs if output.sqnr_db is not None), default=None)

    def hold_to(self, floor: float, subject: str, gates: Iterable[Gate], extra_db: float = 0) -> None:
        """This subject must hold `extra_db` more than the others."""
        for gate in gates:
            self.highest_floor_db = min(self.highest_floor_db, gate.floor_db - extra_db)
            if gate.floor_db < floor + extra_db or gate.floor_db == -math.inf:
                self.fail(f"{subject} {gate.fault.replace('{floor}', f'{floor + extra_db:g}')}")

    def with_margin(self, floor: float, margin_db: float) -> "Comparison":
        """For figures that the device may fall short of by that much."""
        found = replace(self, highest_floor_db=self.highest_floor_db - margin_db)
        if found.highest_floor_db < floor:
            needed = f"{margin_db:g} dB to spare above the floor of {floor:g}"
            found.fail(f"it holds {self.highest_floor_db:.1f} dB, and this NPU needs {needed}")
        return found

    def rule_out(self, fault: str) -> None:
        """For a fault that no floor would forgive."""
        self.highest_floor_db = -math.inf
        self.fail(fault)

    def fail(self, fault: str) -> None:
        self.fault = self.fault or fault


class Figures(NamedTuple):
    sqnr_db: float  # on the held-out samples
    unseen_db: float  # the least that other samples like them should give
    worst_sample_db: float
    gates: list[Gate]


def judge_samples(kind: OutputKind, held_out: Pairs, rechecked: Pairs, starts: Sequence[int], bound: bool) -> Figures:
    """`starts` are those of a stream's held-out sequences. `bound` asks what other samples would give."""
    pairs = [*held_out, *rechecked]
    if any(breaks(*pair) for pair in pairs):
        broken = Gate(-math.inf, "has NaN or infinity in other places than the original")
        return Figures(-MOST_DB, -MOST_DB, -MOST_DB, [broken])
    sqnr = unseen = worst = MOST_DB
    drifts: list[Gate] = []
    for signal in kind.signals:
        errors = [_without_kernel_noise(signal, signal.error(*pair)) for pair in pairs]
        own = errors[: len(held_out)]
        sqnr, worst = min(sqnr, pooled_db(own)), min(worst, *map(signal.sample_db, errors))
        if bound:
            errors = _with_close_calls(kind.scores, errors, pairs)
            unseen = min(unseen, lower_bound_db(errors[: len(held_out)]), lower_bound_db(errors))
        drifts += _drift_gates(own, starts)
    unseen = min(unseen, sqnr)
    gates = [
        Gate(sqnr, f"reaches {sqnr:.1f} dB, below the floor of {{floor}}"),
        *drifts,
        worst_sample_gate(worst),
        Gate(unseen, f"reaches {sqnr:.1f} dB, but may fall to {unseen:.1f} on other samples; the floor is {{floor}}"),
        *(_agreement_gates(kind.scores, pairs, bound) if kind.scores else ()),
    ]
    return Figures(sqnr, unseen, worst, gates)


def fp32_floor(tolerance: Tolerance) -> float:
    """For gross faults. An original that rounds to 16 bits may itself be as far from the exact answer."""
    return -math.inf if tolerance.half_precision else USUAL_FLOOR_DB


def worst_sample_gate(figure: float) -> Gate:
    return Gate(figure + ONE_SAMPLE_DB, f"reaches only {figure:.1f} dB on its worst sample, for a floor of {{floor}}")


def probe_db(kind: OutputKind | None, pairs: Pairs) -> float:
    """Of the worst run. For integers, the share that differ stands in for the error's amplitude."""
    if any(want.shape != have.shape for want, have in pairs):
        return -MOST_DB
    if not kind:
        return decibels(1, max(float(np.mean(want != have)) if want.size else 0 for want, have in pairs) ** 2)
    if any(breaks(want, have, is_probe=True) for want, have in pairs):
        return -math.inf
    return min(signal.sample_db(signal.error(*pair), is_probe=True) for signal in kind.signals for pair in pairs)


def _without_kernel_noise(signal: Signal, error: Error) -> Error:
    """An output that is always zero has no scale, so there kernels' own inexactness is no noise."""
    return error._replace(noise=0) if not signal.usual.size and error.largest <= FAINT else error


def _with_close_calls(scores: Scores | None, errors: Sequence[Error], pairs: Pairs) -> list[Error]:
    if not scores or scores.kind == "logits":
        return list(errors)
    predicted = (scores.noise_in_close_calls(scores.margins(*pair)) for pair in pairs)
    return [error._replace(noise=max(error.noise, noise)) for error, noise in zip(errors, predicted, strict=True)]


def _agreement_gates(scores: Scores, pairs: Pairs, predict: bool) -> Iterator[Gate]:
    margins = [scores.margins(*pair) for pair in pairs]
    is_enough = predict and scores.kind != "sigmoid" and sum(len(run.flipped) for run in margins) >= _FEWEST_ROWS
    if (rate := flip_rate(margins, is_enough)) > _MOST_FLIPS:
        floor = USUAL_FLOOR_DB + min(decibels(_MOST_FLIPS**2, rate**2), -0.1)
        yield Gate(floor, f"would pick another class than the original for about {rate:.0%} of inputs")


def _drift_gates(errors: Sequence[Error], starts: Sequence[int]) -> Iterator[Gate]:
    """An error that grows would hide in the mean, so the last quarter of the sequences is judged by itself too."""
    sequences = pairwise((*starts, len(errors)))
    if late := [error for start, end in sequences for error in errors[end - (end - start) // 4 : end]]:
        figure = decibels(float(np.mean([e.energy for e in errors])), float(np.mean([e.noise for e in late])))
        if figure <= pooled_db(errors) - _DRIFT_DB:
            yield Gate(figure, f"drifts to {figure:.1f} dB late in a sequence, below the floor of {{floor}}")
