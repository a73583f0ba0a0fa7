"""Puts a build to its vendor's compiler, whose verdict then stands in place of the rules'."""

import logging
from dataclasses import replace

from edgekit.bundle.manifest import describe_excess
from edgekit.converters.base import LoweredGraph
from edgekit.coverage.compilers import compiler_for, run_compiler, why_unavailable
from edgekit.coverage.repair import repair
from edgekit.coverage.verdict import learning_from, with_compiler
from edgekit.isolation import VendorError
from edgekit.planning.budgets import budgets, size_of_files
from edgekit.planning.trials import Loser, Trials, Winner
from edgekit.targets.description import VendorCompiler

PRECOMPILED = "precompiled"
_log = logging.getLogger(__name__)


def compiled(trials: Trials, winner: Winner, within_budgets: bool) -> Winner | Loser:
    candidate = winner.candidate
    compiler = compiler_for(candidate)
    if not compiler or not trials.vendors.compilers:
        return winner
    if reason := why_unavailable(compiler, candidate):
        note = f"{compiler.title} did not judge the placement, since {reason}"
        return replace(winner, notes=(*winner.notes, note))
    first = _asked(trials, winner, compiler, within_budgets)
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
    second = _asked(trials, second, compiler, within_budgets) if isinstance(second, Winner) else second
    return (
        second
        if isinstance(second, Winner) and second.verdict and second.verdict.cost() < first.verdict.cost()
        else first
    )


def _asked(trials: Trials, winner: Winner, compiler: VendorCompiler, within_budgets: bool) -> Winner | Loser:
    candidate, file = winner.candidate, winner.folder / winner.built.model.files[0]
    _log.info("Asking %s where it runs %s", compiler.title, candidate)
    try:
        answer = run_compiler(compiler, file, candidate, trials.vendors.precompile or compiler.output_required)
    except VendorError as error:
        if candidate.accelerator == "cpu":  # the check has just run this very file, so the prediction may stand
            return winner
        return Loser(candidate, f"{compiler.title} failed on it: {error}")
    assert winner.verdict
    winner = replace(winner, verdict=with_compiler(winner.verdict, answer, compiler))
    if answer.precompiled and compiler.output_file:
        winner = replace(winner, precompiled=f"{PRECOMPILED}/{compiler.output_file}")
        file = winner.folder / PRECOMPILED / compiler.output_file
        file.parent.mkdir()
        file.write_bytes(answer.precompiled)
    # Vela's file replaces the model. Qualcomm's does not: the model remains the fallback.
    files = () if winner.precompiled and compiler.output_required else winner.built.model.files
    size = size_of_files(winner.folder, (*files, *filter(None, [winner.precompiled])))
    weighed = budgets(winner.built.graph, size, candidate, trials.profile, answer.arena_bytes)
    if answer.arena_bytes is None:  # the check may have measured the memory
        weighed = weighed[0], winner.budgets[1]
    if within_budgets and (excess := describe_excess(weighed)):
        return Loser(candidate, excess, budgets=weighed)
    return replace(winner, budgets=weighed)
