"""Wraps a ready file as a bundle of tensors: a copy of it, its signature, and a golden sample from this CPU."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from edgekit import __version__
from edgekit.bundle import Bundle
from edgekit.bundle.common import BudgetTerm, BudgetUse, ReadyOrigin, SourceModel
from edgekit.bundle.manifest import BundleRoute, TensorManifest
from edgekit.converters.base import Candidate
from edgekit.converters.route import describe_route
from edgekit.device_profiles import Profile, load_profile
from edgekit.device_profiles.runtime_sizes import library_sizes
from edgekit.errors import InputError, choices_hint
from edgekit.isolation import VendorError
from edgekit.paths import UserPath
from edgekit.ready import ReadyOptions
from edgekit.ready.cache import FORMAT_WITHOUT_ACCURACY, cached_bundle, write_manifest
from edgekit.ready.files import FileCopy, ReadyFile
from edgekit.ready.golden import make_golden
from edgekit.ready.signature import Trial, stated_preprocessing, try_file
from edgekit.runtime.backends import installed_version, runtime_name, this_machine
from edgekit.runtime.compiled_cache import digest_files
from edgekit.samples import SampleFiles, spool
from edgekit.targets import Accelerator, describe_delegate, describe_target

_LABELS = "labels.txt"
_log = logging.getLogger(__name__)


def wrap_file(model: UserPath, options: ReadyOptions) -> Bundle:
    """In the user's cache."""
    file, profile = _read(model, options)
    routes = _list_routes(file, profile, options)
    with spool(options.samples) as samples:
        sampled = samples and digest_files(each.path for each in samples.files)
        facts = (file.sha256, file.label, file.target, runtime_name(file.target), file.info.entry)
        settings = (options.shape, sampled, profile.model_dump_json(), routes)

        def fill(folder: Path) -> None:
            _write_bundle(file.copy_to(folder), options, samples, profile, routes)

        return cached_bundle((facts, settings), fill).as_tensors()


@contextmanager
def wrap_for_one_run(model: UserPath, options: ReadyOptions, on_device: bool) -> Iterator[Bundle]:
    """With no golden sample, in a folder that lasts as long as the context. `options.samples` is the run's input."""
    file, profile = _read(model, options)
    routes = _list_routes(file, profile, options)
    with tempfile.TemporaryDirectory(prefix="edgekit-ready-") as folder, spool(options.samples) as samples:
        copy = file.copy_to(Path(folder))
        trial = try_file(copy, options.shape, samples)
        for note in trial.notes:
            _log.warning("%s", note)
        yield Bundle(copy.folder, _describe(copy, trial, profile, routes, copy.why_not_from_c() if on_device else None))


def _read(model: UserPath, options: ReadyOptions) -> tuple[ReadyFile, Profile]:
    profile = load_profile(options.device or "host")
    return ReadyFile.read(model, options.signature, options.accelerator), profile


def _list_routes(file: ReadyFile, profile: Profile, options: ReadyOptions) -> list[BundleRoute]:
    """One for each processor that the runtime reaches. The first is the one to take."""
    runtime, precision = describe_target(file.target), file.info.precision
    reached = [name for name, delegate in runtime.delegates.items() if delegate.in_harness]
    if options.accelerator not in (None, *reached):
        message = f"{runtime.title} reaches no accelerator `{options.accelerator}` with a ready file"
        raise InputError(message, choices_hint(str(options.accelerator), reached))
    first = (
        _first_on_device(file, profile, options.accelerator) if options.device else options.accelerator or reached[0]
    )
    routes = []
    for name in dict.fromkeys((first, *reached)):
        route = describe_route(Candidate(file.target, precision, cast(Accelerator, name), platform=profile.platform))
        own = {**(route.options or {}), **(file.info.cpu_options if name == "cpu" else {})}
        routes.append(route.model_copy(update={"options": own or None}))
    return routes


