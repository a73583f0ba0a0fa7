"""Holds a build to the floor in the arithmetic of its accelerator, which this machine's CPU does not share."""

import logging
from dataclasses import replace
from itertools import chain

from edgekit.bundle.placement import Repair
from edgekit.converters.base import Candidate, LoweredGraph, arithmetic, format_of, scheme_of
from edgekit.graph.support import refusals
from edgekit.isolation import VendorError
from edgekit.planning.trials import Loser, Trials, Winner
from edgekit.quantization.rescale import culprit, floats_in, rescaled
from edgekit.targets import describe_target
from edgekit.verification.emulation import measure, outside_fp16
from edgekit.verification.simulation import count_affordable_samples, simulate, simulator_for

_MOST_MEASURED = 16
_log = logging.getLogger(__name__)


def in_its_own_arithmetic(trials: Trials, winner: Winner, within_budgets: bool) -> Winner | Loser:
    """The build if it holds, or one whose tensors are rescaled so that it does, or else the tensor at fault."""
    if winner.candidate.accelerator == "cpu" or describe_target(winner.candidate.target).half_arithmetic:
        return winner
    winner, fault = _judged(trials, winner)
    if not fault:
        return winner
    blamed, second = _rescaled(trials, winner, within_budgets)
    if second and not (judged := _judged(trials, second))[1]:
        return judged[0]
    tried = ", and rescaling does not cure that" * bool(second)
    imitated = trials.imitation(winner.built, winner.folder, winner.candidate) if winner.imitated else None
    reason = f"{fault}: {blamed}{tried}" if blamed else fault
    return Loser(winner.candidate, reason, accuracy=winner.accuracy, comparison=imitated)


def simulated_samples(trials: Trials, candidate: Candidate) -> int:
    if not trials.vendors.compilers or not (simulator := simulator_for(candidate)):
        return 0
    return (
        count_affordable_samples(simulator, trials.model.graph)
        if trials.vendors.simulate is None
        else trials.vendors.simulate
    )


def _judged(trials: Trials, winner: Winner) -> tuple[Winner, str]:
    candidate, fault = winner.candidate, ""
    if arithmetic(candidate) == "fp16":
        winner, fault = trials.imitate(winner)
    if fault or not (simulator := simulator_for(candidate) if trials.vendors.compilers else None):
        return winner, fault and f"imitated in fp16 arithmetic, {fault}"
    graph, asked = trials.model.graph, trials.vendors.simulate
    if not (count := simulated_samples(trials, candidate)):
        skipped = f"{simulator.title} would take many minutes on this model; `--simulate 1` runs it even so"
        return replace(winner, notes=winner.notes + (skipped,) * (asked is None and simulator.affordable_work > 0)), ""
    if simulator.whole_models_only and (placement := winner.placement) and not placement.whole:
        return replace(winner, notes=(*winner.notes, f"{simulator.title} is run here only on whole models")), ""
    _log.info("Running %s in %s", candidate, simulator.title)
    try:
        model, tolerance = winner.built.model, trials.tolerance(candidate)
        simulated, fault = simulate(
            simulator, model, winner.folder, candidate, graph, trials.reference, tolerance, count
        )
    except VendorError as error:
        return winner, f"{simulator.title} could not run it: {error}"
    winner = replace(winner, accuracy=winner.accuracy.model_copy(update={"simulated": simulated}))
    return winner, fault and f"in {simulator.title}, {fault}"


def _rescaled(trials: Trials, winner: Winner, within_budgets: bool) -> tuple[str | None, Winner | None]:
    candidate, graph, reference = winner.candidate, winner.built.graph, trials.reference
    if arithmetic(candidate) != "fp16" or not floats_in(graph):
        return None, None
    _log.info("Looking for the tensor that leaves fp16's range")
    try:
        samples = reference.calibration.spread(_MOST_MEASURED) if reference.calibration else reference.inputs
        seen = measure(winner.built, chain(samples, reference.probed_inputs()))
    except VendorError:
        return None, None
    exact = outside_fp16(graph, scheme_of(candidate))
    blamed = culprit(graph, seen, exact)
    graph, starts = rescaled(graph, seen, exact)
    writer = format_of(candidate.target)
    if not starts or refusals(graph := writer.relegalise(graph), writer.support):
        return blamed, None
    names = tuple(dict.fromkeys(node.origin.name for node in starts))
    repairs = (*winner.repairs, Repair(rewrite="rescaled to stay within fp16's range", nodes=names))
    result = trials.rewritten(winner, LoweredGraph(graph, winner.built.perms), repairs, within_budgets)
    return blamed, result if isinstance(result, Winner) else None
