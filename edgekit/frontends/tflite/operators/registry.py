"""The table of TFLite operators.

A function takes the writer, the operator's options, and its inputs by position, with None for one that is left out.
It returns the name of each result. The fused activation and the rounding of quantized results are added afterwards.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from edgekit.frontends.tflite.flatbuffer import UntranslatableError
from edgekit.frontends.tflite.writer import Writer

Translator = Callable[..., str | list[str]]
F = TypeVar("F", bound=Translator)

BUILTIN: dict[str, Translator] = {}
CUSTOM: dict[str, Translator] = {}  # their options are bytes
MOVES: set[str] = set()  # their results hold only elements of their inputs, so the same scale needs no rounding
RECURRENT: set[str] = set()  # their activation is inside the cell
TAKES_COMPLEX: set[str] = set()

_CLIPS = {2: (-1.0, 1.0), 3: (0.0, 6.0)}
_FUNCTIONS = {1: "Relu", 4: "Tanh"}


def translates(*names: str, among: tuple[set[str], ...] = ()) -> Callable[[F], F]:
    def register(function: F) -> F:
        BUILTIN.update(dict.fromkeys(names, function))
        for kind in among:
            kind.update(names)
        return function

    return register


def same_as(**onnx_names: str) -> None:
    """For operators that differ from ONNX's only in name."""
    for name, op in onnx_names.items():
        BUILTIN[name] = lambda b, _, *inputs, op=op: b.op(op, *inputs)


def activate(b: Writer, options: Any, x: str) -> str:
    code = getattr(options, "fusedActivationFunction", 0)
    if code in _CLIPS:
        return b.op("Clip", x, *_CLIPS[code])
    if code and code not in _FUNCTIONS:
        raise UntranslatableError("edgekit does not know its fused activation")
    return b.op(_FUNCTIONS[code], x) if code else x
