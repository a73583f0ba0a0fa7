"""Calls MNN's converter. Runs in a child process."""

import os
from pathlib import Path


def convert(source: Path, model: Path, flags: list[str]) -> None:
    """The two files share a folder, where the converter may leave others."""
    import _tools  # the `mnnconvert` command wraps this with code that installs packages and uploads logs

    os.chdir(source.parent)  # its scratch file has a fixed name, in the working folder
    files = ["-f", source.suffix[1:].upper(), "--modelFile", source.name, "--MNNModel", model.name]
    _tools.mnnconvert(["mnnconvert", *files, "--bizCode", "edgekit", *flags])
    if not Path(model.name).exists():  # it reports success whatever happened
        raise RuntimeError("it wrote no model")
