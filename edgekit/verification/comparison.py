"""Compares a build's runs with the original's, output by output, and finds the first gate that fails."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np

from edgekit.bundle.accuracy import MetricResult, OutputAccuracy, ProbeResult
from edgekit.graph.analyses.outputs import pieces_of
from edgekit.graph.ir import Graph
from edgekit.reference.accuracy import MOST_DB, Tolerance, judge, top1_agreement
from edgekit.reference.detections import least_share
from edgekit.reference.signal import decibels
from edgekit.tensors import Array, Tensors
from edgekit.verification.evidence import LATE_STATE
from edgekit.verification.gates import (
    FAR_OFF_DB,
    ONE_SAMPLE_DB,
    USUAL_FLOOR_DB,
    Gate,
    Pairs,
    change_db,
    judge_samples,
    probe_db,
    worst_sample_gate,
)
from edgekit.verification.probes import GUESSED_RANGES
from edgekit.verification.reference_data import ProbeInput, ReferenceData

_STEADY_DB = 10.0  # above a probe's gate: where the original itself must stay when that probe is jittered
_STOPPED_DB = 10.0
_PICKS = ("ArgMax", "ArgMin", "TopK")


@dataclass
class Comparison:
    outputs: list[OutputAccuracy] = field(default_factory=list)
    probes: list[ProbeResult] = field(default_factory=list)
    metric: MetricResult | None = None
    highest_floor_db: float = math.inf  # at which every gate that follows the floor would pass
    fault: str = ""  # empty when every output holds, and the user's metric
    diverges: bool = False  # an output misses the bar on the held-out samples, so some node may be to blame
    failed_probe: ProbeInput | None = None  # if it is further off than anything else
    is_complete: bool = True  # false if it failed on the held-out samples, and so was not run on the rest

    @property
    def worst_sqnr_db(self) -> float | None:
        return min((output.sqnr_db for output in self.outputs if output.sqnr_db is not None), default=None)

    def hold_to(self, floor: float, subject: str, gates: Iterable[Gate]) -> None:
        for gate in gates:
            self.highest_floor_db = min(self.highest_floor_db, gate.floor_db)
            if gate.floor_db < floor or gate.floor_db == -math.inf:
                self.fail(f"{subject} {gate.fault.replace('{floor}', f'{floor:g}')}")

    def rule_out(self, fault: str) -> None:
        """For a fault that no floor would forgive."""
        self.highest_floor_db = -math.inf
        self.fail(fault)

    def fail(self, fault: str) -> None:
        self.fault = self.fault or fault


class _Runs(NamedTuple):
    held_out: Sequence[Tensors]
    rechecked: Sequence[Tensors]


def compare(runs: Sequence[Tensors], graph: Graph, reference: ReferenceData, tolerance: Tolerance) -> Comparison:
    """`runs` are of the held-out samples, and may go on with the calibration samples and then the probes."""
    held_out, rest = runs[: len(reference.inputs)], iter(runs[len(reference.inputs) :])
    found = Comparison(is_complete=len(runs) > len(held_out) or not (reference.rechecked or reference.probes))
    on_samples = _Runs(held_out, list(islice(rest, len(reference.rechecked.inputs) if reference.rechecked else 0)))
    for name in _judged_outputs(graph, reference, tolerance):
        _compare_output(found, name, graph, reference, tolerance, on_samples)
    found.diverges = bool(found.fault)
    _compare_detections(found, reference, tolerance, on_samples)
    if reference.metric:
        found.metric, dropped = reference.metric.judge(held_out)
        found.fail(dropped)
    for probe in reference.probes if found.is_complete and found.highest_floor_db > -math.inf else ():
        _compare_probe(found, probe, graph, reference, tolerance, list(islice(rest, len(probe.reference.inputs))))
    return found


def _judged_outputs(graph: Graph, reference: ReferenceData, tolerance: Tolerance) -> list[str]:
    """Below fp32 a state's own error matters only as it shows in the other outputs. Detections are compared as sets."""
    as_sets = reference.detector.layout.outputs if reference.detector else ()
    hidden = (
        reference.states if tolerance.min_sqnr_db is not None and len(reference.states) < len(graph.outputs) else ()
    )
    return [name for name in graph.outputs if name not in as_sets and name not in hidden]


def _pairs(name: str, reference: ReferenceData | None, runs: Sequence[Tensors]) -> Pairs:
    return [(want[name], got[name]) for want, got in zip(reference.outputs if reference else (), runs, strict=False)]


