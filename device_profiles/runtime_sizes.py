"""The size of the libraries that an app must ship for each route."""

import platform
from functools import cache
from pathlib import Path

from edgekit.device_profiles.schema import Profile, Runtime
from edgekit.documents import TomlTable, read_toml, validate
from edgekit.targets import Accelerator
from edgekit.vocabulary import Basis

_FILE = Path(__file__).with_suffix(".toml")
_HOST_OS = {"Linux": "linux", "Darwin": "macos", "Windows": "windows"}
_HOST_ABI = {"aarch64": "arm64", "AMD64": "x86_64", "ARM64": "arm64"}


class _Library(TomlTable):
    target: Runtime
    accelerator: Accelerator = "cpu"  # "cpu" is the runtime itself; any other is what that accelerator adds
    mb: dict[str, float]  # by "OS/ABI"
    basis: Basis
    source: str


class _Libraries(TomlTable):
    library: tuple[_Library, ...]


@cache
def _read_libraries() -> tuple[_Library, ...]:
    return validate(_Libraries, read_toml(_FILE), _FILE).library


def library_sizes(profile: Profile, target: Runtime, accelerator: Accelerator) -> dict[str, tuple[int | None, Basis]]:
    """Bytes by library, None where no source gives them. A profile's own figure stands for all of the target's."""
    if target in profile.runtime_mb:
        return {f"{target} runtime": (round(profile.runtime_mb[target] * 1e6), "predicted")}
    system, abi = profile.platform.os, profile.platform.abi
    key = f"{system}/{abi}"
    if system == "host":
        key = f"{_HOST_OS.get(platform.system())}/{_HOST_ABI.get(platform.machine(), platform.machine())}"
    sizes: dict[str, tuple[int | None, Basis]] = {}
    for part in dict.fromkeys(("cpu", accelerator)):
        name = f"{target} runtime" if part == "cpu" else f"{part} libraries"
        builds = [entry for entry in _read_libraries() if (entry.target, entry.accelerator) == (target, part)]
        sizes[name] = _find_size([] if system == "bare-metal" else builds, key)  # there it is built into the firmware
    return sizes


def _find_size(builds: list[_Library], platform_key: str) -> tuple[int | None, Basis]:
    for build in builds:
        if platform_key in build.mb:
            return round(build.mb[platform_key] * 1e6), build.basis
    # Counting nothing would hand a tight budget to the largest runtime, so its smallest other build stands in.
    others = [size for build in builds for size in build.mb.values()]
    return (round(min(others) * 1e6), "predicted") if others else (None, "unknown")
