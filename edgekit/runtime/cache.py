"""The user's cache of built harnesses, vendors' libraries and compiled engines."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from ..errors import MachineError
from ..paths import user_path


def cache_folder() -> Path:
    chosen = os.environ.get("EDGEKIT_CACHE")
    return user_path(chosen or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "edgekit")).absolute()


def fill_cache_once(name: str, fill: Callable[[Path], object]) -> Path:
    """The folder of that name, which `fill` makes whole or not at all."""
    folder = cache_folder() / name
    if folder.is_dir():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.parent) as work:
            (made := Path(work, "made")).mkdir()
            fill(made)
            made.rename(folder)
    except OSError as error:
        if not folder.is_dir():  # otherwise another process was quicker
            hint = "free some space there, or set EDGEKIT_CACHE to another folder"
            raise MachineError(f"could not write in `{folder.parent}`: {error.strerror or error}", hint) from error
    return folder
