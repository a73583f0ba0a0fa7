"""One description for each target and each accelerator. Other packages ask these, and do not branch on names.

`--help` reads this package, and it is copied into wheels and onto devices. So it imports only the standard library,
and its own modules by relative names.
"""

from collections.abc import Callable
from importlib import import_module
from os import PathLike
from pathlib import PurePath
from typing import Literal, get_args

from .accelerators import ACCELERATORS as ACCELERATORS
from .accelerators import Accelerator as Accelerator
from .description import AcceleratorDescription, Delegate, TargetDescription

Target = Literal["tflite", "ncnn", "mnn", "coreml", "ort", "openvino", "tensorrt"]  # each has a module here
TARGETS: tuple[Target, ...] = get_args(Target)


def describe_target(target: str) -> TargetDescription:
    return import_module(f".{target}", __name__).DESCRIPTION


def describe_accelerator(accelerator: str) -> AcceleratorDescription:
    return ACCELERATORS[accelerator]


def describe_delegate(target: str, accelerator: str) -> Delegate:
    """A profile may pair any target with any accelerator. A pair that nothing describes gets the defaults."""
    return describe_target(target).delegates.get(accelerator, Delegate(in_harness=False))


def find_targets(condition: Callable[[TargetDescription], object]) -> tuple[Target, ...]:
    return tuple(target for target in TARGETS if condition(describe_target(target)))


def targets_for(path: str | PathLike[str]) -> tuple[Target, ...]:
    """Those whose runtimes take a file of this name."""
    return find_targets(lambda target: PurePath(path).suffix.lower() in target.suffixes)
