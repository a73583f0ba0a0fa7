"""Runs a build and compares each output with the original's: on held-out samples, calibration samples and probes."""

import math
import platform
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path

from edgekit.bundle.accuracy import Accuracy, MetricResult, OutputAccuracy, ProbeResult
from edgekit.bundle.signature import ModelFiles
from edgekit.graph.analysis import work
from edgekit.graph.ir import Graph
from edgekit.graph.pieces import pieces_of
from edgekit.reference.accuracy import Bar, judge, top1_agreement
from edgekit.reference.detections import least_share
from edgekit.reference.signal import MOST_DB, decibels
from edgekit.runners.local import MeasuringRunner
from edgekit.runners.runtimes import runtime_name
from edgekit.tensors import Tensors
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
)
from edgekit.verification.truth import ProbeInput, Truth, stacked

_QUICK_WORK = 2e9  # less than this takes no longer to run than a second process takes to start
_STEADY_DB = 10.0  # above a probe's gate: where the original itself must stay when that probe is jittered
_STOPPED_DB = 10.0


@dataclass
class Comparison:
    outputs: list[OutputAccuracy] = field(default_factory=list)
    probes: list[ProbeResult] = field(default_factory=list)
    metric: MetricResult | None = None
    highest_floor_db: float = math.inf  # at which every gate that follows the floor would pass
    fault: str = ""  # empty when every output holds, and the user's metric
    diverges: bool = False  # an output misses the bar on the held-out samples, so some node may be to blame
    failed_probe: ProbeInput | None = None  # if that is the fault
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


@dataclass(frozen=True)
class Check:
    accuracy: Accuracy
    comparison: Comparison
    fault: str
    footprint: int | None = None  # the bytes that the model took on this machine's CPU


def check(model: ModelFiles, folder: Path, graph: Graph, truth: Truth, bar: Bar) -> Check:
    """Raises VendorError if the model does not load or run."""
    found = evaluate(run := MeasuringRunner(model, folder), graph, truth, bar)
    waived = bar.min_sqnr_db == -math.inf
    accuracy = Accuracy(
        machine=f"{platform.system()} {platform.machine()}",
        runtime=runtime_name(model.target),
        reference=truth.engine,
        inputs="generated" if truth.generated else "samples",
        count=len(truth.inputs),
        calibration_count=len(truth.rechecked.inputs) if truth.rechecked else None,
        sequences=len(truth.starts) or None,
        held_to="metric" if waived else "rounding" if bar.min_sqnr_db is None else "floor",
        min_sqnr_db=None if waived else bar.min_sqnr_db,
        outputs=tuple(found.outputs),
        probes=tuple(found.probes) or None,
        metric=found.metric,
    )
    return Check(accuracy, found, found.fault, run.footprint)


def evaluate(run: Callable[[Iterable[Tensors]], list[Tensors]], graph: Graph, truth: Truth, bar: Bar) -> Comparison:
    """A heavy model is run on the rest of the evidence only once it has passed the held-out samples."""
    rest = [*filter(None, [truth.rechecked]), *(probe.truth for probe in truth.probes)]
    feeds = chain.from_iterable(part.feeds() for part in rest)
    if sum(map(work, graph.nodes)) * sum(len(part.inputs) for part in rest) < _QUICK_WORK:
        return compare(run(chain(truth.feeds(), feeds)), graph, truth, bar)
    first = compare(runs := run(truth.feeds()), graph, truth, bar)
    return first if first.fault else compare([*runs, *run(feeds)], graph, truth, bar)


def compare(runs: Sequence[Tensors], graph: Graph, truth: Truth, bar: Bar) -> Comparison:
    """`runs` are of the held-out samples, and may go on with the calibration samples and then the probes."""
    held_out, rest = runs[: len(truth.inputs)], iter(runs[len(truth.inputs) :])
    found = Comparison(is_complete=len(runs) > len(held_out) or not (truth.rechecked or truth.probes))
    rechecked = list(islice(rest, len(truth.rechecked.inputs) if truth.rechecked else 0))
    for name in _judged_outputs(graph, truth, bar):
        _compare_output(found, name, graph, truth, bar, held_out, rechecked)
    found.diverges = bool(found.fault)
    _compare_detections(found, truth, bar, held_out, rechecked)
    if truth.metric:
        found.metric, dropped = truth.metric.judge(held_out)
        found.fail(dropped)
    for probe in truth.probes if found.is_complete else ():
        _compare_probe(found, probe, graph, truth, bar, list(islice(rest, len(probe.truth.inputs))))
    return found


def _judged_outputs(graph: Graph, truth: Truth, bar: Bar) -> list[str]:
    """Below fp32 a state's own error matters only as it shows in the other outputs. Detections are compared as sets."""
    as_sets = truth.detector.layout.outputs if truth.detector else ()
    hidden = truth.states if bar.min_sqnr_db is not None and len(truth.states) < len(graph.outputs) else ()
    return [name for name in graph.outputs if name not in as_sets and name not in hidden]


def _pairs(name: str, truth: Truth | None, runs: Sequence[Tensors]) -> Pairs:
    return [(want[name], got[name]) for want, got in zip(truth.outputs if truth else (), runs, strict=False)]


