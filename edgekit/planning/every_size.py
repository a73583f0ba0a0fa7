"""Takes a build that holds at the largest size to all the others, and checks the result at each."""

import logging
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from edgekit.bundle.manifest import describe_excess
from edgekit.converters.base import Built, Lowered, Options, UnlikeSizesError, lower
from edgekit.converters.sizes import write_apart, write_together
from edgekit.coverage.placement import repair
from edgekit.errors import RefusedError
from edgekit.graph.importer import Imported
from edgekit.graph.ir import Graph
from edgekit.isolation import VendorError
from edgekit.planning.budgets import before_running, budgets, size_of_files, with_footprint
from edgekit.planning.candidates import arithmetic
from edgekit.planning.trials import EverySize, Loser, Trials, Winner, with_states
from edgekit.tensors import shapes_text
from edgekit.verification.check import Check

Recipe = Callable[[Imported], Graph]  # the graph of another size, quantized or marked as the largest was

_log = logging.getLogger(__name__)


def at_every_size(trials: Trials, result: Winner | Loser, recipe: Recipe, within_budgets: bool) -> Winner | Loser:
    if isinstance(result, Loser) or not (variants := trials.variants) or len(variants.each) == 1:
        return result
    options = result.options
    _log.info("Writing %s at %d sizes", options, len(variants.each))
    try:
        sizes = [
            result.built if variant is variants.lead else _lowered(recipe(variant.model), result)
            for variant in variants.each
        ]
    except RefusedError as error:
        return Loser(options, error.message)
    shared = _tried(trials, result, sizes, write_together, within_budgets)
    if isinstance(shared, Winner) or shared.budgets or variants.ranges:
        return shared
    apart = _tried(trials, result, sizes, write_apart, within_budgets)
    note = f"each size has a file of its own, with a copy of the weights, since in one file {shared.reason}"
    return replace(apart, notes=(*apart.notes, note)) if isinstance(apart, Winner) else apart


def _lowered(graph: Graph, winner: Winner) -> Lowered:
    lowered = lower(graph, winner.options)
    return Lowered(repair(lowered.graph, winner.options).graph, lowered.perms) if winner.repairs else lowered


def _tried(
    trials: Trials, winner: Winner, sizes: Sequence[Lowered], write: Callable[..., list[Built]], within_budgets: bool
) -> Winner | Loser:
    assert trials.variants
    options, each, folder = winner.options, trials.variants.each, Path(tempfile.mkdtemp(dir=trials.work))
    result: Winner | Loser
    try:
        signatures = [(model.inputs.specs, model.outputs) for model, _ in each]
        written = [with_states(built, trials.model) for built in write(sizes, signatures, options, folder)]
        written = [trials.variants.exactness.with_valid_ranges(built, options) for built in written]
        result = _held(trials, winner, written, folder, within_budgets)
    except (UnlikeSizesError, VendorError) as error:
        step = "; a step, as in `32..640:32`, may make the sizes alike" * bool(trials.variants.ranges)
        result = Loser(options, f"{error}{step}".replace(f"{folder}/", ""))
    if isinstance(result, Loser):
        shutil.rmtree(folder)
    return result


def _held(trials: Trials, winner: Winner, written: list[Built], folder: Path, within_budgets: bool) -> Winner | Loser:
    assert trials.variants
    options = winner.options
    files = dict.fromkeys(name for built in written for name in built.model.files)
    weighed = budgets(winner.built.graph, size_of_files(folder, files), options, trials.profile)
    if within_budgets and (excess := describe_excess(trials.binding(before_running(weighed, options), options))):
        return Loser(options, excess, budgets=weighed)
    checks = []
    for built, variant in zip(written, trials.variants.each, strict=True):
        size = shapes_text(built.model.shapes)
        _log.info("Checking %s at %s", options, size)
        checks.append(
            checked := _checked(trials.of_one(variant), built, folder, options, variant is trials.variants.lead)
        )
        if checked.fault:
            return Loser(
                options, f"at {size}, {checked.fault}", accuracy=checked.accuracy, comparison=checked.comparison
            )
    weighed = with_footprint(weighed, options, [checked.footprint for checked in checks])
    if within_budgets and (excess := describe_excess(trials.binding(weighed, options))):
        return Loser(options, excess, budgets=weighed)
    return replace(winner, every_size=EverySize(folder, tuple(written), tuple(checks), weighed))


def _checked(trials: Trials, built: Built, folder: Path, options: Options, is_lead: bool) -> Check:
    checked = trials.check(built.model, folder, options, locate=False)
    if checked.fault or is_lead or arithmetic(options) == checked.accuracy.arithmetic:
        return checked  # the largest is imitated with all that its accelerator is asked
    accuracy, fault = trials.in_fp16(built, folder, options, checked.accuracy)
    found = trials.imitation(built, folder, options) or checked.comparison
    return Check(accuracy, found, fault and f"imitated in fp16 arithmetic, {fault}", checked.footprint)


def as_shipped(trials: Trials, winner: Winner) -> Winner:
    """Until now its folder has held the largest size alone, for the vendors' tools to judge."""
    if not (sizes := winner.every_size) or not trials.variants:
        return winner
    return replace(winner, folder=sizes.folder, built=sizes.builds[trials.variants.lead_index], budgets=sizes.budgets)
