"""`edgekit.check`: where a model would run on each of a device's routes. It needs no samples, and keeps no file."""

import logging
import os
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Literal, cast

from edgekit.bundle.language import GGUF, LanguageTarget, Quantization
from edgekit.bundle.manifest import Budget, describe_excess
from edgekit.bundle.placement import Placement, placement_findings
from edgekit.bundle.record import Record
from edgekit.converters.base import Candidate, InexpressibleError, scheme_of, why_unwritable, write
from edgekit.coverage.compilers import compiler_for, is_installed, run_compiler, why_unavailable
from edgekit.coverage.verdict import with_compiler
from edgekit.device_profiles import Profile, load_profile
from edgekit.errors import InputError, MachineError, RefusedError
from edgekit.graph.image_input import with_image_input
from edgekit.graph.importer import Imported
from edgekit.isolation import VendorError
from edgekit.language.entry import wants_language
from edgekit.planning.advice import why_too_small
from edgekit.planning.budgets import budgets, predicted_size, size_of_files
from edgekit.planning.candidates import by_route, candidates
from edgekit.planning.exactness import Exactness
from edgekit.planning.operators import load_or_explain
from edgekit.planning.ranking import Grade, grade, why_not_whole, why_short_of_demand
from edgekit.planning.sketch import sketch
from edgekit.runners.runtimes import installed_version
from edgekit.samples import Numbers, Preparation, SamplesOption, plan_image_input, spool
from edgekit.source.cutting import NamesOption
from edgekit.source.model import Source
from edgekit.source.pixels import implied_pixels
from edgekit.source.signature import ConstOption, ShapeOption
from edgekit.targets import Accelerator, Target, describe_target
from edgekit.vocabulary import Auto, Channels, Io, Pixels, Precision

_log = logging.getLogger(__name__)


class RouteCheck(Record):
    target: Target | LanguageTarget
    accelerator: Accelerator
    precision: Precision
    quantization: str | None = None  # llama.cpp's name for it
    expressible: bool = True
    problem: str | None = None  # why `convert` could not choose it
    placement: Placement | None = None
    budgets: tuple[Budget, ...] = ()

    @property
    def title(self) -> str:
        return f"{self.target} {self.quantization or self.precision} on {self.accelerator}"

    def findings(self) -> list[tuple[str, str]]:
        lines = [("problem", self.problem)] if self.problem else []
        lines += placement_findings(self.placement, self.accelerator) if self.budgets and not self.quantization else []
        return lines + [(budget.name, str(budget)) for budget in self.budgets]


class Coverage(Record):
    model: str
    device: str
    routes: tuple[RouteCheck, ...]  # each route's precisions in turn, as far as the first that is whole and fits
    failure: str | None = None  # why the model does not meet the device, or what was required of it
    notes: tuple[str, ...] = ()


def check(
    model: str | os.PathLike[str],
    *,
    device: str | os.PathLike[str],
    target: Target | LanguageTarget | Auto = "auto",
    precision: Precision | Quantization | Auto = "auto",
    context: int | None = None,
    io: Io = "original",
    shape: ShapeOption = (),
    const: ConstOption = (),
    max_detections: int | None = None,
    samples: SamplesOption | None = None,
    inputs: NamesOption = (),
    outputs: NamesOption = (),
    image_input: str | None = None,
    channels: Channels | None = None,
    pixels: Pixels | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    rules_only: bool = False,
    require: Literal["full"] | None = None,
) -> Coverage:
    """Say for each of a device's routes what reaches the accelerator, what does not and why, and whether it fits.

    The arguments are the flags of `edgekit check`. Accuracy is not judged: that takes `convert`.
    Raises RefusedError for a model that no format can read, InputError for bad input, and MachineError otherwise.
    """
    is_language = wants_language(check, locals(), ("model", "device", "target", "precision", "context", "require"))
    if require not in (None, "full"):
        raise InputError(f"`{require}` is not a value of `--require`", "the only one is `full`")
    if not isinstance(device, str | os.PathLike):  # the settings may list several
        raise InputError("`check` takes one device", "name it with `--device`")
    profile = load_profile(device)
    if is_language:
        return _check_language(model, profile, precision, context)
    allowed = candidates(profile, cast(Target, target), cast(Precision, precision), io)
    source = Source.read(model, inputs, outputs)
    with spool(samples) as given:
        settled = source.inputs(shape, const, source.samples(given), max_detections=max_detections)
    preparation = Preparation(channels=channels, pixels=pixels, mean=mean, std=std, image_input=image_input)
    preparation.check("images")
    image = plan_image_input(settled.specs, preparation, implied_pixels(source.proto.graph))
    normalised = with_image_input(load_or_explain(source, settled, allowed), image)

    _need_a_runtime({candidate.target for candidate in allowed})
    checked: dict[Candidate, RouteCheck] = {}
    exactness = Exactness([normalised], allowed)
    for members in by_route(allowed):
        for candidate in [candidate for candidate in members if not why_unwritable(candidate)] or members:
            found = checked[candidate] = _check_route(normalised, candidate, profile, rules_only, exactness)
            if not found.expressible or (not found.problem and grade(candidate, found.placement) == Grade.WHOLE):
                break
    routes = tuple(checked.values())
    notes = (*settled.notes, *_notes(normalised, list(checked), profile, rules_only))
    failure = _failure(routes, require)
    return Coverage(model=source.located.label, device=profile.name, routes=routes, failure=failure, notes=notes)


