"""C has one scope for a whole header, and gives a shape a parameter of its own."""

from collections.abc import Sequence
from dataclasses import dataclass

from edgekit.sdk import reserved
from edgekit.sdk.calls import Call, Parameter, calls_of
from edgekit.sdk.contents import Model
from edgekit.sdk.names import Scope, shout, snake

# With `_open` or `_run`, these would be functions of the SDK or the C library.
_PREFIXES = ("ek", "ek_micro", "ek_session", "fts", "iconv", "mq", "sem", "shm")
_LOCALS = ("model", "picture", "region", "session", "shapes", "size", "error", "ok", "memcpy", "printf", "fprintf")


@dataclass(frozen=True)
class CParameter(Parameter):
    count: str  # the macro for its number of elements, at the largest size
    shape: str  # the parameter for its shape, where that varies


def c_calls(models: Sequence[Model]) -> list[Call]:
    macros = Scope(shout)
    return [_with_macros(call, macros) for call in calls_of(models, Scope(snake, _PREFIXES), snake, reserved.C)]


def _with_macros(call: Call, macros: Scope) -> Call:
    functions = (f"{call.name}_{verb}" for verb in ("model", "open", "run", "close", "error", "status"))
    scope = Scope(snake, (*reserved.C, *_LOCALS, *functions))
    both = [(each, "input") for each in call.inputs] + [(each, "output") for each in call.outputs]
    names = [
        scope.claim(f"{side} {each.name}" if each.name.startswith("ek_") else each.name, side) for each, side in both
    ]
    made: list[Parameter] = [
        CParameter(
            name,
            each.slot,
            macros.claim(f"{call.name} {name}", "tensor") + "_COUNT",
            scope.claim(f"{name} shape", side),
        )
        for name, (each, side) in zip(names, both, strict=True)
    ]
    return Call(call.name, call.model, made[: len(call.inputs)], made[len(call.inputs) :])
