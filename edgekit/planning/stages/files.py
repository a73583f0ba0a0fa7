"""The stages that write a build's files, and hold their size and memory to the profile's budgets."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from edgekit.bundle.common import BudgetUse
from edgekit.bundle.signature import State
from edgekit.converters.base import Candidate, WrittenModel, format_of, write, write_apart, write_together
from edgekit.converters.metadata import describe_edges
from edgekit.graph.imported import Imported
from edgekit.isolation import VendorError
from edgekit.planning.budgets import before_running, estimate_budgets, size_of_files, with_footprint
from edgekit.planning.build import Build, BuildContext, Draft
from edgekit.planning.preparing import InputSize
from edgekit.planning.recipe import why_mostly_float
from edgekit.planning.rejections import Rejection, VendorRejection, reject_if_over

_log = logging.getLogger(__name__)


def emit(
    context: BuildContext,
    drafts: Mapping[InputSize, Draft],
    folder: Path,
    first_stage: Build | None = None,
    shares_weights: bool = True,
) -> Build:
    largest = context.largest if context.largest in drafts else next(iter(drafts))
    recipe = drafts[largest].recipe
    candidate = recipe.candidate
    signatures = [(size.model.inputs.specs, size.model.outputs) for size in drafts]
    _log.info("Writing %s%s", candidate, f" at {len(drafts)} sizes" * (len(drafts) > 1))
    try:
        if len(drafts) == 1:
            written = [write(drafts[largest], candidate, folder, *signatures[0])]
        else:
            write_sizes = write_together if shares_weights else write_apart
            written = write_sizes(list(drafts.values()), signatures, candidate, folder)
    except VendorError as error:
        raise VendorRejection(f"the {candidate.target} converter failed: {error}") from None
    models = {
        size: context.model.exactness.with_valid_ranges(_with_result_kinds(own, size.model), candidate)
        for size, own in zip(drafts, written, strict=True)
    }
    _add_metadata(context, models, candidate, folder)
    build = Build(largest, drafts[largest], folder, models, (), notes=recipe.notes, first_stage=first_stage)
    size = size_of_files(folder, build.files)
    precompiles = context.compile_plan(candidate).precompiles(size)  # if so, the compiler's stage adds its output
    budgets = estimate_budgets(build.draft.graph, size, candidate, context.profile, precompiled=precompiles)
    return replace(build, budgets=build.with_the_rest(context, budgets))


def _add_metadata(
    context: BuildContext, models: Mapping[InputSize, WrittenModel], candidate: Candidate, folder: Path
) -> None:
    """Before the files are measured and run. A microcontroller has nothing that reads it, and little room."""
    if not (add := format_of(candidate.target).add_metadata) or candidate.platform.os == "bare-metal":
        return
    firsts = {written.model.files[0]: size for size, written in reversed([*models.items()])}
    for name, size in firsts.items():  # it describes a file's first size
        if metadata := describe_edges(models[size].model, size.reference.preprocessing, context.meaning):
            add(folder / name, models[size].model, metadata)


def _with_result_kinds(written: WrittenModel, model: Imported) -> WrittenModel:
    """With its states, detections and padding. A state goes round as the runtime gives it, so both ends must agree."""
    sides = written.model.inputs, written.model.outputs
    inputs, outputs = ({port.name: port.runtime for port in side} for side in sides)
    for output, name in model.inputs.states.items():
        taken, given = inputs[name], outputs[output]
        is_plain = not any(end.perm or end.scale for end in (taken, given))
        if not is_plain or (taken.spec.nbytes, taken.dtype) != (given.spec.nbytes, given.dtype):
            fact = f"the runtime would give `{output}` in another form than it takes `{name}`"
            raise Rejection(f"{fact}; drop `--io native`")
    states = tuple(State(output=output, input=name) for output, name in model.inputs.states.items())
    kinds = {"states": states or None, "detections": model.detections, "padding": model.varying and model.padding}
    return replace(written, model=written.model.model_copy(update=kinds))


def check_integer_share(context: BuildContext, build: Build) -> Build:
    if reason := why_mostly_float(build.draft.recipe.describe_quantization(build.draft.graph)):
        raise Rejection(reason)
    return build


def check_size(context: BuildContext, build: Build) -> Build:
    """And as much of the memory as is certain before the model has run."""
    binding = _binding(context, build.candidate, before_running(build.budgets, build.candidate))
    reject_if_over(build.budgets, binding, context.compile_plan(build.candidate).hint_to_precompile(build.budgets[0]))
    return build


def check_memory(context: BuildContext, build: Build) -> Build:
    budgets = with_footprint(build.budgets, build.candidate, [check.footprint for check in build.checks.values()])
    reject_if_over(budgets, _binding(context, build.candidate, budgets))
    return replace(build, budgets=budgets)


def _binding(context: BuildContext, candidate: Candidate, budgets: tuple[BudgetUse, ...]) -> tuple[BudgetUse, ...]:
    """Not those for which a later stage has a better figure: a device's memory, or a compiler's file and arena."""
    if not context.enforces_budgets:
        return ()
    if context.request.on and candidate.accelerator == "cpu":
        return tuple(budget for budget in budgets if budget.name != "memory")
    return () if context.compile_plan(candidate).replaces_model else budgets
