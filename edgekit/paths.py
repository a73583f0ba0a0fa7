"""Paths as users type them."""

import os
from collections.abc import Sequence
from pathlib import Path

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]  # one, or several


def user_path(path: str | os.PathLike[str]) -> Path:
    """With `~` expanded. `Path.expanduser` would raise on a name such as `~$model.onnx`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