def _check_language(address: str | os.PathLike[str], profile: Profile, precision: str, context: int | None) -> Coverage:
    """llama.cpp runs all of a model on the CPU, so only the budgets are in question."""
    from edgekit.language.choice import check_request
    from edgekit.language.models import open_model
    from edgekit.language.quantizing import precision_of
    from edgekit.language.survey import weigh

    check_request([profile], precision)
    model = open_model(address)
    weighed, failure = weigh(model, profile, precision, context)
    routes = tuple(
        RouteCheck(
            target=GGUF,
            accelerator="cpu",
            precision=precision_of(name),
            quantization=name,
            problem=describe_excess(found) or None,
            budgets=found,
        )
        for name, found in weighed.items()
    )
    return Coverage(model=model.label, device=profile.name, routes=routes, failure=failure, notes=tuple(model.notes()))


def _need_a_runtime(targets: Collection[Target]) -> None:
    if not any(is_installed(describe_target(target).package) for target in targets):
        installed_version(min(targets))


def _check_route(
    model: Imported, candidate: Candidate, profile: Profile, rules_only: bool, exactness: Exactness
) -> RouteCheck:
    _log.info("Checking %s", candidate)
    named = RouteCheck(target=candidate.target, accelerator=candidate.accelerator, precision=candidate.precision)
    try:
        if reason := why_unwritable(candidate) or exactness.why_inexact(candidate):
            raise RefusedError(reason)
        installed_version(candidate.target)
        placement, weighed = _placed_and_weighed(model, candidate, profile, rules_only)
    except (RefusedError, MachineError) as error:
        expressible = not isinstance(error, InexpressibleError)
        return named.model_copy(update={"problem": error.message, "expressible": expressible})
    problem = describe_excess(weighed) or why_short_of_demand(candidate, placement, profile)
    return named.model_copy(update={"problem": problem, "placement": placement, "budgets": weighed})


def _placed_and_weighed(
    model: Imported, candidate: Candidate, profile: Profile, rules_only: bool
) -> tuple[Placement | None, tuple[Budget, ...]]:
    drawn = sketch(model.graph, candidate, model.prequantized)
    graph, compiler = drawn.lowered.graph, compiler_for(candidate)
    if rules_only or not compiler or not drawn.verdict or why_unavailable(compiler, candidate):
        return drawn.placement, budgets(graph, predicted_size(graph, candidate), candidate, profile)
    with tempfile.TemporaryDirectory() as name:
        files = write(drawn.lowered, candidate, Path(name), model.inputs.specs, model.outputs).model.files
        try:
            answer = run_compiler(compiler, Path(name, files[0]), candidate)
        except VendorError as error:
            raise RefusedError(f"{compiler.title} failed on it: {error}") from error
        size = size_of_files(Path(name), files).model_copy(update={"basis": "predicted"})
    placement = drawn._replace(verdict=with_compiler(drawn.verdict, answer, compiler)).placement
    return placement, budgets(graph, size, candidate, profile, answer.arena_bytes)


def _failure(routes: Sequence[RouteCheck], require: str | None) -> str | None:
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


def _notes(model: Imported, checked: Sequence[Candidate], profile: Profile, rules_only: bool) -> list[str]:
    notes = [why_too_small(model.graph, checked[0], profile)]
    if any(
        (scheme := not why_unwritable(candidate) and scheme_of(candidate)) and scheme.computed for candidate in checked
    ):
        notes.append("quantized routes are shown with no layer lifted; `convert` lifts some if accuracy needs it")
    for candidate in () if rules_only else checked:
        compiler = compiler_for(candidate)
        if compiler and (reason := why_unavailable(compiler, candidate)):
            notes.append(f"{compiler.title} was not asked, since {reason}")
    return list(dict.fromkeys(filter(None, notes)))
