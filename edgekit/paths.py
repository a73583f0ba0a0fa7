"""Expands the paths that users type, and makes paths printable."""

import os
from collections.abc import Sequence
from pathlib import Path

UserPath = str | os.PathLike[str]
Paths = UserPath | Sequence[UserPath]  # one, or several


def user_path(path: UserPath) -> Path:
    """With `~` expanded. `Path.expanduser` would raise on a name such as `~$model.onnx`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def printable(path: UserPath) -> str:
    """For a manifest or a page. Bytes that are not UTF-8 are legal in a file's name, but not in those."""
    return os.fsencode(path).decode(errors="replace")
