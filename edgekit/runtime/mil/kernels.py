"""The table of operations.

A kernel has the name and the parameters of its MIL operation. Tensors come first, as arrays; settings are
keyword-only, and arrive as Python's numbers, strings and lists.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from .package import ProgramError

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

KERNELS: dict[str, Callable[..., Any]] = {}


def kernel(function: Kernel) -> Kernel:
    KERNELS[function.__name__] = function
    return function


def one_of(parameter: str, given: object, *known: object) -> None:
    if given not in known:
        raise ProgramError(f"the interpreter lacks `{parameter}` = {given!r}")
