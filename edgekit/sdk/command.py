"""`edgekit.package`: checks the options, and writes an SDK of the chosen kind with its manifest and README."""

import logging
import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from edgekit import __version__
from edgekit.errors import InputError, RefusedError, choices_hint
from edgekit.paths import Paths, user_path
from edgekit.publishing import workspace
from edgekit.ready import ReadyOptions
from edgekit.runners.devices.harness import HarnessOptions
from edgekit.sdk import SdkKind, naming
from edgekit.sdk.assets import EXTERNAL
from edgekit.sdk.budgets import check_memory, divide_memory, estimate_sizes
from edgekit.sdk.execution import ExecutionConfig
from edgekit.sdk.folder import Folder, list_earlier_files, publish_sdk
from edgekit.sdk.golden_files import GoldenFiles
from edgekit.sdk.kinds import SdkRequest, WrittenSdk
from edgekit.sdk.kinds.triton import write_repository
from edgekit.sdk.kinds.triton.planning import TritonOptions
from edgekit.sdk.kinds.triton.versions import Repository
from edgekit.sdk.manifest import PackagedModel, PackagedTier, SdkManifest
from edgekit.sdk.models import SdkModel, golden_notes, load_models, ready_notes
from edgekit.sdk.naming import Scope, snake
from edgekit.sdk.tasks import tensor_notes, without_tasks
from edgekit.tensors import size_text

if TYPE_CHECKING:
    from edgekit.samples import SamplesOption
    from edgekit.source.flags import ShapeOption

_NUMBER = "(?:0|[1-9][0-9]{0,8})"
_RANGE_NOTE = "`{}` takes only the sizes that were checked, not its whole range; repeat `--shape` to list others"
_FROM_PYTHON = ("python", "triton")  # the others call the C library, and write into buffers that the app has sized
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PackagedSdk:
    """A package for an app or a server, on disk."""

    path: Path
    manifest: SdkManifest | Repository


def package(
    bundles: Paths,
    *,
    kind: SdkKind,
    output: str | os.PathLike[str] | None = None,
    name: str | None = None,
    version: str | int | None = None,
    namespace: str | None = None,
    device: str | os.PathLike[str] | None = None,
    accelerator: str | None = None,
    shape: "ShapeOption" = (),
    signature: str | None = None,
    samples: "SamplesOption | None" = None,
    golden: bool = True,
    golden_sample: bool = False,
    one_at_a_time: bool = False,
    external_models: bool = False,
    libraries: Paths = (),
    fetch: bool = False,
    backend: Literal["auto", "python"] | None = None,
    instances: int | None = None,
) -> PackagedSdk:
    """Make a library with typed calls for these bundles, each a folder or `NAME=FOLDER`.

    A ready file may replace a folder. `device`, `accelerator`, `shape`, `signature` and `samples` are for those.
    With `kind="triton"` it adds them to a model repository.
    Raises RefusedError if they exceed a profile's budgets together, or do not fit the repository.
    """
    if kind not in get_args(SdkKind):
        raise InputError(f"`{kind}` is not a kind of SDK", choices_hint(str(kind), get_args(SdkKind)))
    if kind != "triton" and (backend is not None or instances is not None):
        raise InputError("`--backend` and `--instances` apply only to Triton", "drop them, or use `--as triton`")
    if kind != "triton" and version is not None and not re.fullmatch(rf"{_NUMBER}(\.{_NUMBER}){{2}}", str(version)):
        raise InputError(f"`{version}` is not a valid SDK version", "write three numbers, as in `1.4.0`")
    if namespace is not None and kind != "android":
        raise InputError("`--namespace` applies only to Android", "drop it, or use `--as android`")
    if (libraries or fetch) and kind not in ("android", "c"):
        raise InputError("`--libraries` and `--fetch` apply only to Android and C", "drop them")
    if external_models and kind not in ("android", "c", "python"):
        raise InputError("`--external-models` applies only to Android, C and Python", "drop it")
    if golden_sample and not golden:
        raise InputError("`--golden-sample` and `--no-golden` contradict each other", "drop one of them")
    with tempfile.TemporaryDirectory(prefix="edgekit-golden-") as scratch:
        given = [bundles] if isinstance(bundles, str | os.PathLike) else bundles
        ready = ReadyOptions(shape=shape, signature=signature, samples=samples, device=device, accelerator=accelerator)
        models = load_models(given, GoldenFiles(Path(scratch), golden_sample), ready)
        _check_ready_files(models, kind, golden)
        if kind == "triton" or _is_firmware(kind, models):
            models = without_tasks(models, "Triton" if kind == "triton" else "firmware")
        if kind not in _FROM_PYTHON:
            _check_output_sizes(models, kind)
        options = TritonOptions(name, version, backend, instances, golden) if kind == "triton" else None
        if not one_at_a_time and not _is_firmware(kind, models):  # its static arenas have a check of their own
            check_memory(models, instances or 1)
            models = divide_memory(models, instances or 1)
        if options:
            destination = _choose_destination(output, f"{options.model_names(models)[0]}-{kind}", models)
            return PackagedSdk(destination, write_repository(models, destination, options))
        named = HarnessOptions.parse("auto", libraries).libraries
        own_name = Scope(snake, naming.LIBRARIES).claim(name or f"{models[0].name} sdk", "sdk")
        request = SdkRequest(
            own_name, str(version or "1.0.0"), namespace, golden, named, fetch, models, external_models
        )
        return _write_sdk(request, kind, _choose_destination(output, f"{request.name}-{kind}", models))


