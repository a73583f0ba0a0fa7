"""One file for each way to reach a device. A transport moves files there and starts programs."""

from importlib import import_module

from edgekit.errors import InputError
from edgekit.runners.transports.base import Transport

_KINDS = ("local", "adb", "ssh", "qemu")


def connect(on: str) -> Transport:
    """`on` is `local`, `adb`, `adb:SERIAL`, `ssh:HOST` or `qemu:aarch64`."""
    kind, _, address = on.strip().partition(":")
    if kind.lower() not in _KINDS:
        raise InputError(f"`{on}` names no device", "write `local`, `adb:SERIAL`, `ssh:HOST` or `qemu:aarch64`")
    return import_module(f"{__name__}.{kind.lower()}").connect(address.strip())
