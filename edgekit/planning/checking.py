"""`edgekit.check`: where a model would run on each of a device's routes. It needs no samples, and keeps no file."""

import logging
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any, overload

from edgekit.bundle.common import BudgetTerm, BudgetUse, describe_excess
from edgekit.bundle.language import GGUF, LanguageTarget
from edgekit.bundle.placement import Placement, placement_findings
from edgekit.converters.base import Candidate, scheme_of, why_unwritable, write
from edgekit.coverage.compilers import compiler_for, is_installed, run_compiler
from edgekit.coverage.verdict import with_compiler
from edgekit.documents import JsonRecord
from edgekit.errors import MachineError, RefusedError
from edgekit.frontends.base import Source
from edgekit.frontends.opening import export_program, read_model
from edgekit.graph.imported import Imported
from edgekit.graph.passes.edges import with_image_input
from edgekit.isolation import VendorError
from edgekit.paths import UserPath
from edgekit.planning.auditing import Audit, audit
from edgekit.planning.budgets import estimate_budgets, estimate_package, estimate_size, size_of_files
from edgekit.planning.candidates import Grade, grade, group_by_route, why_below_min_share, why_not_whole
from edgekit.planning.compiling import CompilePlan
from edgekit.planning.exactness import Exactness
from edgekit.planning.last_resort import plan_to_keep
from edgekit.planning.operators import load_or_explain
from edgekit.planning.pipeline import make_draft
from edgekit.planning.recipe import dry_run_recipe
from edgekit.planning.rejections import OperatorRejection, Rejection
from edgekit.planning.request import CheckRequest, ConvertRequest, ModelOption
from edgekit.planning.small_models import note_if_too_small, pass_over_accelerators
from edgekit.planning.task_models import find_task, start_task_conversion
from edgekit.runtime.backends import installed_version
from edgekit.samples import image_input_for, spool
from edgekit.targets import Accelerator, Target, describe_target
from edgekit.tasks.checkpoint import Checkpoint
from edgekit.verification.measured_capacities import with_measured_capacities
from edgekit.vocabulary import Precision

_LANGUAGE_FLAGS = ("model", "device", "target", "precision", "context", "require")
_log = logging.getLogger(__name__)


class RouteCheck(JsonRecord):
    target: Target | LanguageTarget
    accelerator: Accelerator
    precision: Precision
    quantization: str | None = None  # llama.cpp's name for it
    part: str | None = None  # of a task that has several models
    expressible: bool = True
    problem: str | None = None  # why `convert` could not choose it
    placement: Placement | None = None
    budgets: tuple[BudgetUse, ...] = ()
    precompiled: bool = False  # the package holds the vendor compiler's output

    @property
    def title(self) -> str:
        build = f"{self.target} {self.quantization or self.precision} on {self.accelerator}"
        return f"{self.part}: {build}" if self.part else build

    def findings(self) -> list[tuple[str, str]]:
        lines = [("problem", self.problem)] if self.problem else []
        lines += placement_findings(self.placement, self.accelerator) if self.budgets and not self.quantization else []
        return lines + [(budget.name, str(budget)) for budget in self.budgets]


class Coverage(JsonRecord):
    model: str
    device: str
    routes: tuple[RouteCheck, ...]  # each route's precisions in turn, as far as the first that is whole and fits
    failure: str | None = None  # why the model does not meet the device, or what was required of it
    notes: tuple[str, ...] = ()