def _check_ready_files(models: Sequence[SdkModel], kind: str, golden: bool) -> None:
    for bundle in (tier.bundle for model in models for tier in model.tiers):
        if not (ready := bundle.manifest.ready):
            continue
        if ready.python_only and kind not in _FROM_PYTHON:
            hint = "`edgekit convert` writes a bundle that it takes; or use `--as python`"
            raise RefusedError(f"`--as {kind}` cannot run `{bundle.label}`: {ready.python_only}", hint)
        if ready.keeps_state and golden:
            message = f"`{bundle.label}` keeps a state inside the runtime, which an SDK's golden check would change"
            raise RefusedError(message, "add `--no-golden`; to reset the state, the app then opens the model again")


def _check_output_sizes(models: Sequence[SdkModel], kind: str) -> None:
    for bundle in (tier.bundle for model in models for part in model.parts for tier in part.tiers):
        if port := next((port for size in bundle.manifest.each_size for port in size.outputs if port.open_axes), None):
            raise RefusedError(
                f"`--as {kind}` needs a limit to each output's size, and `{port.name}` of `{bundle.label}` has none",
                f"use `--as python` or `--as triton`; or open `{bundle.manifest.files[0]}` with the runtime's own "
                "library; or, if that output's shape is fixed, declare it in the model and convert again",
            )


def _is_firmware(kind: str, models: Sequence[SdkModel]) -> bool:
    return kind == "c" and all(tier.profile.platform.os == "bare-metal" for model in models for tier in model.tiers)


def _write_sdk(request: SdkRequest, kind: str, destination: Path) -> PackagedSdk:
    list_earlier_files(destination)  # refuses an unsuitable folder before any work is done
    _log.info("Packaging %s", request.name)
    with workspace(destination) as work:
        folder = Folder(work / "sdk")
        manifest = folder.write_manifest(_write_files(folder, request, kind))
        publish_sdk(folder.path, destination, manifest.checksums)
    return PackagedSdk(destination, manifest)


def _choose_destination(output: str | os.PathLike[str] | None, title: str, models: Sequence[SdkModel]) -> Path:
    destination = user_path(output if output is not None else Path("out", title.replace("_", "-")))
    for bundle in (tier.bundle for model in models for tier in model.tiers):
        if destination.resolve().is_relative_to(bundle.path.resolve()):
            raise InputError(f"`{destination}` is inside the bundle `{bundle.path}`", "name another folder with `-o`")
    return destination


def _write_files(folder: Folder, request: SdkRequest, kind: str) -> SdkManifest:
    written: WrittenSdk = import_module(f"edgekit.sdk.kinds.{kind}").write(request, folder)
    named = list(zip(written.configs, request.models, strict=True))
    manifest = SdkManifest(
        kind=kind,
        name=request.name,
        version=request.version,
        edgekit=__version__,
        models=tuple(_describe_model(name, model, written.configs[name]) for name, model in named),
        sizes=estimate_sizes(written.files, written.platforms, request.profiles),
        trim_scripts=written.trim_scripts,
        notes=(
            *ready_notes(request.models),
            *written.notes,
            *tensor_notes(request.models),
            *_describe_external_models(folder),
            *golden_notes(request.models if request.golden else ()),
            *(_RANGE_NOTE.format(name) for name, model in named if model.ranges and not written.takes_ranges),
        ),
    )
    folder.render("README.md", "templates/README.md", sdk=manifest, usage=written.usage.strip(), models=named)
    return manifest


def _describe_external_models(folder: Folder) -> list[str]:
    size = sum(file.stat().st_size for file in (folder.path / EXTERNAL).rglob("*") if file.is_file())
    return [f"the sizes leave out {size_text(size)} of models in `{EXTERNAL}/`, which you must deliver"] * bool(size)


def _describe_model(name: str, model: SdkModel, configs: Sequence[ExecutionConfig]) -> PackagedModel:
    tiers = tuple(
        PackagedTier(
            name=tier.name,
            target=tier.bundle.manifest.target,
            precision=tier.bundle.manifest.precision,
            accelerators=tuple(dict.fromkeys(config.engine.accelerator for config in configs if config.tier is tier)),
            source_sha256=tier.bundle.manifest.source.sha256,
        )
        for tier in model.tiers
    )
    before = tuple(_describe_model(own, part, configs) for own, part in model.before.items())
    return PackagedModel(name=name, tiers=tiers, task=model.task.name if model.task else None, before=before or None)
