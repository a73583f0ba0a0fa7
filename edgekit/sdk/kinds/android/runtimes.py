"""Where an Android module gets each runtime: from Maven at the pinned release, or as its own copy."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from edgekit.errors import RefusedError
from edgekit.runners.libraries.releases import release_of
from edgekit.runners.native.toolchains import Abi
from edgekit.sdk.kinds import Order
from edgekit.sdk.libraries import Need, libraries_at_hand, missing_note
from edgekit.sdk.weighing import Platform
from edgekit.targets import describe_accelerator, describe_target

_PHONES, _OLD_PHONES, _EMULATORS = "arm64-v8a", "armeabi-v7a", "x86_64"
_MACHINES = {_PHONES: "aarch64", _OLD_PHONES: "EM_ARM", _EMULATORS: "x86_64"}
_ARTIFACT = re.compile(r"/maven2/(?P<group>.+)/(?P<name>[^/]+)/(?P<version>[^/]+)/[^/]+\.aar$")


@dataclass(frozen=True)
class Runtimes:
    platforms: tuple[Platform, ...]
    dependencies: dict[Need, str]

    @property
    def abis(self) -> list[str]:
        return [str(platform.abi) for platform in self.platforms]

    @property
    def has_npu(self) -> bool:
        return any(map(_is_npu, self.platforms[0].needs))

    def copies(self) -> Iterator[tuple[str | None, str, Path]]:
        for platform in self.platforms:
            yield from ((platform.abi, *copy) for files in platform.libraries.values() for copy in files.items())

    def lacking(self) -> Iterator[tuple[Need, str]]:
        for platform in self.platforms:
            for need in platform.needs:
                if need not in platform.libraries and need not in self.dependencies:
                    yield need, str(platform.abi)

    def awaited_files(self) -> list[str]:
        """Runtimes that the team has yet to add, without which the module must not build."""
        return [
            f"{abi}/{release_of(target).main[0].rstrip('*')}" for (target, on), abi in self.lacking() if on == "cpu"
        ]

    def notes(self) -> tuple[str, ...]:
        lacking = list(self.lacking())
        told = ((need, abi) for need, abi in lacking if need[1] != "gpu" or ((need[0], "cpu"), abi) not in lacking)
        return tuple(dict.fromkeys(missing_note(need, abi) for need, abi in told))


def plan_runtimes(needs: list[Need], order: Order) -> Runtimes:
    """Google Play wants a 64-bit build beside any other, and the emulator is served where that costs no work."""
    asked = {profile.platform.abi for profile in order.profiles if profile.platform.os == "android"} | {_PHONES}
    runtimes = (describe_target(target) for target, _ in needs)
    if _OLD_PHONES in asked and (title := next((each.title for each in runtimes if each.needs_64_bits), None)):
        hint = "convert with `--target ncnn` or `--target tflite`"
        raise RefusedError(f"the C library calls {title} only in 64 bits, and a profile asks for {_OLD_PHONES}", hint)
    platforms = []
    for abi, machine in _MACHINES.items():
        there = [need for need in needs if abi == _PHONES or not _is_npu(need)]
        if abi in asked or abi == _EMULATORS:
            found = libraries_at_hand(there, Abi("bionic", machine), order.supply, abi == _PHONES)
            platforms.append(Platform("android", abi, there, found))
    copied = {target for platform in platforms for target, _ in platform.libraries}
    dependencies = {need: artifact for need in needs if need[0] not in copied and (artifact := _artifact(need))}
    every = Runtimes(tuple(platforms), dependencies)
    unserved = {abi for (_, accelerator), abi in every.lacking() if accelerator == "cpu"} - asked
    return Runtimes(tuple(platform for platform in platforms if platform.abi not in unserved), dependencies)


def _is_npu(need: Need) -> bool:
    return describe_accelerator(need[1]).processor == "npu"


def _artifact(need: Need) -> str | None:
    target, accelerator = need
    addresses = release_of(target).archives["android"].get("any" if accelerator == "cpu" else accelerator, ())
    found = next(filter(None, map(_ARTIFACT.search, addresses)), None)
    return f"{found['group'].replace('/', '.')}:{found['name']}:{found['version']}" if found else None