@overload
def check(model: UserPath, *, against: UserPath, **options: Any) -> Audit: ...
@overload
def check(model: ModelOption, *, device: UserPath, against: None = None, **options: Any) -> Coverage: ...
@overload
def check(model: ModelOption, **options: Any) -> Any: ...
def check(model: ModelOption, **options: Any) -> Coverage | Audit:
    """Say for each of a device's routes what reaches the accelerator, what does not and why, and whether it fits.

    The arguments are the flags of `edgekit check`. Accuracy is not judged: that takes `convert`.
    With `against`, `model` is any converter's file of that original, and the result is an `Audit` of its accuracy.
    Raises RefusedError for a model that no format can read, InputError for bad input, and MachineError otherwise.
    """
    request = CheckRequest(model, **options)
    if request.against is not None:
        return audit(request)
    if not isinstance(model, str | os.PathLike):
        with export_program(model, request.shape) as export:
            return check(export.file, **options | {"shape": export.shape}).model_copy(update={"model": export.name})
    if (checkpoint := Checkpoint.find(model)) and not checkpoint.writes_text and request.target != GGUF:
        return _check_task(request)
    is_language = request.names_language_model(_LANGUAGE_FLAGS)
    (profile,) = request.profiles
    if is_language:
        return _check_language_model(request)
    allowed = request.candidates_for(profile)
    source = read_model(model, request.inputs, request.outputs, request.signature)
    with spool(request.samples) as given:
        samples = source.samples(given)
        limits: dict[str, Any] = {"max_detections": request.max_detections, "capacity": request.capacity}
        inputs = source.inputs(request.shape, request.const, samples, **limits)
        request.preprocessing.check("images")
        image = image_input_for(inputs.specs, request.preprocessing, source.implied_pixels())
        inputs = with_measured_capacities(inputs, source, samples, request.preprocessing)
        try:
            imported = with_image_input(load_or_explain(source, inputs, allowed), image)
        except RefusedError as refusal:
            return _check_original(source, request, refusal)

    if not any(is_installed(describe_target(candidate.target).package) for candidate in allowed):
        installed_version(min(candidate.target for candidate in allowed))  # raises the error
    checked: dict[Candidate, RouteCheck] = {}
    exactness = Exactness([imported], allowed)
    for route in group_by_route(allowed):
        for candidate in [candidate for candidate in route if not why_unwritable(candidate)] or route:
            found = checked[candidate] = _check_candidate(imported, candidate, request, exactness)
            if not found.expressible or (not found.problem and grade(candidate, found.placement) == Grade.WHOLE):
                break
    routes = tuple(checked.values())
    notes = (*inputs.notes, *_list_notes(imported, checked, request))
    failure = _describe_failure(routes, request.require)
    return Coverage(model=source.located.label, device=profile.name, routes=routes, failure=failure, notes=notes)


vars(check)["__signature__"] = signature(CheckRequest).replace(return_annotation=Coverage | Audit)


def _check_task(request: CheckRequest) -> Coverage:
    """Each of its models by itself."""
    given = {field.name: getattr(request, field.name) for field in fields(request) if request.is_given(field.name)}
    whole = ConvertRequest(**{name: value for name, value in given.items() if name != "require"})
    task = find_task(whole)
    assert task
    with start_task_conversion(whole, *task) as conversion:
        found = {}
        for part in (part for part in conversion.model.parts if not part.exact):
            own = {field.name: part.options[field.name] for field in fields(request) if field.name in part.options}
            flags: dict[str, Any] = given | own | {"model": part.file, "samples": None}
            found[part.name] = check(flags.pop("model"), **flags)
    named = {name: name if len(found) > 1 else None for name in found}
    routes = tuple(route.model_copy(update={"part": named[name]}) for name in found for route in found[name].routes)
    failure = "; ".join(f"{name}: {each.failure}" for name, each in found.items() if each.failure) or None
    notes = [note for each in found.values() for note in each.notes]
    notes += ["each model is held to the budgets by itself here; `convert` adds them up"] * (len(found) > 1)
    device, notes = request.profiles[0].name, list(dict.fromkeys(notes))
    return Coverage(model=conversion.label, device=device, routes=routes, failure=failure, notes=tuple(notes))


def _check_language_model(request: CheckRequest) -> Coverage:
    """llama.cpp runs all of a model on the CPU, so only the budgets are in question."""
    from edgekit.language.quantizing import precision_of  # these need the extra `llm`
    from edgekit.planning.language_models import estimate_quantizations

    model, estimates, failure = estimate_quantizations(request)
    routes = tuple(
        RouteCheck(
            target=GGUF,
            accelerator="cpu",
            precision=precision_of(name),
            quantization=name,
            problem=describe_excess(budgets) or None,
            budgets=budgets,
        )
        for name, budgets in estimates.items()
    )
    device = request.profiles[0].name
    return Coverage(model=model.label, device=device, routes=routes, failure=failure, notes=tuple(model.notes()))


def _check_original(source: Source, request: CheckRequest, refusal: RefusedError) -> Coverage:
    """With no graph, only the package can be foreseen."""
    (profile,) = request.profiles
    candidate = plan_to_keep(source, request, profile, refusal)
    size = BudgetTerm(name="model", bytes=sum(file.stat().st_size for file in source.files), basis="predicted")
    budgets = (estimate_package(size, candidate, profile, False),)
    route = RouteCheck(
        target=candidate.target,
        accelerator=candidate.accelerator,
        precision=candidate.precision,
        problem=describe_excess(budgets) or None,
        budgets=budgets,
    )
    failure = _describe_failure([route], None)
    first = request.candidates_for(profile)[0].accelerator
    if request.require and first != candidate.accelerator:
        failure = failure or f"the model is not whole on {first}: only the original can run, on the CPU"
    notes = (f"`convert` keeps the original as it is, since {' '.join(refusal.message.split())}",)
    return Coverage(model=source.located.label, device=profile.name, routes=(route,), failure=failure, notes=notes)


