"""An SDK's size as stores count it: installed and to download, for each ABI, and against the profiles' budgets."""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from edgekit.device_profiles import Profile
from edgekit.device_profiles.runtime_sizes import library_sizes
from edgekit.errors import RefusedError
from edgekit.sdk.files import Stored
from edgekit.sdk.libraries import Need
from edgekit.sdk.record import AbiSize, Part
from edgekit.tensors import size_text
from edgekit.vocabulary import Basis

_DEFLATED_SHARE = 0.4  # of a library that is not at hand; docs/sdk.md has the figures behind it
_CHUNK = 1 << 20
_TITLES = {"model": "models", "golden": "golden samples"}


@dataclass(frozen=True)
class Platform:
    """Devices that download the same files."""

    system: str | None
    abi: str | None
    needs: Sequence[Need]
    libraries: Mapping[Need, Mapping[str, Path]] = field(default_factory=dict)  # those that the SDK holds


def weigh(files: Sequence[Stored], platforms: Iterable[Platform], profiles: Sequence[Profile]) -> tuple[AbiSize, ...]:
    """Every device gets every model and tier, so each profile's budget must hold them all."""
    by_title = {title: [file.content for file in files if file.role == role] for role, title in _TITLES.items()}
    common = [_measured(title, contents) for title, contents in by_title.items() if contents]
    sizes = tuple(_on(platform, common, profiles) for platform in platforms)
    for size in sizes:
        if size.limit_bytes is not None and size.installed_bytes > size.limit_bytes:
            parts = ", ".join(
                f"{part.name} {size_text(part.installed_bytes)}" for part in size.parts if part.installed_bytes
            )
            raise RefusedError(
                f"on {size.abi} the SDK installs {'at least ' * size.lower_bound}{size_text(size.installed_bytes)} "
                f"({parts}), over the {size_text(size.limit_bytes)} that `{size.limited_by}` allows",
                "package fewer models or tiers, keep them to one `--target`, add `--no-golden`, "
                "or convert for a profile with a larger `package_mb`",
            )
    return sizes


def _on(platform: Platform, common: list[Part], profiles: Sequence[Profile]) -> AbiSize:
    own = [profile for profile in profiles if profile.platform.abi == platform.abi]
    parts = (*common, *_runtime_parts(platform, own or profiles))
    limits = [(round(profile.budget.package_mb * 1e6), profile.name) for profile in own if profile.budget.package_mb]
    limit, limited_by = min(limits, default=(None, None))
    return AbiSize(
        abi=platform.abi or platform.system or "any",
        parts=parts,
        installed_bytes=sum(part.installed_bytes or 0 for part in parts),
        download_bytes=sum(part.download_bytes or 0 for part in parts),
        lower_bound=any(part.installed_bytes is None for part in parts),
        limit_bytes=limit,
        limited_by=limited_by,
    )


def _runtime_parts(platform: Platform, profiles: Sequence[Profile]) -> Iterator[Part]:
    there = profiles[0].platform.model_copy(update={"os": platform.system, "abi": platform.abi})
    trimmed = {target: mb for profile in profiles for target, mb in profile.runtime_mb.items()}
    profile = profiles[0].model_copy(update={"platform": there, "runtime_mb": trimmed})
    for need in platform.needs:
        target, accelerator = need
        key = f"{target} runtime" if accelerator == "cpu" else f"{accelerator} libraries"
        name = key if accelerator == "cpu" else f"{target}'s {key}"
        listed = library_sizes(profile, *need)
        if need in platform.libraries and target not in trimmed:
            yield _measured(name, platform.libraries[need].values())
        elif key in listed:
            yield _listed(name, *listed[key])


def _listed(name: str, size: int | None, basis: Basis) -> Part:
    if size is None:
        return Part(name=name)
    download = round(size * _DEFLATED_SHARE)
    return Part(
        name=name, installed_bytes=size, installed_basis=basis, download_bytes=download, download_basis="predicted"
    )


def _measured(name: str, contents: Iterable[Path | bytes]) -> Part:
    installed = download = 0
    for content in contents:
        deflater = zlib.compressobj()
        for chunk in _chunks(content):
            installed += len(chunk)
            download += len(deflater.compress(chunk))
        download += len(deflater.flush())
    return Part(
        name=name,
        installed_bytes=installed,
        installed_basis="measured",
        download_bytes=download,
        download_basis="measured",
    )


def _chunks(content: Path | bytes) -> Iterator[bytes]:
    if isinstance(content, bytes):
        yield content
        return
    for file in filter(Path.is_file, (content, *sorted(content.rglob("*")))):
        with file.open("rb") as stream:
            while chunk := stream.read(_CHUNK):
                yield chunk
