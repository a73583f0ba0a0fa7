"""One module a runtime, each with a `Runtime`. They are imported only in a child process, or on a board."""

import platform
import sys
from collections.abc import Iterable
from importlib import import_module, metadata

from edgekit.errors import MachineError
from edgekit.runners.runtimes.session import Session, Setup
from edgekit.targets import describe_delegate, describe_target
from edgekit.tensors import Array, Tensors


def installed_version(target: str) -> str:
    package = describe_target(target).package
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        message = f"{target} needs the package `{package}`, which is not installed"
        raise MachineError(message, "install it; if it has no wheel for this platform, choose another target") from None


def runtime_name(target: str) -> str:
    """What runs this target's models on this machine."""
    runtime = describe_target(target)
    if runtime.part_of_system and runtime.stand_in:
        return f"{runtime.title} of macOS {platform.mac_ver()[0]}" if sys.platform == "darwin" else runtime.stand_in
    return f"{runtime.package} {installed_version(target)}"


def runtime_module(target: str, accelerator: str) -> str:
    """The name of the module here that runs a target on an accelerator."""
    fallback = describe_target(target).cpu_fallback if accelerator == "cpu" else None
    return describe_delegate(target, accelerator).runtime_module or fallback or target


def runtime_class(setup: Setup) -> type[Session]:
    return import_module(f"{__name__}.{runtime_module(setup.target, setup.engine.accelerator)}").Runtime


def load(setup: Setup) -> Session:
    return runtime_class(setup)(setup)


def run_all(setup: Setup, feeds: Iterable[Tensors]) -> list[list[Array]]:
    return list(map(load(setup), feeds))
