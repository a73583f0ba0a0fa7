"""Runs a build on the held-out samples, the calibration samples and the probes, and says how close it came."""

import math
import platform
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from edgekit.bundle.accuracy import Accuracy
from edgekit.bundle.signature import ModelFiles
from edgekit.graph.analysis import work
from edgekit.graph.ir import Graph
from edgekit.reference.accuracy import Bar
from edgekit.runners.local import MeasuringRunner
from edgekit.runners.runtimes import runtime_name
from edgekit.tensors import Tensors
from edgekit.verification.comparison import Comparison, compare
from edgekit.verification.truth import Truth

_QUICK_WORK = 2e9  # less than this takes no longer to run than a second process takes to start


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
