"""Runs a build on the held-out samples, the calibration samples and the probes, and says how close it came."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from edgekit.bundle.accuracy import Accuracy, ProbeResult
from edgekit.bundle.signature import ModelFiles
from edgekit.graph.analyses.cost import work
from edgekit.metrics.accuracy import Tolerance
from edgekit.runners.local import MeasuringRunner
from edgekit.runtime.backends import runtime_name, this_machine
from edgekit.runtime.measures import MOST_DB
from edgekit.tensors import Tensors
from edgekit.verification.evaluators import SampleRuns
from edgekit.verification.gates import FAR_OFF_DB, ONE_SAMPLE_DB, USUAL_FLOOR_DB, Comparison, Gate, fp32_floor
from edgekit.verification.probes import GUESSED_RANGES
from edgekit.verification.reference_data import ProbeInput, ReferenceData

_QUICK_WORK = 2e9  # less than this takes no longer to run than a second process takes to start
_STEADY_DB = 10.0  # above a probe's gate: where the original itself must stay when that probe is jittered
_PICKS = ("ArgMax", "ArgMin", "TopK")


@dataclass(kw_only=True)
class Check(Comparison):
    accuracy: Accuracy  # the figures, as the manifest holds them
    footprint: int | None  # the bytes that the model took on this machine's CPU


def check(model: ModelFiles, folder: Path, reference: ReferenceData, tolerance: Tolerance) -> Check:
    """Of a written model, in its runtime. Raises VendorError if it does not load or run."""
    found = evaluate(run := MeasuringRunner(model, folder), reference, tolerance)
    accuracy = describe_accuracy(found, model.target, reference, tolerance)
    return Check(**vars(found), accuracy=accuracy, footprint=run.footprint)


def describe_accuracy(found: Comparison, target: str, reference: ReferenceData, tolerance: Tolerance) -> Accuracy:
    waived = tolerance.min_sqnr_db == -math.inf
    return Accuracy(
        machine=this_machine(),
        runtime=runtime_name(target),
        reference=reference.engine,
        inputs="generated" if reference.generated else "samples",
        count=len(reference.inputs),
        calibration_count=len(reference.rechecked.inputs) if reference.rechecked else None,
        sequences=len(reference.starts) or None,
        held_to="metric" if waived else "rounding" if tolerance.min_sqnr_db is None else "floor",
        min_sqnr_db=None if waived else tolerance.min_sqnr_db,
        outputs=tuple(found.outputs),
        probes=tuple(found.probes) or None,
        metric=found.metric,
    )


def evaluate(
    run: Callable[[Iterable[Tensors]], list[Tensors]], reference: ReferenceData, tolerance: Tolerance
) -> Comparison:
    """A heavy model is run on the calibration samples and the probes only once it has passed the held-out samples."""
    rest = [*filter(None, [reference.rechecked]), *(probe.reference for probe in reference.probes)]
    feeds = chain.from_iterable(part.feeds() for part in rest)
    if sum(map(work, reference.model.graph.nodes)) * sum(len(part.inputs) for part in rest) < _QUICK_WORK:
        return compare(run(chain(reference.feeds(), feeds)), reference, tolerance)
    found = compare(runs := run(reference.feeds()), reference, tolerance)
    return found if found.fault else compare([*runs, *run(feeds)], reference, tolerance)


def compare(runs: Sequence[Tensors], reference: ReferenceData, tolerance: Tolerance) -> Comparison:
    """`runs` are of the held-out samples, and may go on with the calibration samples and then the probes."""
    held_out, rest = runs[: len(reference.inputs)], iter(runs[len(reference.inputs) :])
    found = Comparison(is_complete=len(runs) > len(held_out) or not (reference.rechecked or reference.probes))
    rechecked = list(islice(rest, len(reference.rechecked.inputs) if reference.rechecked else 0))
    for evaluator in reference.evaluators:
        evaluator.compare(found, reference, SampleRuns(held_out, rechecked), tolerance)
    for probe in reference.probes if found.is_complete and found.highest_floor_db > -math.inf else ():
        _compare_probe(found, reference, probe, list(islice(rest, len(probe.reference.inputs))), tolerance)
    return found


def _compare_probe(
    found: Comparison, reference: ReferenceData, probe: ProbeInput, runs: Sequence[Tensors], tolerance: Tolerance
) -> None:
    """A probe need only not be far off. Where rounding moves the original itself, it need only be finite."""

    def measure(outputs: Sequence[Tensors]) -> dict[str, float]:
        lowest: dict[str, float] = {}
        for evaluator in reference.evaluators:
            for name, figure in evaluator.measure_probe(reference, probe, outputs, tolerance):
                lowest[name] = min(figure, lowest.get(name, math.inf))
        return lowest

    if any(run[limit.port].item() for run in runs for limit in reference.model.padding.limits):
        found.probes.append(ProbeResult(name=probe.name, sqnr_db=None))  # the caller would get an error, not this
        return
    floor = fp32_floor(tolerance) if tolerance.min_sqnr_db is None else min(tolerance.min_sqnr_db, USUAL_FLOOR_DB)
    if tolerance.min_sqnr_db == -math.inf:  # a metric decides, so the samples' own figure stands in
        floor = min(found.worst_sqnr_db or math.inf, USUAL_FLOOR_DB) - ONE_SAMPLE_DB
    figures, is_guess_at_fp32 = measure(runs), tolerance.min_sqnr_db is None and probe.name in GUESSED_RANGES
    if is_guess_at_fp32 and any(node.op in _PICKS for node in reference.model.graph.nodes):
        figures = {name: figure for name, figure in figures.items() if figure == -math.inf}  # saturated scores tie
    elif any(-math.inf < figure < FAR_OFF_DB for figure in figures.values()):
        again = [measure(other.outputs) for other in probe.jittered()]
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
