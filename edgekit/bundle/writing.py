"""Writes a bundle whole or not at all, and never over anything but an earlier bundle."""

import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from edgekit.bundle.folder import MANIFEST, read_manifest
from edgekit.errors import InputError, writing
from edgekit.tensors import Tensors

_WORK_PREFIX = ".edgekit-"
_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini", ".gitkeep", ".gitignore", "lost+found")  # left where they are


def check_destination(folder: Path, inputs: Iterable[Path] = ()) -> list[Path]:
    """The entries of an earlier bundle in the folder, manifest first. Anything else there is an error."""
    hint = "name a new or empty folder with `-o`; edgekit replaces only a bundle of its own"
    if blocker := next((path for path in (folder, *folder.parents) if path.exists() and not path.is_dir()), None):
        raise InputError(f"`{blocker}` is a file, not a folder", hint)
    if not folder.exists():
        return []
    try:
        own = [MANIFEST, *read_manifest(folder).checksums]
    except InputError:
        own = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(_WORK_PREFIX) and name not in _LITTER]
        for name in sorted(set(files).difference(_LITTER)):
            if (relative := Path(parent, name).relative_to(folder).as_posix()) not in own:
                raise InputError(f"`{folder}` holds other files, such as `{relative}`", hint)
    if inside := next((path for path in inputs if path.resolve().is_relative_to(folder.resolve())), None):
        raise InputError(f"the input `{inside}` lies in `{folder}`, which would be replaced", hint)
    entries = (folder / name for name in dict.fromkeys(name.split("/")[0] for name in own))
    return [entry for entry in entries if entry.exists()]


@contextmanager
def workspace(destination: Path) -> Iterator[Path]:
    """A scratch folder inside the destination, so that publishing is a matter of renames even on a mounted volume."""
    created = [path for path in (destination, *destination.parents) if not path.exists()]
    try:
        with writing(destination):
            destination.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=_WORK_PREFIX, dir=destination) as work:
                yield Path(work)
    finally:
        for path in created:
            with suppress(OSError):  # it stays if a bundle now fills it
                path.rmdir()


def publish(finished: Path, destination: Path) -> None:
    """Swap a finished bundle in. The manifest leaves first and arrives last, so no mixture ever reads as a bundle."""
    retired = Path(tempfile.mkdtemp(dir=finished.parent))
    moves = [(entry, retired / entry.name) for entry in check_destination(destination)]
    arrivals = sorted(finished.iterdir(), key=lambda entry: entry.name == MANIFEST)
    moves += [(entry, destination / entry.name) for entry in arrivals]
    started = []
    try:
        for source, target in moves:
            started.append((source, target))
            source.replace(target)
    except BaseException:
        for source, target in reversed(started):
            if not source.exists():
                target.replace(source)
        raise
    shutil.rmtree(retired)


def save_tensors(file: Path, tensors: Tensors, compress: bool = False) -> None:
    """Write an `.npz` file. `numpy.savez` would take a tensor named `file` for its own argument, and stamp the time."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in tensors.items():
            entry = zipfile.ZipInfo(f"{name}.npy")
            entry.compress_type = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
            with archive.open(entry, "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, array, allow_pickle=False)
