"""Finds a C compiler for a device."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from edgekit.errors import MachineError
from edgekit.runners.facts import machine_name

ANDROID_API = 24
_OLDEST_GLIBC = "2.28"
_PATIENCE_S = 600


class Abi(NamedTuple):
    libc: str
    machine: str

    def __str__(self) -> str:
        return f"{'android' if self.libc == 'bionic' else 'linux'}-{self.machine}"

    @property
    def has_harness(self) -> bool:
        return self.libc in ("bionic", "glibc") and self.machine in ("aarch64", "x86_64")

    @property
    def is_this_machine(self) -> bool:
        return sys.platform == "linux" and self == ("glibc", machine_name(platform.machine()))


@dataclass(frozen=True)
class Toolchain:
    compiler: tuple[str, ...]
    linker: tuple[str, ...] = ()  # only where the compiler has no C library for the device

    def run(self, *arguments: str | Path, link: bool = False, folder: Path | None = None) -> None:
        command = [*(self.linker if link else self.compiler), *map(str, arguments)]
        hint = "install the extra `device`, which has a compiler, or use `--harness python`"
        try:
            done = subprocess.run(
                command, capture_output=True, text=True, errors="replace", timeout=_PATIENCE_S, cwd=folder
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise MachineError(f"the C compiler `{command[0]}` does not run: {error}", hint) from error
        if done.returncode:
            raise MachineError(f"the harness does not compile: {done.stderr.strip()[-600:]}", hint)


def toolchain_for(abi: Abi, remote: bool) -> Toolchain:
    """For another machine zig comes first, since it links against an old glibc."""
    if abi.libc == "bionic":
        found = _ndk(abi) or _zig(abi)
    else:
        found = (_zig(abi) if remote else None) or _system(abi) or _zig(abi)
    if not found:
        other = "set ANDROID_NDK_HOME" if abi.libc == "bionic" else f"install `{abi.machine}-linux-gnu-gcc`"
        raise MachineError(f"no C compiler for {abi} is installed", f"install edgekit's extra `device`, or {other}")
    return found


def _ndk(abi: Abi) -> Toolchain | None:
    home = os.environ.get("ANDROID_NDK_HOME") or os.environ.get("ANDROID_NDK_ROOT")
    folders = Path(home).glob("toolchains/llvm/prebuilt/*/bin") if home else ()
    clang = next(filter(None, (shutil.which("clang", path=folder) for folder in folders)), None)
    return Toolchain((clang, f"--target={abi.machine}-linux-android{ANDROID_API}")) if clang else None


def _system(abi: Abi) -> Toolchain | None:
    command = shlex.split(os.environ.get("CC") or "cc") if abi.is_this_machine else [f"{abi.machine}-linux-gnu-gcc"]
    return Toolchain(tuple(command)) if shutil.which(command[0]) else None


def _zig(abi: Abi) -> Toolchain | None:
    if not (package := find_spec("ziglang")) or not package.origin:
        return None
    home = Path(package.origin).parent
    zig = str(home / "zig")
    if abi.libc == "glibc":
        return Toolchain((zig, "cc", "-target", f"{abi.machine}-linux-gnu.{_OLDEST_GLIBC}"))
    headers = ("-nostdinc", "-ffreestanding", "-isystem", str(home / "lib" / "include"))
    return Toolchain((zig, "cc", "-target", f"{abi.machine}-linux-android.{ANDROID_API}", *headers), (zig, "ld.lld"))
