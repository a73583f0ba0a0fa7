"""`edgekit.convert`: the stages, in order."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, cast, overload

from edgekit.bundle import Bundle, LanguageBundle
from edgekit.bundle.folder import MANIFEST
from edgekit.bundle.language import LanguageTarget, Quantization
from edgekit.bundle.manifest import Manifest
from edgekit.bundle.writing import check_destination, publish_bundles
from edgekit.converters.base import Candidate
from edgekit.device_profiles import Profile, load_profile
from edgekit.errors import InputError
from edgekit.isolation import preloaded
from edgekit.language.entry import wants_language
from edgekit.paths import Paths, user_path
from edgekit.planning.assembly import About, assemble
from edgekit.planning.candidates import candidates, with_floats_first
from edgekit.planning.choice import choose
from edgekit.planning.contest import Contest
from edgekit.planning.fallback import with_fallback
from edgekit.planning.objectives import check_objective
from edgekit.planning.opening import open_model_source
from edgekit.planning.preparing import Evidence, prepare
from edgekit.planning.search import Plans, Search
from edgekit.planning.trials import Trials, Vendors
from edgekit.publishing import recover, workspace
from edgekit.samples import (
    ClassNamesOption,
    LabelsOption,
    Numbers,
    Preparation,
    SamplesOption,
    fit_class_names,
    read_class_names,
    spool,
)
from edgekit.source.cutting import NamesOption
from edgekit.source.reading import digest
from edgekit.source.signature import ConstOption, ShapeOption
from edgekit.source.states import StateOption
from edgekit.source.value_ranges import InputRangeOption
from edgekit.targets import Target
from edgekit.verification.golden import GoldenMaker
from edgekit.verification.metric import Goal, MetricOption, plan_goal
from edgekit.vocabulary import Auto, Channels, GoldenInput, Io, Objective, Pixels, Precision

if TYPE_CHECKING:
    import torch

    from edgekit.planning.measured import Gauge

Model: TypeAlias = "str | os.PathLike[str] | torch.nn.Module"
AnyBundle: TypeAlias = Bundle | LanguageBundle

# What edgekit itself runs in ONNX Runtime, many times in a conversion. A vendor's tool always gets a fresh interpreter.
_OWN_CHILDREN = (
    "onnxruntime",
    *(f"edgekit.{name}" for name in ("reference.original", "verification.emulation", "verification.layers")),
    *(f"edgekit.quantization.{name}" for name in ("calibration", "half")),
)


@overload
def convert(model: Model, example_inputs: Any = None, *, device: str | os.PathLike[str], **flags: Any) -> Bundle: ...
@overload
def convert(
    model: Model, example_inputs: Any = None, *, device: list[Any] | tuple[Any, ...], **flags: Any
) -> list[AnyBundle]: ...
def convert(  # type: ignore[misc]  # the overloads only say what comes back
    model: Model,
    example_inputs: Any = None,
    *,
    device: Paths,
    output: str | os.PathLike[str] | None = None,
    target: Target | LanguageTarget | Auto = "auto",
    precision: Precision | Quantization | Auto = "auto",
    context: int | None = None,
    io: Io = "original",
    shape: ShapeOption = (),
    const: ConstOption = (),
    state: StateOption = (),
    input_range: InputRangeOption = (),
    max_detections: int | None = None,
    samples: SamplesOption | None = None,
    inputs: NamesOption = (),
    outputs: NamesOption = (),
    image_input: str | None = None,
    class_names: ClassNamesOption | None = None,
    resize: str | None = None,
    channels: Channels | None = None,
    pixels: Pixels | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    sample_rate: int | None = None,
    min_sqnr: float | None = None,
    labels: LabelsOption | None = None,
    metric: MetricOption | None = None,
    max_drop: float | str | None = None,
    golden: GoldenInput = "synthetic",
    rules_only: bool = False,
    precompile: bool = False,
    simulate: int | None = None,
    on: str | None = None,
    optimize: Objective | None = None,
    threads: int = 1,
    duration: float | str | None = None,
    meter: str = "auto",
    harness: str = "auto",
    libraries: Paths = (),
) -> AnyBundle | Sequence[AnyBundle]:
    """Convert an ONNX model or a language model for a device, check it in the real runtime, and write a bundle.

    `model` may also be a PyTorch module, with `example_inputs`: a tensor, a tuple, or a dict by keyword.
    The other arguments are the flags of `edgekit convert`. `shape`, `const` and `input_range` also take mappings by
    input name, `state` one by output name, `samples` any iterable, `labels` a sequence or a mapping by file name, and
    `metric` a function. A list of devices gives a list of bundles, all of them or none.
    Raises RefusedError when no build meets the device, InputError for bad input, and MachineError otherwise.
    """
    is_language = wants_language(convert, locals())
    profiles = _profiles(device)
    if is_language:
        made = _convert_language(os.fspath(cast(str, model)), profiles, output, precision, context, samples)
        return made[0] if isinstance(device, str | os.PathLike) else made
    allowed = [candidates(profile, cast(Target, target), cast(Precision, precision), io) for profile in profiles]
    goal = plan_goal(metric, labels is not None, max_drop)
    floors = [_floor(min_sqnr, profile, goal) for profile in profiles]
    vendors = _vendors(rules_only, precompile, simulate)
    check_objective(optimize, on)
    if on and len(profiles) > 1:
        raise InputError("`--on` measures for one `--device`", "convert for each device by itself")
    preparation = Preparation(resize, channels, pixels, mean, std, sample_rate, image_input)
    classes = read_class_names(class_names)

    goldens = GoldenMaker.parse(golden, samples is not None)
    measuring = partial(_gauge, on, profiles[0], optimize, goldens, threads=threads, duration=duration, meter=meter)
    with (
        preloaded(_OWN_CHILDREN),
        open_model_source(model, example_inputs, inputs, outputs) as (source, export),
        spool(samples) as given,
        measuring(source.located.label, harness, libraries) as gauge,
        ExitStack() as workspaces,
    ):
        found = source.samples(given)
        if goal and not found:
            raise InputError("`--labels` and `--metric` need samples to measure on", "add `--samples`")
        preparation.check(found.kind if found else None)
        destinations = _destinations(output, source.located.stem, profiles)
        for destination in destinations:
            check_destination(destination, [*source.files, *(file.path for file in (found.files if found else ()))])
        signatures = source.signatures(shape, const, found, state, max_detections, input_range)
        if precompile and len(signatures.each) > 1:
            raise InputError("`--precompile` is for one size", "convert a bundle for each size, or drop it")
        variants = prepare(source, signatures, Evidence(found, preparation, labels, goal), [*chain(*allowed)])
        classes = fit_class_names(classes, variants.lead.model.outputs)
        about = About(source.located.label, digest(source.files), export, classes, goldens)
        del source  # the graph has its own copy of the weights

        plans: Plans = {}  # devices often share a calibration
        built = []
        for profile, own, floor, destination in zip(profiles, allowed, floors, destinations, strict=True):
            work = workspaces.enter_context(workspace(destination))
            trials = Trials(*variants.lead, profile, floor, work, vendors, bool(gauge), variants)
            built.append(_bundle(Contest(Search(trials, plans), gauge), own, about, optimize))
        publish_bundles(zip((folder for folder, _ in built), destinations, strict=True))  # now that all have succeeded
    bundles = [Bundle(destination, manifest) for (_, manifest), destination in zip(built, destinations, strict=True)]
    return bundles[0] if isinstance(device, str | os.PathLike) else bundles


def _convert_language(
    address: str,
    profiles: list[Profile],
    output: str | os.PathLike[str] | None,
    precision: str,
    context: int | None,
    samples: SamplesOption | None,
) -> list[LanguageBundle]:
    from edgekit.language.choice import check_request
    from edgekit.language.conversion import convert_language_model
    from edgekit.language.models import open_model
    from edgekit.language.text import read_samples

    check_request(profiles, precision)
    text, model = read_samples(samples), open_model(address)
    devices = list(zip(profiles, _destinations(output, model.stem, profiles), strict=True))
    return convert_language_model(model, devices, precision, context, text)


def _bundle(
    contest: Contest, allowed: list[Candidate], about: About, objective: Objective | None
) -> tuple[Path, Manifest]:
    trials = contest.search.trials
    allowed = with_floats_first(allowed) if trials.reference.generated else allowed
    allowed = [replace(candidate, resizable=trials.has_several_sizes) for candidate in allowed]
    winner, losers = choose(contest, allowed, about.label, objective)
    return winner.folder, assemble(*with_fallback(contest.search, winner), losers, trials, about)


def _profiles(device: Paths) -> list[Profile]:
    profiles = [load_profile(name) for name in ([device] if isinstance(device, str | os.PathLike) else device)]
    if not profiles:
        raise InputError("no device was named", "add `--device NAME`; `edgekit devices` lists the names")
    if twice := [name for name, count in Counter(profile.name.lower() for profile in profiles).items() if count > 1]:
        raise InputError(f"two devices are named `{twice[0]}`, and would share a folder", "drop or rename one")
    return profiles


def _destinations(output: str | os.PathLike[str] | None, stem: str, profiles: list[Profile]) -> list[Path]:
    if len(profiles) == 1:
        return [Path("out", f"{stem}-{profiles[0].name}") if output is None else user_path(output)]
    folder = Path("out", stem) if output is None else user_path(output)
    recover(folder)
    if (folder / MANIFEST).exists():
        raise InputError(f"`{folder}` is a bundle, and each device needs a subfolder", "name another folder with `-o`")
    return [folder / profile.name for profile in profiles]


def _gauge(on: str | None, *arguments: Any, **flags: Any) -> "AbstractContextManager[Gauge | None]":
    if not on:
        return nullcontext()
    from edgekit.planning.measured import gauge_at  # most conversions do without its imports

    return gauge_at(on, *arguments, **flags)


def _vendors(rules_only: bool, precompile: bool, simulate: int | None) -> Vendors:
    if simulate is not None and simulate < 0:
        raise InputError(f"`--simulate` cannot be {simulate}", "give a number of samples, or 0 for none")
    if rules_only and (precompile or simulate):
        raise InputError("`--precompile` and `--simulate` need the tools that `--rules-only` shuts out", "drop one")
    return Vendors(not rules_only, precompile, simulate)


def _floor(min_sqnr: float | None, profile: Profile, goal: Goal | None) -> float:
    if min_sqnr is None:  # the profile's floor only stands in for the user's own measure
        return -math.inf if goal else profile.accuracy.min_sqnr_db
    if not math.isfinite(min_sqnr):
        raise InputError(f"`--min-sqnr` cannot be {min_sqnr}", "give a number of decibels, such as 30")
    return min_sqnr