def _check_candidate(model: Imported, candidate: Candidate, request: CheckRequest, exactness: Exactness) -> RouteCheck:
    _log.info("Checking %s", candidate)
    row = partial(RouteCheck, target=candidate.target, accelerator=candidate.accelerator, precision=candidate.precision)
    if reason := why_unwritable(candidate) or exactness.why_inexact(candidate):
        return row(problem=reason)
    plan = CompilePlan(request, candidate, request.profiles[0])
    try:
        installed_version(candidate.target)
        placement, budgets, precompiled = _dry_run(model, plan)
    except Rejection as rejection:
        return row(problem=rejection.reason, expressible=not isinstance(rejection, OperatorRejection))
    except (RefusedError, MachineError) as error:
        return row(problem=error.message)
    hint = None if precompiled else plan.hint_to_precompile(budgets[0])
    excess = "; ".join(filter(None, (describe_excess(budgets), hint)))
    problem = excess or why_below_min_share(candidate, placement, plan.profile)
    return row(problem=problem, placement=placement, budgets=budgets, precompiled=precompiled)


def _dry_run(model: Imported, plan: CompilePlan) -> tuple[Placement | None, tuple[BudgetUse, ...], bool]:
    """The last result tells whether the model would be precompiled."""
    candidate, profile, compiler = plan.candidate, plan.profile, plan.compiler
    draft = make_draft(dry_run_recipe(model, candidate), model)
    if not compiler or not draft.verdict:
        size = estimate_size(draft.graph, candidate)
        return draft.placement, estimate_budgets(draft.graph, size, candidate, profile), False
    with tempfile.TemporaryDirectory() as name:
        files = write(draft, candidate, Path(name), model.inputs.specs, model.outputs).model.files
        size = size_of_files(Path(name), files).model_copy(update={"basis": "predicted"})
        precompiles = plan.precompiles(size)
        try:
            answer = run_compiler(compiler, Path(name, files[0]), candidate, precompiles)
        except VendorError as error:
            raise Rejection(f"{compiler.title} failed on it: {error}") from error
    if output := len(answer.precompiled or b"") if precompiles else 0:
        size = size.model_copy(update={"bytes": output + (0 if plan.replaces_model else size.bytes or 0)})
    placement = replace(draft, verdict=with_compiler(draft.verdict, answer, compiler)).placement
    budgets = estimate_budgets(draft.graph, size, candidate, profile, answer.arena_bytes, bool(output))
    return placement, budgets, bool(output)


def _describe_failure(routes: Sequence[RouteCheck], require: str | None) -> str | None:
    if all(route.problem for route in routes):
        return "no route can take the model"
    if not require:
        return None
    first = [route for route in routes if route.accelerator == routes[0].accelerator]
    usable = [route.placement for route in first if not route.problem]
    no_delegate = routes[0].accelerator == "cpu"  # a runtime that has none runs all of a model alike
    if any(placement.whole if placement else no_delegate for placement in usable):
        return None
    known = (placement for placement in usable if placement)
    best = max(known, key=lambda placement: (placement.mac_share, placement.node_share), default=None)
    reason = why_not_whole(best) if best else "its placement is unknown" if usable else first[0].problem
    return f"the model is not whole on {routes[0].accelerator}: {reason}"


def _list_notes(model: Imported, checked: Mapping[Candidate, RouteCheck], request: CheckRequest) -> list[str]:
    (profile,) = request.profiles
    first = next((candidate for candidate, route in checked.items() if not route.problem), next(iter(checked)))
    if reason := pass_over_accelerators(model.graph, list(checked), profile, request).get(first):
        notes: list[str | None] = [f"`convert` tries the CPU first, since {reason}"]
    else:
        plan, route = CompilePlan(request, first, profile), checked[first]
        notes = [note_if_too_small(model.graph, first, profile, request, route.precompiled)]
        notes += [plan.describe_choice(package, route.precompiled) for package in route.budgets[:1]]
    schemes = (scheme_of(candidate) for candidate in checked if not why_unwritable(candidate))
    if any(scheme and scheme.integer_ops for scheme in schemes):
        kept = "`convert` keeps some in floats if accuracy needs it"
        notes.append(f"quantized routes are shown with every layer quantized; {kept}")
    for candidate in checked:
        if (compiler := compiler_for(candidate)) and (reason := CompilePlan(request, candidate, profile).why_not_asked):
            notes.append(f"{compiler.title} was not asked, since {reason}")
    return list(dict.fromkeys(filter(None, notes)))
