"""One module for each vendor's runtime, which defines one subclass of `Session`. Each is imported only when needed."""

import platform
import sys
from collections.abc import Iterable
from importlib import import_module, metadata

from ...errors import MachineError
from ...targets import describe_delegate, describe_target
from ...tensors import Array, Tensors
from .base import Session, Setup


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
    module = import_module(f"{__name__}.{runtime_module(setup.target, setup.engine.accelerator)}")
    classes = (each for each in vars(module).values() if isinstance(each, type) and issubclass(each, Session))
    return next(each for each in classes if each.__module__ == module.__name__)


def load(setup: Setup) -> Session:
    return runtime_class(setup)(setup)


def run_all(setup: Setup, feeds: Iterable[Tensors]) -> list[list[Array]]:
    return list(map(load(setup), feeds))
