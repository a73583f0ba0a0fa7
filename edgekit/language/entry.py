"""Where `convert`, `check` and `inspect` turn off for a language model. It imports nothing of the extra `llm`."""

import inspect
import os
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from edgekit.bundle.language import GGUF
from edgekit.errors import InputError, MachineError
from edgekit.paths import user_path
from edgekit.source.locate import is_language_model

FLAGS = ("model", "device", "output", "target", "precision", "context", "samples")  # all that apply
_PACKAGES = ("gguf", "safetensors", "sentencepiece", "tokenizers")
_MEASURING = ("on", "optimize", "threads", "duration", "meter", "harness", "libraries")


def wants_language(command: Callable[..., object], arguments: dict[str, Any], flags: tuple[str, ...] = FLAGS) -> bool:
    """Whether a command's arguments name a language model. Those that are for the other kind are refused."""
    model, target = arguments["model"], arguments.get("target", "auto")
    is_path = isinstance(model, str | os.PathLike)
    if not (is_path and is_language_model(model)):
        if target != GGUF and arguments.get("context") is None:
            return False
        flag, name = "--target gguf" if target == GGUF else "--context", model if is_path else type(model).__name__
        found = (
            "does not exist" if is_path and ":" not in str(model) and not user_path(model).exists() else "is not one"
        )
        hint = "name a folder of safetensors with `config.json`, `hf://owner/repo` or a `.gguf` file"
        raise InputError(f"`{flag}` is for a language model, and `{name}` {found}", hint)
    if target not in ("auto", GGUF):
        raise InputError(f"a language model converts only to gguf, not to {target}", "drop `--target`")
    for name, parameter in inspect.signature(command).parameters.items():
        value, default = arguments[name], parameter.default
        if name not in flags and not (type(value) is type(default) and value == default):
            hint = "convert it first, then use `edgekit bench`" if name in _MEASURING else "drop it"
            raise InputError(f"`--{name.replace('_', '-')}` does not apply to a language model", hint)
    if missing := next((name for name in _PACKAGES if not find_spec(name)), None):
        hint = "install the extra: `pip install 'edgekit[llm]'`"
        raise MachineError(f"language models need the package `{missing}`", hint)
    return True
