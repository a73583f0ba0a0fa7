"""Runs a build on the held-out samples, the calibration samples and the probes, and says how close it came."""

import math
import platform
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from edgekit.bundle.accuracy import Accuracy
from edgekit.bundle.signature import ModelFiles
from edgekit.graph.analyses.cost import work
from edgekit.graph.ir import Graph
from edgekit.reference.accuracy import Tolerance
from edgekit.runners.local import MeasuringRunner
from edgekit.runners.runtimes import runtime_name
from edgekit.tensors import Tensors
from edgekit.verification.comparison import Comparison, compare
from edgekit.verification.reference_data import ReferenceData

_QUICK_WORK = 2e9  # less than this takes no longer to run than a second process takes to start


@dataclass(frozen=True)
class Check:
    accuracy: Accuracy
    comparison: Comparison
    fault: str
    footprint: int | None = None  # the bytes that the model took on this machine's CPU


def check(model: ModelFiles, folder: Path, graph: Graph, reference: ReferenceData, tolerance: Tolerance) -> Check:
    """Raises VendorError if the model does not load or run."""
    found = evaluate(run := MeasuringRunner(model, folder), graph, reference, tolerance)
    waived = tolerance.min_sqnr_db == -math.inf
    accuracy = Accuracy(
        machine=f"{platform.system()} {platform.machine()}",
        runtime=runtime_name(model.target),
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
    return Check(accuracy, found, found.fault, run.footprint)


def evaluate(
    run: Callable[[Iterable[Tensors]], list[Tensors]], graph: Graph, reference: ReferenceData, tolerance: Tolerance
) -> Comparison:
    """A heavy model is run on the rest of the evidence only once it has passed the held-out samples."""
    rest = [*filter(None, [reference.rechecked]), *(probe.reference for probe in reference.probes)]
    feeds = chain.from_iterable(part.feeds() for part in rest)
    if sum(map(work, graph.nodes)) * sum(len(part.inputs) for part in rest) < _QUICK_WORK:
        return compare(run(chain(reference.feeds(), feeds)), graph, reference, tolerance)
    first = compare(runs := run(reference.feeds()), graph, reference, tolerance)
    return first if first.fault else compare([*runs, *run(feeds)], graph, reference, tolerance)
