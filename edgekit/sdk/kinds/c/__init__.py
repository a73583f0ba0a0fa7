"""A header, sources and CMake: for embedded Linux, or for a microcontroller."""

from dataclasses import dataclass

from edgekit.errors import InputError
from edgekit.sdk import naming
from edgekit.sdk.folder import Folder
from edgekit.sdk.kinds import SdkRequest, WrittenSdk
from edgekit.sdk.kinds.c import linux, micro
from edgekit.sdk.models import Parameter, TypedCall, name_calls
from edgekit.sdk.naming import Scope, snake, upper_snake

# With `_open` or `_run`, these would be functions of the SDK or the C library.
_PREFIXES = ("ek", "ek_micro", "ek_session", "fts", "iconv", "mq", "sem", "shm")
_LOCALS = ("model", "picture", "region", "session", "shapes", "size", "error", "ok", "memcpy", "printf", "fprintf")


@dataclass(frozen=True)
class CParameter(Parameter):
    count: str  # the macro for its number of elements, at the largest size
    shape: str  # the parameter for its shape, where that varies


def write(request: SdkRequest, folder: Folder) -> WrittenSdk:
    bare = {profile.platform.os == "bare-metal" for profile in request.profiles}
    if len(bare) > 1:
        raise InputError("only some of these bundles are for a microcontroller", "package those separately")
    macros = Scope(upper_snake)
    calls = name_calls(request.models, Scope(snake, _PREFIXES), snake, naming.C)
    return (micro if True in bare else linux).write(request, [_with_macros(call, macros) for call in calls], folder)


def _with_macros(call: TypedCall, macros: Scope) -> TypedCall:
    """A header is one scope, so its macros must differ between models. A varying shape is a parameter of its own."""
    functions = (f"{call.name}_{verb}" for verb in ("model", "open", "run", "close", "error", "status"))
    scope = Scope(snake, (*naming.C, *_LOCALS, *functions))
    both = [(each, "input") for each in call.inputs] + [(each, "output") for each in call.outputs]
    wanted = ((f"{side} {each.name}" if each.name.startswith("ek_") else each.name, side) for each, side in both)
    names = [scope.claim(name, side) for name, side in wanted]  # all before any shape's, which must yield to them
    made: list[Parameter] = []
    for name, (each, side) in zip(names, both, strict=True):
        count = macros.claim(f"{call.name} {name}", "tensor") + "_COUNT"
        made.append(CParameter(name, each.slot, count, scope.claim(f"{name} shape", side)))
    return TypedCall(call.name, call.model, made[: len(call.inputs)], made[len(call.inputs) :])
