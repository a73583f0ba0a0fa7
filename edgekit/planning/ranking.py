"""Selects a graph model's build: the profile's first candidate that holds, among those that are placed best."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from edgekit.bundle.measurement import ms_text
from edgekit.bundle.placement import Placement
from edgekit.converters.base import Candidate, scheme_of, why_unwritable
from edgekit.device_profiles.accelerator_rules import rules_for
from edgekit.errors import MachineError
from edgekit.planning.budgets import size_of_files
from edgekit.planning.build import Build, BuildContext
from edgekit.planning.candidates import (
    Grade,
    cpu_alternatives,
    grade,
    order_by_grade,
    why_doubtful,
    why_not_whole,
    why_short_of_demand,
)
from edgekit.planning.pipeline import check_on_accelerator, make_draft, place
from edgekit.planning.recipe import dry_run_recipe
from edgekit.planning.rejections import MachineRejection, Rejection, SplitRejection, UnwritableRejection
from edgekit.planning.selection import Cost, Selection, select
from edgekit.planning.stages.accuracy import count_simulated_samples
from edgekit.planning.strategies import require_quantizable, search_precision
from edgekit.runtime.backends import installed_version
from edgekit.targets import describe_accelerator, describe_delegate, describe_target, find_targets
from edgekit.vocabulary import Objective

if TYPE_CHECKING:
    from edgekit.planning.stages.device import DeviceBench

FALLBACK_FOLDER = "fallback"


def select_build(
    context: BuildContext, candidates: Sequence[Candidate], bench: "DeviceBench | None"
) -> Selection[Candidate, Build]:
    """With `--optimize`, every candidate is built, however it is placed, and the figure decides."""
    entries = {candidate: _Entry(context, candidate, candidates, bench) for candidate in candidates}
    objective = context.request.optimize
    turns = ((candidate, Grade.POOR) for candidate in entries) if objective else order_by_grade(candidates)
    attempts = ((candidate, partial(entries[candidate].attempt, worst)) for candidate, worst in turns)
    return select(attempts, partial(_cost, objective) if objective else None)


def build_candidate(context: BuildContext, candidate: Candidate) -> Build:
    """One that passes the screening, however it is placed."""
    return check_on_accelerator(context, place(context, search_precision(context, candidate))).with_every_size()


@dataclass
class _Entry:
    """One candidate's progress. It stops where its placement is found wanting, and goes on when that will do."""

    context: BuildContext
    candidate: Candidate
    rivals: Sequence[Candidate]
    bench: "DeviceBench | None"
    is_screened: bool = False
    placement: Placement | None = None  # as far as it is known
    build: Build | None = None
    rejection: Rejection | None = None

    def attempt(self, worst: Grade) -> Build:
        if self.rejection:
            raise self.rejection
        try:
            return self._advance(worst)
        except SplitRejection:
            raise
        except Rejection as rejection:
            self.rejection, self.build = rejection, None
            raise

    def _advance(self, worst: Grade) -> Build:
        context, candidate = self.context, self.candidate
        if not self.is_screened:
            screen(context, candidate)
            _screen_doubtful(context, candidate, self.rivals)
            self.placement, self.is_screened = _dry_run(context, candidate), True
        self._require_grade(worst)
        self.build = self.build or place(context, search_precision(context, candidate))
        self.placement = self.build.draft.placement
        self._require_grade(worst)
        build = check_on_accelerator(context, self.build).with_every_size()
        return self.bench.measure(context, build) if self.bench else build

    def _require_grade(self, worst: Grade) -> None:
        if self.placement and grade(self.candidate, self.placement) > worst:
            raise SplitRejection(why_not_whole(self.placement))


def screen(context: BuildContext, candidate: Candidate) -> None:
    """Rejects what can be ruled out before any work is done."""
    model = context.model
    if reason := why_unwritable(candidate):
        raise UnwritableRejection(reason)
    if model.ranges and (candidate.accelerator != "cpu" or not describe_target(candidate.target).open_axes):
        *others, last = find_targets(lambda target: target.open_axes)
        takers = f"{', '.join(others)} or {last}"
        raise Rejection(f"a range of sizes needs {takers} on the CPU; repeat `--shape` to list sizes instead")
    if len(model.sizes) > 1 and describe_delegate(candidate.target, candidate.accelerator).one_size_only:
        raise Rejection(f"{candidate.accelerator} compiles one size from this format; convert a bundle for each")
    if reason := model.exactness.why_inexact(candidate):
        raise Rejection(reason)
    try:
        installed_version(candidate.target)
    except MachineError as error:
        raise MachineRejection(error.message, error) from None
    if (scheme := scheme_of(candidate)) and not model.largest.model.prequantized:
        require_quantizable(context, candidate, scheme)


def _screen_doubtful(context: BuildContext, candidate: Candidate, rivals: Sequence[Candidate]) -> None:
    """A precision that is known to go wrong needs a simulator's word, unless the user has allowed no other."""
    doubt = why_doubtful(candidate)
    is_chosen = all(other.precision == candidate.precision for other in rivals)
    if doubt and not is_chosen and not count_simulated_samples(context, candidate):
        raise Rejection(
            f"{doubt}; {describe_accelerator(candidate.accelerator).how_to_simulate} can clear it, "
            f"and `--precision {candidate.precision}` takes it unchecked"
        )


def _dry_run(context: BuildContext, candidate: Candidate) -> Placement | None:
    """Calibration takes long, so a candidate that needs it first shows where it would be placed."""
    placement, model = None, context.largest.model
    if candidate.accelerator != "cpu" and rules_for(candidate.target, candidate.accelerator):
        if not (scheme := scheme_of(candidate)) or not scheme.integer_ops:
            return None
        placement = make_draft(dry_run_recipe(model, candidate), model).placement
    if reason := why_short_of_demand(candidate, placement, context.profile):
        raise Rejection(reason)
    return placement


def _cost(objective: Objective, build: Build) -> Cost:
    if objective == "size":
        package = build.budgets[0]
        return Cost(package.used_bytes, package.used_text)
    measured = build.measured
    assert measured and measured.latency_ms
    if objective == "energy":
        return Cost(measured.energy_mj or 0, f"{measured.energy_mj:.4g} mJ")
    slowed = " in the Python harness" * (measured.harness == "python")  # which adds microseconds
    return Cost(measured.latency_ms.p50, ms_text(measured.latency_ms.p50) + slowed)


def add_fallback(context: BuildContext, build: Build) -> tuple[Build, Build | None]:
    """The build, and a second one for when the accelerator is missing, if the CPU routes do not take its own file.

    The second is for the same runtime, so that the app ships only one, and it counts towards the package.
    """
    on_cpu, precision = cpu_alternatives(build.candidate, context.profile), build.candidate.precision
    if not on_cpu or any(other.precision == precision for other in on_cpu):
        return build, None
    context = replace(context, calibrates=False)  # it seldom runs, so it is not worth the minutes
    for other in on_cpu:
        with suppress(Rejection):
            screen(context, other)
            fallback = search_precision(context, other).with_every_size()
            term = size_of_files(fallback.folder, fallback.files).model_copy(update={"name": FALLBACK_FOLDER})
            package, memory = build.budgets
            if not (package := package.with_terms((*package.terms, term))).excess:
                return replace(build, budgets=(package, memory)), fallback
    note = f"no second build fits, so the fallback is the same file, though the CPU may be slow at {precision}"
    return build.with_notes(note), None
