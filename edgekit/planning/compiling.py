"""Puts a build to its vendor's compiler, whose verdict then stands in place of the rules'."""

import logging
from dataclasses import replace

from edgekit.bundle.manifest import describe_excess
from edgekit.converters.base import LoweredGraph
from edgekit.coverage.compilers import learning_from, with_compiler
from edgekit.coverage.oracles import ORACLES, Oracle
from edgekit.coverage.placement import repair
from edgekit.isolation import VendorError
from edgekit.planning.budgets import budgets, size_of_files
from edgekit.planning.trials import Loser, Trials, Winner

PRECOMPILED = "precompiled"
_log = logging.getLogger(__name__)


def compiled(trials: Trials, winner: Winner, within_budgets: bool) -> Winner | Loser:
    candidate = winner.candidate
    oracle = ORACLES.get((candidate.target, candidate.accelerator))
    if not oracle or not trials.vendors.compilers:
        return winner
    if reason := oracle.why_unavailable(candidate):
        note = f"{oracle.title} did not judge the placement, since {reason}"
        return replace(winner, notes=(*winner.notes, note))
    first = _asked(trials, winner, oracle, within_budgets)
    if isinstance(first, Loser) or candidate.accelerator == "cpu":
        return first
    assert first.verdict and winner.verdict
    if first.verdict.cost() <= winner.verdict.cost():
        return first
    # It refuses something that the rules did not foresee, and a rewrite may get round that too.
    mended = repair(first.built.graph, candidate, learning_from(first.verdict))
    if not mended.repairs:
        return first
    lowered = LoweredGraph(mended.graph, first.built.perms)
    second = trials.rewritten(winner, lowered, winner.repairs + mended.repairs, within_budgets)
    second = _asked(trials, second, oracle, within_budgets) if isinstance(second, Winner) else second
    return (
        second
        if isinstance(second, Winner) and second.verdict and second.verdict.cost() < first.verdict.cost()
        else first
    )


def _asked(trials: Trials, winner: Winner, oracle: Oracle, within_budgets: bool) -> Winner | Loser:
    candidate, file = winner.candidate, winner.folder / winner.built.model.files[0]
    _log.info("Asking %s where it runs %s", oracle.title, candidate)
    try:
        answer = oracle.compile(file, candidate, trials.vendors.precompile or oracle.always_precompiles)
    except VendorError as error:
        if candidate.accelerator == "cpu":  # the check has just run this very file, so the prediction may stand
            return winner
        return Loser(candidate, f"{oracle.title} failed on it: {error}")
    assert winner.verdict
    winner = replace(winner, verdict=with_compiler(winner.verdict, answer, oracle))
    if answer.precompiled and oracle.precompiled:
        winner = replace(winner, precompiled=f"{PRECOMPILED}/{oracle.precompiled}")
        file = winner.folder / PRECOMPILED / oracle.precompiled
        file.parent.mkdir()
        file.write_bytes(answer.precompiled)
    # Vela's file replaces the model. Qualcomm's does not: the model remains the fallback.
    files = () if winner.precompiled and oracle.always_precompiles else winner.built.model.files
    size = size_of_files(winner.folder, (*files, *filter(None, [winner.precompiled])))
    weighed = budgets(winner.built.graph, size, candidate, trials.profile, answer.arena_bytes)
    if answer.arena_bytes is None:  # the check may have measured the memory
        weighed = weighed[0], winner.budgets[1]
    if within_budgets and (excess := describe_excess(weighed)):
        return Loser(candidate, excess, budgets=weighed)
    return replace(winner, budgets=weighed)
