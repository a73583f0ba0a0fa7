"""Takes a build that holds at the largest size to all the others, and checks the result at each."""

import logging
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from edgekit.bundle.manifest import describe_excess
from edgekit.converters.base import (
    Candidate,
    LoweredGraph,
    UnlikeSizesError,
    WrittenModel,
    arithmetic,
    lower,
    write_apart,
    write_together,
)
from edgekit.coverage.repair import repair
from edgekit.errors import RefusedError
from edgekit.graph.importer import Imported
from edgekit.graph.ir import Graph
from edgekit.isolation import VendorError
from edgekit.planning.budgets import before_running, budgets, size_of_files, with_footprint
from edgekit.planning.trials import EverySize, Loser, Trials, Winner, with_states
from edgekit.tensors import shapes_text
from edgekit.verification.check import Check

Recipe = Callable[[Imported], Graph]  # the graph of another size, quantized or marked as the largest was

_log = logging.getLogger(__name__)


def at_every_size(trials: Trials, result: Winner | Loser, recipe: Recipe, within_budgets: bool) -> Winner | Loser:
    if isinstance(result, Loser) or not (variants := trials.variants) or len(variants.each) == 1:
        return result
    candidate = result.candidate
    _log.info("Writing %s at %d sizes", candidate, len(variants.each))
    try:
        sizes = [
            result.built if variant is variants.lead else _lowered(recipe(variant.model), result)
            for variant in variants.each
        ]
    except RefusedError as error:
        return Loser(candidate, error.message)
    shared = _tried(trials, result, sizes, write_together, within_budgets)
    if isinstance(shared, Winner) or shared.budgets or variants.ranges:
        return shared
    apart = _tried(trials, result, sizes, write_apart, within_budgets)
    note = f"each size has a file of its own, with a copy of the weights, since in one file {shared.reason}"
    return replace(apart, notes=(*apart.notes, note)) if isinstance(apart, Winner) else apart


def _lowered(graph: Graph, winner: Winner) -> LoweredGraph:
    lowered = lower(graph, winner.candidate)
    return LoweredGraph(repair(lowered.graph, winner.candidate).graph, lowered.perms) if winner.repairs else lowered


def _tried(
    trials: Trials,
    winner: Winner,
    sizes: Sequence[LoweredGraph],
    write: Callable[..., list[WrittenModel]],
    within_budgets: bool,
) -> Winner | Loser:
    assert trials.variants
    candidate, each, folder = winner.candidate, trials.variants.each, Path(tempfile.mkdtemp(dir=trials.work))
    result: Winner | Loser
    try:
        signatures = [(model.inputs.specs, model.outputs) for model, _ in each]
        written = [with_states(built, trials.model) for built in write(sizes, signatures, candidate, folder)]
        written = [trials.variants.exactness.with_valid_ranges(built, candidate) for built in written]
        result = _held(trials, winner, written, folder, within_budgets)
    except (UnlikeSizesError, VendorError) as error:
        step = "; a step, as in `32..640:32`, may make the sizes alike" * bool(trials.variants.ranges)
        result = Loser(candidate, f"{error}{step}".replace(f"{folder}/", ""))
    if isinstance(result, Loser):
        shutil.rmtree(folder)
    return result


def _held(
    trials: Trials, winner: Winner, written: list[WrittenModel], folder: Path, within_budgets: bool
) -> Winner | Loser:
    assert trials.variants
    candidate = winner.candidate
    files = dict.fromkeys(name for built in written for name in built.model.files)
    weighed = budgets(winner.built.graph, size_of_files(folder, files), candidate, trials.profile)
    if within_budgets and (excess := describe_excess(trials.binding(before_running(weighed, candidate), candidate))):
        return Loser(candidate, excess, budgets=weighed)
    checks = []
    for built, variant in zip(written, trials.variants.each, strict=True):
        size = shapes_text(built.model.shapes)
        _log.info("Checking %s at %s", candidate, size)
        checks.append(
            checked := _checked(trials.of_one(variant), built, folder, candidate, variant is trials.variants.lead)
        )
        if checked.fault:
            return Loser(
                candidate, f"at {size}, {checked.fault}", accuracy=checked.accuracy, comparison=checked.comparison
            )
    weighed = with_footprint(weighed, candidate, [checked.footprint for checked in checks])
    if within_budgets and (excess := describe_excess(trials.binding(weighed, candidate))):
        return Loser(candidate, excess, budgets=weighed)
    return replace(winner, every_size=EverySize(folder, tuple(written), tuple(checks), weighed))


def _checked(trials: Trials, built: WrittenModel, folder: Path, candidate: Candidate, is_lead: bool) -> Check:
    checked = trials.check(built.model, folder, candidate, locate=False)
    if checked.fault or is_lead or arithmetic(candidate) == checked.accuracy.arithmetic:
        return checked  # the largest is imitated with all that its accelerator is asked
    accuracy, fault = trials.in_fp16(built, folder, candidate, checked.accuracy)
    found = trials.imitation(built, folder, candidate) or checked.comparison
    return Check(accuracy, found, fault and f"imitated in fp16 arithmetic, {fault}", checked.footprint)


def as_shipped(trials: Trials, winner: Winner) -> Winner:
    """Until now its folder has held the largest size alone, for the vendors' tools to judge."""
    if not (sizes := winner.every_size) or not trials.variants:
        return winner
    return replace(winner, folder=sizes.folder, built=sizes.builds[trials.variants.lead_index], budgets=sizes.budgets)
