"""`edgekit.package`."""

import logging
import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from edgekit import __version__
from edgekit.errors import InputError, choices_hint
from edgekit.paths import Paths, user_path
from edgekit.publishing import workspace
from edgekit.runners.harnesses import HarnessOptions
from edgekit.sdk import SdkKind, reserved
from edgekit.sdk.contents import Model, gather, golden_notes
from edgekit.sdk.folder import Folder, earlier_files, publish_sdk
from edgekit.sdk.golden_files import GoldenFiles
from edgekit.sdk.kinds import Order, writer_of
from edgekit.sdk.kinds.triton import write_repository
from edgekit.sdk.kinds.triton.record import Repository
from edgekit.sdk.kinds.triton.wishes import Wishes
from edgekit.sdk.libraries import Supply
from edgekit.sdk.memory import check_memory
from edgekit.sdk.names import Scope, snake
from edgekit.sdk.record import PackagedModel, PackagedTier, SdkManifest
from edgekit.sdk.ways import Way
from edgekit.sdk.weighing import weigh

_NUMBER = "(?:0|[1-9][0-9]{0,8})"
_TOO_MUCH_MEMORY = (
    "add `--one-at-a-time` if each is closed before the next is opened; "
    "or package fewer, or convert for a profile with a larger `memory_mb`"
)
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sdk:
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
    golden: bool = True,
    golden_sample: bool = False,
    one_at_a_time: bool = False,
    libraries: Paths = (),
    fetch: bool = False,
    backend: Literal["auto", "python"] | None = None,
    instances: int | None = None,
) -> Sdk:
    """Make a library with typed calls for these bundles, each a folder or `NAME=FOLDER`.

    With `kind="triton"` it adds them to a model repository.
    Raises RefusedError if they exceed a profile's budgets together, or do not fit the repository.
    """
    if kind not in get_args(SdkKind):
        raise InputError(f"`{kind}` is not a kind of SDK", choices_hint(str(kind), get_args(SdkKind)))
    if kind != "triton" and (backend is not None or instances is not None):
        raise InputError("`--backend` and `--instances` are Triton's", "drop them, or use `--as triton`")
    if kind != "triton" and version is not None and not re.fullmatch(rf"{_NUMBER}(\.{_NUMBER}){{2}}", str(version)):
        raise InputError(
            f"`{version}` is not a version that every package manager takes", "write three numbers, as in `1.4.0`"
        )
    if namespace is not None and kind != "android":
        raise InputError("`--namespace` names a Kotlin package", "drop it, or use `--as android`")
    if (libraries or fetch) and kind not in ("android", "c"):
        raise InputError(f"a {kind} SDK holds no copy of its runtime", "drop `--libraries` and `--fetch`")
    if golden_sample and not golden:
        raise InputError("`--golden-sample` ships what `--no-golden` leaves out", "drop one")
    with tempfile.TemporaryDirectory(prefix="edgekit-golden-") as scratch:
        given = [bundles] if isinstance(bundles, str | os.PathLike) else bundles
        models = gather(given, GoldenFiles(Path(scratch), golden_sample))
        wishes = Wishes.parsed(name, version, backend, instances, golden) if kind == "triton" else None
        if not one_at_a_time and not _is_firmware(kind, models):  # its static arenas have a check of their own
            check_memory(models, instances or 1, _TOO_MUCH_MEMORY)
        if wishes:
            destination = _destination(output, f"{wishes.titles(models)[0]}-{kind}", models)
            return Sdk(destination, write_repository(models, destination, wishes))
        supply = Supply(HarnessOptions.parsed("auto", libraries).libraries, fetch)
        own_name = Scope(snake, reserved.LIBRARIES).claim(name or f"{models[0].name} sdk", "sdk")
        order = Order(own_name, str(version or "1.0.0"), namespace, golden, supply, models)
        return _write_sdk(order, kind, _destination(output, f"{order.name}-{kind}", models))


def _is_firmware(kind: str, models: Sequence[Model]) -> bool:
    return kind == "c" and all(tier.profile.platform.os == "bare-metal" for model in models for tier in model.tiers)


def _write_sdk(order: Order, kind: str, destination: Path) -> Sdk:
    earlier_files(destination)
    _log.info("Packaging %s", order.name)
    with workspace(destination) as work:
        folder = Folder(work / "sdk")
        manifest = folder.seal(_fill(folder, order, kind))
        publish_sdk(folder.path, destination, manifest.checksums)
    return Sdk(destination, manifest)


def _destination(output: str | os.PathLike[str] | None, title: str, models: Sequence[Model]) -> Path:
    destination = user_path(output if output is not None else Path("out", title.replace("_", "-")))
    for bundle in (tier.bundle for model in models for tier in model.tiers):
        if destination.resolve().is_relative_to(bundle.path.resolve()):
            raise InputError(f"`{destination}` lies in the bundle `{bundle.path}`", "name another folder with `-o`")
    return destination


def _fill(folder: Folder, order: Order, kind: str) -> SdkManifest:
    written = writer_of(kind)(order, folder)
    named = list(zip(written.ways, order.models, strict=True))
    manifest = SdkManifest(
        kind=kind,
        name=order.name,
        version=order.version,
        edgekit=__version__,
        models=tuple(PackagedModel(name=name, tiers=_tiers(model, written.ways[name])) for name, model in named),
        sizes=weigh(written.files, written.platforms, order.profiles),
        trim_scripts=written.trim_scripts,
        notes=(
            *written.notes,
            *golden_notes(order.models if order.golden else ()),
            *(_range_note(name) for name, model in named if model.ranges and not written.takes_ranges),
        ),
    )
    folder.render("README.md", "templates/README.md", sdk=manifest, usage=written.usage.strip(), models=named)
    return manifest


def _range_note(name: str) -> str:
    return f"`{name}` takes only the sizes that were checked, not its whole range; repeat `--shape` to list others"


def _tiers(model: Model, ways: Sequence[Way]) -> tuple[PackagedTier, ...]:
    return tuple(
        PackagedTier(
            name=tier.name,
            target=tier.bundle.manifest.target,
            precision=tier.bundle.manifest.precision,
            accelerators=tuple(dict.fromkeys(way.engine.accelerator for way in ways if way.tier is tier)),
            source_sha256=tier.bundle.manifest.source.sha256,
        )
        for tier in model.tiers
    )
