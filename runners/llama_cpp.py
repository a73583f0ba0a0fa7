"""Finds llama.cpp's programs on this machine."""

import os
import shutil
from pathlib import Path

from edgekit.errors import MachineError

INSTALL_HINT = "install llama.cpp, as with `conda install -c conda-forge llama.cpp`, and put its programs on PATH"


def find_program(name: str) -> Path:
    if not (found := shutil.which(name)):
        raise MachineError(f"llama.cpp's `{name}` is not on PATH", INSTALL_HINT)
    return Path(found).absolute()


def environment() -> dict[str, str]:
    """Without the variables through which llama.cpp takes flags, as they would change what is checked or measured."""
    return {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}