def _compare_output(
    found: Comparison, name: str, graph: Graph, reference: ReferenceData, tolerance: Tolerance, runs: _Runs
) -> None:
    subject = f"the output `{name}`"
    held_out, rechecked = _pairs(name, reference, runs.held_out), _pairs(name, reference.rechecked, runs.rechecked)
    expected, got = _stack(held_out)
    kind = reference.kinds.get(name) if expected.shape == got.shape else None
    figures = OutputAccuracy(name=name, top1_agreement=top1_agreement(expected, got))
    if not kind or tolerance.min_sqnr_db is None:  # integers, and floats that may lose only rounding
        verdict = judge(expected, got, tolerance, pieces_of(graph.outputs[name]))
        figures = figures.model_copy(update={"sqnr_db": verdict.sqnr_db, "agreement": verdict.agreement})
        if fault := verdict.fault or (not kind and judge(*_stack([*held_out, *rechecked]), tolerance).fault):
            found.rule_out(f"{subject} {fault}")
    if kind and tolerance.min_sqnr_db is None:  # an offset must not pass for the signal here either
        worst = judge_samples(kind, held_out, rechecked, (), bound=False).worst_sample_db
        found.hold_to(_gross_floor(tolerance), subject, [worst_sample_gate(worst)])
    elif kind and tolerance.min_sqnr_db is not None:
        own = judge_samples(kind, held_out, rechecked, reference.starts, bound=not reference.is_excerpt)
        found.hold_to(tolerance.min_sqnr_db, subject, own.gates)
        update = {"sqnr_db": own.sqnr_db, "unseen_sqnr_db": own.unseen_db, "worst_sample_db": own.worst_sample_db}
        figures = figures.model_copy(update=update)
    found.outputs.append(figures)


def _stack(pairs: Pairs) -> tuple[Array, Array]:
    return np.stack([want for want, _ in pairs]), np.stack([got for _, got in pairs])


def _gross_floor(tolerance: Tolerance) -> float:
    """At fp32. An original that rounds to 16 bits may itself be as far from the exact answer."""
    return -math.inf if tolerance.half_precision else USUAL_FLOOR_DB


def _compare_detections(found: Comparison, reference: ReferenceData, tolerance: Tolerance, runs: _Runs) -> None:
    if not reference.detector:
        return
    exact = tolerance.min_sqnr_db is None and not tolerance.half_precision
    matches = reference.detector.matches(reference.outputs, runs.held_out, exact)
    if reference.detector.most_found:
        share = round(matches.share, 4)
        found.outputs += [OutputAccuracy(name=name, detections=share) for name in reference.detector.layout.axes]
    pooled = matches
    if runs.rechecked and reference.rechecked and reference.rechecked.detector:
        pooled = matches.plus(reference.rechecked.detector.matches(reference.rechecked.outputs, runs.rechecked, exact))
    for each in (matches, pooled):
        if each.expected and each.share < least_share(tolerance.min_sqnr_db):
            found.rule_out(f"it {each}")


def _compare_probe(
    found: Comparison,
    probe: ProbeInput,
    graph: Graph,
    reference: ReferenceData,
    tolerance: Tolerance,
    runs: Sequence[Tensors],
) -> None:
    """A probe need only not be far off. Where rounding moves the original itself, it need only be finite."""
    floor = _gross_floor(tolerance) if tolerance.min_sqnr_db is None else min(tolerance.min_sqnr_db, USUAL_FLOOR_DB)
    if tolerance.min_sqnr_db == -math.inf:  # a metric decides, so the samples' own figure stands in
        floor = min(found.worst_sqnr_db or math.inf, USUAL_FLOOR_DB) - ONE_SAMPLE_DB
    figures = dict(_probe_figures(probe, graph, reference, tolerance, runs))
    if (
        tolerance.min_sqnr_db is None
        and probe.name in GUESSED_RANGES
        and any(node.op in _PICKS for node in graph.nodes)
    ):
        figures = {name: figure for name, figure in figures.items() if figure == -math.inf}  # saturated scores tie
    elif any(-math.inf < figure < FAR_OFF_DB for figure in figures.values()):
        again = [dict(_probe_figures(probe, graph, reference, tolerance, other.outputs)) for other in probe.jittered()]
        unsteady = {name for own in again for name, figure in own.items() if figure < FAR_OFF_DB + _STEADY_DB}
        figures = {name: figure for name, figure in figures.items() if name not in unsteady or figure == -math.inf}
    before = found.highest_floor_db
    for name, figure in figures.items():
        how = "has NaN or infinity where the original has none" if figure == -math.inf else f"reaches {figure:.1f} dB"
        gates = [Gate(figure + ONE_SAMPLE_DB, f"{how} on {probe.name}")] * (figure < FAR_OFF_DB)
        found.hold_to(floor, f"the output `{name}`", gates)
    if found.fault and found.highest_floor_db < before:
        found.failed_probe = probe
    found.probes.append(ProbeResult(name=probe.name, sqnr_db=max(min(figures.values()), -MOST_DB) if figures else None))


def _probe_figures(
    probe: ProbeInput, graph: Graph, reference: ReferenceData, tolerance: Tolerance, runs: Sequence[Tensors]
) -> Iterator[tuple[str, float]]:
    own = probe.reference
    figures = {
        name: probe_db(reference.kinds.get(name), _pairs(name, own, runs))
        for name in _judged_outputs(graph, reference, tolerance)
    }
    for output, name in reference.states.items() if probe.name == LATE_STATE else ():
        if (figure := change_db(own.inputs[0][name], own.outputs[-1][output], runs[-1][output])) < _STOPPED_DB:
            figures[output] = min(figure, figures.get(output, math.inf))
    if own.detector:  # noise is full of close calls, so only their number counts, and one may fall either way
        count = own.detector.layout.count
        want, got = (sum(run[count].item() for run in side) for side in (own.outputs, runs))
        figures[count] = decibels(max(want, got, 1) ** 2, (max(abs(want - got) - bool(want), 0) / 3) ** 2)
    yield from figures.items()
