"""One module for each vendor's runtime, which defines one subclass of `Session`. Each is imported only when needed."""

import platform
import sys
import weakref
from collections.abc import Callable, Iterable
from importlib import import_module, metadata
from typing import Any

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


def this_machine() -> str:
    return f"{platform.system()} {platform.machine()}"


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


class SharedLoader:
    """Loads the entries of one file over one copy of the packed weights. Where this machine cannot, it is `load`."""

    def __init__(self) -> None:
        self._find_model: Callable[[], Any] = lambda: None  # it is freed with the last of its sessions

    def __call__(self, setup: Setup) -> Session:
        module = describe_target(setup.target).shared_module
        if not module or setup.engine.accelerator != "cpu" or setup.engine.half:
            return load(setup)
        try:
            model = self._find_model() or import_module(f"{__name__}.{module}").SharedModel(setup)
        except MachineError:
            return load(setup)
        self._find_model = weakref.ref(model)
        return model.open(setup)


def run_all(setup: Setup, feeds: Iterable[Tensors]) -> list[list[Array]]:
    return list(map(load(setup), feeds))
