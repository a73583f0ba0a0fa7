"""Runs a written model and compares each output with the original's."""

import math
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgekit.bundle.accuracy import Accuracy, MetricResult, OutputAccuracy
from edgekit.bundle.signature import ModelFiles
from edgekit.graph.ir import Graph
from edgekit.graph.pieces import pieces_of
from edgekit.reference.accuracy import Bar, judge, top1_agreement
from edgekit.reference.detections import least_share
from edgekit.reference.streaming import with_drift
from edgekit.runners.local import run_model
from edgekit.runners.runtimes import runtime_name
from edgekit.tensors import Tensors
from edgekit.verification.truth import Truth, stacked


@dataclass(frozen=True)
class Comparison:
    outputs: tuple[OutputAccuracy, ...]
    metric: MetricResult | None
    fault: str  # empty when every output holds, and the user's metric
    diverges: bool  # an output misses the bar, so some node may be to blame

    @property
    def worst_sqnr_db(self) -> float | None:
        return min((output.sqnr_db for output in self.outputs if output.sqnr_db is not None), default=None)


@dataclass(frozen=True)
class Check:
    accuracy: Accuracy
    fault: str
    diverges: bool


def compare(runs: Sequence[Tensors], graph: Graph, truth: Truth, bar: Bar) -> Comparison:
    outputs, faults = [], []
    as_sets = truth.detector.layout.outputs if truth.detector else ()
    # Below fp32 a state's own error matters only as it shows in the other outputs.
    hidden = truth.states if bar.min_sqnr_db is not None and len(truth.states) < len(graph.outputs) else ()
    for name, value in graph.outputs.items():
        if name in as_sets or name in hidden:
            continue
        expected, got = stacked(truth.outputs, name), stacked(runs, name)
        verdict, top1 = judge(expected, got, bar, pieces_of(value)), top1_agreement(expected, got)
        if truth.starts and bar.min_sqnr_db is not None:
            verdict = with_drift(verdict, expected, got, truth.starts, bar.min_sqnr_db)
        outputs.append(
            OutputAccuracy(name=name, sqnr_db=verdict.sqnr_db, agreement=verdict.agreement, top1_agreement=top1)
        )
        faults += [f"the output `{name}` {verdict.fault}"] if verdict.fault else []
    diverges = bool(faults)
    if truth.detector and truth.detector.most_found:
        matches = truth.detector.matches(truth.outputs, runs, exact=bar.min_sqnr_db is None and not bar.half_precision)
        outputs += [
            OutputAccuracy(name=name, detections=round(matches.share, 4)) for name in truth.detector.layout.axes
        ]
        faults += [f"it {matches}"] * (matches.share < least_share(bar.min_sqnr_db))
    metric, dropped = truth.metric.judge(runs) if truth.metric else (None, "")
    return Comparison(tuple(outputs), metric, faults[0] if faults else dropped, diverges)


def check(model: ModelFiles, folder: Path, graph: Graph, truth: Truth, bar: Bar) -> Check:
    """Raises VendorError if the model does not load or run."""
    runs = run_model(model, folder, truth.feeds())
    found = compare(runs, graph, truth, bar)
    waived = bar.min_sqnr_db == -math.inf
    accuracy = Accuracy(
        machine=f"{platform.system()} {platform.machine()}",
        runtime=runtime_name(model.target),
        reference=truth.engine,
        inputs="generated" if truth.generated else "samples",
        count=len(truth.inputs),
        sequences=len(truth.starts) or None,
        held_to="metric" if waived else "rounding" if bar.min_sqnr_db is None else "floor",
        min_sqnr_db=None if waived else bar.min_sqnr_db,
        outputs=found.outputs,
        metric=found.metric,
    )
    return Check(accuracy, found.fault, found.diverges)
