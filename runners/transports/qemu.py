"""An emulated ARM processor: its arithmetic is a phone's, and its timings mean nothing."""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from edgekit.errors import InputError, MachineError
from edgekit.runners.transports.base import Channel, ProcessChannel, Transport
from edgekit.runners.transports.local import Local

_DEFAULT_CPU = "cortex-a76"  # with fp16 arithmetic and dot products
_INSTALL = "on Debian, install `qemu-user`, `libc6-arm64-cross` and `libstdc++6-arm64-cross`"


class Qemu(Local):
    emulated = True

    def __init__(self, program: str, libraries: str, cpu: str) -> None:
        self.name = "qemu:aarch64" + f":{cpu}" * (cpu != _DEFAULT_CPU)
        self._emulator = [program, "-cpu", cpu, "-L", libraries]

    def start(self, command: Sequence[str], environment: Mapping[str, str]) -> Channel:
        settings = [part for name, value in environment.items() for part in ("-E", f"{name}={value}")]
        return ProcessChannel([*self._emulator, *settings, *command])


def connect(address: str) -> Transport:
    architecture, _, cpu = address.partition(":")
    if architecture not in ("", "aarch64", "arm64"):
        raise InputError(f"`qemu:{address}` is not emulated", "write `qemu:aarch64`, or `qemu:aarch64:cortex-a53`")
    program = shutil.which("qemu-aarch64") or shutil.which("qemu-aarch64-static")
    if not program or sys.platform != "linux":
        raise MachineError("`qemu-aarch64`, which runs on Linux, is not installed", _INSTALL)
    libraries = os.environ.get("QEMU_LD_PREFIX", "/usr/aarch64-linux-gnu")
    if not Path(libraries, "lib/ld-linux-aarch64.so.1").exists():
        raise MachineError(f"`{libraries}` holds no arm64 C library", f"{_INSTALL}; or set QEMU_LD_PREFIX")
    return Qemu(program, libraries, cpu or _DEFAULT_CPU)
