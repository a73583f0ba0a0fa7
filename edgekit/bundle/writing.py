"""Writes a bundle whole or not at all, and never over anything but an earlier bundle."""

import os
import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from edgekit.bundle.folder import MANIFEST, listed_files
from edgekit.errors import InputError
from edgekit.paths import printable
from edgekit.publishing import HIDDEN, Swap, publish, recover
from edgekit.tensors import Tensors

_IGNORED = (".DS_Store", "Thumbs.db", "desktop.ini", ".gitkeep", ".gitignore", "lost+found")  # left where they are


def check_destination(folder: Path, inputs: Iterable[Path] = ()) -> list[str]:
    """The entries of an earlier bundle in the folder, manifest first. Anything else there is an error."""
    hint = "name a new or empty folder with `-o`; edgekit replaces only a bundle of its own"
    check_runtime_path(folder)
    if blocker := next((path for path in (folder, *folder.parents) if path.exists() and not path.is_dir()), None):
        raise InputError(f"`{blocker}` is a file, not a folder", hint)
    if not folder.exists():
        return []
    recover(folder)
    own = listed_files(folder)
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(HIDDEN) and name not in _IGNORED]
        for name in sorted(set(files).difference(_IGNORED)):
            if (relative := Path(parent, name).relative_to(folder).as_posix()) not in own:
                raise InputError(f"`{folder}` holds other files, such as `{relative}`", hint)
    if inside := next((path for path in inputs if path.resolve().is_relative_to(folder.resolve())), None):
        raise InputError(f"the input `{inside}` lies in `{folder}`, which would be replaced", hint)
    return [name for name in dict.fromkeys(name.split("/")[0] for name in own) if (folder / name).exists()]


def check_runtime_path(path: Path) -> None:
    """The runtimes take a model's path as UTF-8 text."""
    if printable(path) != str(path):
        message = f"the path `{printable(path)}` is not UTF-8, so a runtime cannot open a model there"
        raise InputError(message, "rename that folder, or use another")


def publish_bundles(bundles: Iterable[tuple[Path, Path]]) -> None:
    """Swap each finished folder into its destination, all or none.

    A manifest leaves first and arrives last, so no mixture ever reads as a bundle.
    """
    swaps = []
    for finished, destination in bundles:
        arriving = sorted((entry.name for entry in finished.iterdir()), key=lambda name: name == MANIFEST)
        swaps.append(Swap(finished, destination, check_destination(destination), arriving))
    publish(*swaps)


def save_tensors(file: Path, tensors: Tensors, compress: bool = False) -> None:
    """Write an `.npz` file. `numpy.savez` would take a tensor named `file` for its own argument, and stamp the time."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in tensors.items():
            entry = zipfile.ZipInfo(f"{name}.npy")
            entry.compress_type = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
            with archive.open(entry, "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, array, allow_pickle=False)