def _first_on_device(file: ReadyFile, profile: Profile, asked: str | None) -> str:
    """An accelerator gets a file only in a precision that the profile lists for it, unless the user names it."""
    is_onnx = file.files[0].suffix.lower() == ".onnx"
    for route in profile.routes if profile.platform.os != "bare-metal" else ():
        delegate = describe_delegate(route.target, route.accelerator)
        takes_it = route.target == file.target and delegate.in_harness and (is_onnx or not delegate.compiles_onnx)
        is_listed = route.accelerator == "cpu" or file.info.precision in route.precisions
        if takes_it and (route.accelerator == asked if asked else is_listed):
            return route.accelerator
    wanted = f"{file.target} {file.info.precision}" + f" on {asked}" * bool(asked)
    raise InputError(
        f"`{profile.name}` has no route for a ready file in {wanted}", "name another `--device`, or drop it"
    )


def _describe(
    copy: FileCopy, trial: Trial, profile: Profile, routes: list[BundleRoute], python_only: str | None
) -> TensorManifest:
    """Nothing in it is measured anew each time, so equal files give equal manifests."""
    file, runtime = copy.file, describe_target(copy.file.target)
    size = BudgetTerm(name="model", bytes=file.size, basis="measured")
    libraries = library_sizes(profile, file.target, routes[0].accelerator).items()
    package = [size, *(BudgetTerm(name=name, bytes=count, basis=basis) for name, (count, basis) in libraries)]
    memory = [size.model_copy(update={"name": "weights"}), BudgetTerm(name="the rest", basis="unknown")]
    reference = f"{runtime_name(file.target)} on the CPU of {this_machine()}"
    return TensorManifest(
        **dict(copy.describe(trial.inputs, trial.outputs)),
        format_version=FORMAT_WITHOUT_ACCURACY,
        ready=ReadyOrigin(reference=reference, keeps_state=file.info.keeps_state, python_only=python_only),
        precision=file.info.precision,
        io="native",
        preprocessing=stated_preprocessing(file, trial.inputs),
        labels=_write_labels(copy),
        route=routes[0],
        other_routes=tuple(routes[1:]),
        oldest_runtime=file.info.oldest_runtime or runtime_name(file.target),
        budgets=(
            BudgetUse.of("package", profile.budget.package_mb, package),
            BudgetUse.of("memory", profile.budget.memory_mb, memory),
        ),
        lost=(),
        notes=trial.notes,
        source=SourceModel(name=file.label, sha256=file.sha256),
        profile=profile.model_dump(mode="json", exclude_none=True),
        tools={"edgekit": __version__, runtime.package: installed_version(file.target)},
    )


def _write_labels(copy: FileCopy) -> str | None:
    if names := next((tensor.labels for tensor in copy.file.info.metadata.outputs if tensor.labels), None):
        (copy.folder / _LABELS).write_bytes("".join(f"{name}\n" for name in names).encode())
    return _LABELS if names else None


def _write_bundle(
    copy: FileCopy, options: ReadyOptions, samples: SampleFiles | None, profile: Profile, routes: list[BundleRoute]
) -> None:
    _log.info("Recording what %s gives on this CPU", copy.file.label)
    trial = try_file(copy, options.shape, samples)
    try:
        golden = make_golden(copy, trial, from_samples=bool(samples))
    except VendorError as error:
        raise copy.explain(error, trial.inputs, "give `--samples` with inputs that it takes") from None
    manifest = _describe(copy, trial, profile, routes, copy.why_not_from_c())
    bars = golden.fp16_bars if manifest.route.arithmetic == "fp16" else golden.sample.bars
    spec = golden.sample.save(copy.folder).model_copy(update={"bars": bars, "fp16_bars": golden.fp16_bars})
    own = {"golden": spec, "outputs": golden.outputs, "notes": (*manifest.notes, *golden.notes)}
    write_manifest(copy.folder, manifest.model_copy(update=own))
