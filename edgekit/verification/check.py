"""Runs a written model and compares each output with the original's."""

import math
import platform
from dataclasses import dataclass
from pathlib import Path

from edgekit.bundle.manifest import Accuracy, ModelFiles, OutputAccuracy
from edgekit.graph.ir import Graph
from edgekit.graph.pieces import pieces_of
from edgekit.reference.accuracy import Bar, judge, top1_agreement
from edgekit.runners.local import run_model
from edgekit.runners.runtimes import runtime_name
from edgekit.verification.truth import Truth, stacked


@dataclass(frozen=True)
class Check:
    accuracy: Accuracy
    fault: str  # empty when every output holds, and the user's metric
    diverges: bool  # an output misses the bar, so some node may be to blame


def check(model: ModelFiles, folder: Path, graph: Graph, truth: Truth, bar: Bar) -> Check:
    """Raises VendorError if the model does not load or run."""
    runs = run_model(model, folder, truth.inputs)
    verdicts = {
        name: judge(stacked(truth.outputs, name), stacked(runs, name), bar, pieces_of(value))
        for name, value in graph.outputs.items()
    }
    metric, dropped = truth.metric.judge(runs) if truth.metric else (None, "")
    waived = bar.min_sqnr_db == -math.inf
    accuracy = Accuracy(
        machine=f"{platform.system()} {platform.machine()}",
        runtime=runtime_name(model.target),
        reference=truth.engine,
        inputs="generated" if truth.generated else "samples",
        count=len(runs),
        held_to="metric" if waived else "rounding" if bar.min_sqnr_db is None else "floor",
        min_sqnr_db=None if waived else bar.min_sqnr_db,
        outputs=tuple(
            OutputAccuracy(
                name=name,
                sqnr_db=verdict.sqnr_db,
                agreement=verdict.agreement,
                top1_agreement=top1_agreement(stacked(truth.outputs, name), stacked(runs, name)),
            )
            for name, verdict in verdicts.items()
        ),
        metric=metric,
    )
    faults = [f"the output `{name}` {verdict.fault}" for name, verdict in verdicts.items() if verdict.fault]
    return Check(accuracy, faults[0] if faults else dropped, diverges=bool(faults))