def _compare_output(
    found: Comparison,
    name: str,
    graph: Graph,
    truth: Truth,
    bar: Bar,
    held_out: Sequence[Tensors],
    rechecked: Sequence[Tensors],
) -> None:
    subject, kind = f"the output `{name}`", truth.kinds.get(name)
    expected, got = stacked(truth.outputs, name), stacked(held_out, name)
    figures = OutputAccuracy(name=name, top1_agreement=top1_agreement(expected, got))
    if not kind or bar.min_sqnr_db is None or expected.shape != got.shape:
        verdict = judge(expected, got, bar, pieces_of(graph.outputs[name]))
        figures = figures.model_copy(update={"sqnr_db": verdict.sqnr_db, "agreement": verdict.agreement})
        if not verdict.fault and not kind and rechecked and truth.rechecked:
            verdict = judge(
                stacked([*truth.outputs, *truth.rechecked.outputs], name), stacked([*held_out, *rechecked], name), bar
            )
        if verdict.fault:
            found.rule_out(f"{subject} {verdict.fault}")
    if kind and expected.shape == got.shape:
        bound = not truth.is_excerpt and bar.min_sqnr_db is not None
        own = judge_samples(
            kind, _pairs(name, truth, held_out), _pairs(name, truth.rechecked, rechecked), truth.starts, bound
        )
        if bar.min_sqnr_db is None:  # only rounding, which the offset must not pass for
            found.hold_to(
                _gross_floor(bar), subject, [Gate(own.worst_sample_db + ONE_SAMPLE_DB, _is_off(own.worst_sample_db))]
            )
        else:
            found.hold_to(bar.min_sqnr_db, subject, own.gates)
            update = {"sqnr_db": own.sqnr_db, "unseen_sqnr_db": own.unseen_db, "worst_sample_db": own.worst_sample_db}
            figures = figures.model_copy(update=update)
    found.outputs.append(figures)


def _gross_floor(bar: Bar) -> float:
    """At fp32. An original that rounds to 16 bits may itself be as far from the exact answer."""
    return -math.inf if bar.half_precision else USUAL_FLOOR_DB


def _is_off(figure: float) -> str:
    return f"reaches only {figure:.1f} dB on its worst sample"


def _compare_detections(
    found: Comparison, truth: Truth, bar: Bar, held_out: Sequence[Tensors], rechecked: Sequence[Tensors]
) -> None:
    if not truth.detector:
        return
    exact = bar.min_sqnr_db is None and not bar.half_precision
    matches = truth.detector.matches(truth.outputs, held_out, exact)
    if truth.detector.most_found:
        share = round(matches.share, 4)
        found.outputs += [OutputAccuracy(name=name, detections=share) for name in truth.detector.layout.axes]
    pooled = matches
    if rechecked and truth.rechecked and truth.rechecked.detector:
        pooled = matches.plus(truth.rechecked.detector.matches(truth.rechecked.outputs, rechecked, exact))
    for each in (matches, pooled):
        if each.expected and each.share < least_share(bar.min_sqnr_db):
            found.rule_out(f"it {each}")


def _compare_probe(
    found: Comparison, probe: ProbeInput, graph: Graph, truth: Truth, bar: Bar, runs: Sequence[Tensors]
) -> None:
    """A probe need only not be far off. Where rounding moves the original itself, it need only be finite."""
    floor = _gross_floor(bar) if bar.min_sqnr_db is None else min(bar.min_sqnr_db, USUAL_FLOOR_DB)
    if bar.min_sqnr_db == -math.inf:  # a metric decides, so the samples' own figure stands in
        floor = min(found.worst_sqnr_db or math.inf, USUAL_FLOOR_DB) - ONE_SAMPLE_DB
    figures = dict(_probe_figures(probe, graph, truth, bar, runs))
    if any(-math.inf < figure < FAR_OFF_DB for figure in figures.values()):
        again = [dict(_probe_figures(probe, graph, truth, bar, other.outputs)) for other in probe.jittered()]
        unsteady = {name for own in again for name, figure in own.items() if figure < FAR_OFF_DB + _STEADY_DB}
        figures = {name: figure for name, figure in figures.items() if name not in unsteady or figure == -math.inf}
    had_fault = bool(found.fault)
    for name, figure in figures.items():
        how = "has NaN or infinity where the original has none" if figure == -math.inf else f"reaches {figure:.1f} dB"
        gates = [Gate(figure + ONE_SAMPLE_DB, f"{how} on {probe.name}")] * (figure < FAR_OFF_DB)
        found.hold_to(floor, f"the output `{name}`", gates)
    found.failed_probe = probe if found.fault and not had_fault else found.failed_probe
    found.probes.append(ProbeResult(name=probe.name, sqnr_db=max(min(figures.values()), -MOST_DB) if figures else None))


def _probe_figures(
    probe: ProbeInput, graph: Graph, truth: Truth, bar: Bar, runs: Sequence[Tensors]
) -> Iterator[tuple[str, float]]:
    own = probe.truth
    figures = {
        name: probe_db(truth.kinds.get(name), _pairs(name, own, runs)) for name in _judged_outputs(graph, truth, bar)
    }
    for output, name in truth.states.items() if probe.name == LATE_STATE else ():
        if (figure := change_db(own.inputs[0][name], own.outputs[-1][output], runs[-1][output])) < _STOPPED_DB:
            figures[output] = min(figure, figures.get(output, math.inf))
    if own.detector:  # noise is full of close calls, so only their number counts, and one may fall either way
        count = own.detector.layout.count
        want, got = (sum(run[count].item() for run in side) for side in (own.outputs, runs))
        figures[count] = decibels(max(want, got, 1) ** 2, (max(abs(want - got) - bool(want), 0) / 3) ** 2)
    yield from figures.items()
