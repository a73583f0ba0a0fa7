"""Imports a vendor's package quickly. It would load every installed framework that it can convert from."""

import sys
from importlib import import_module
from typing import Any

_FRAMEWORKS = (
    "sklearn",
    "scipy",
    "xgboost",
    "tensorflow",
    "torch",
    "torchvision",
    "torchaudio",
    "torchao",
    "executorch",
    "transformers",
)


def import_without_frameworks(module: str) -> Any:
    hidden = [name for name in _FRAMEWORKS if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # None makes an import fail
    try:
        return import_module(module)
    finally:
        for name in hidden:
            del sys.modules[name]
