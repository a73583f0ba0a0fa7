"""Keeps many tensors on disk, where a child process can read them too."""

import itertools
import mmap
import pickle
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.errors import MachineError
from edgekit.isolation import MAPPED_FILES
from edgekit.tensors import Array, Tensors

_MOST_HELD_BYTES = 4_000_000
_ALIGNMENT = 64


def spill(runs: Iterable[Tensors]) -> Sequence[Tensors]:
    """A list while that is small. Sending a large one to a child would take three times its size."""
    held, size, rest = [], 0, iter(runs)
    for run in rest:
        held.append(run)
        if (size := size + sum(array.nbytes for array in run.values())) > _MOST_HELD_BYTES:
            return _SpilledRuns(itertools.chain(held, rest))
    return held


def page_out(arrays: Sequence[Array]) -> Sequence[Array]:
    """Equal arrays, read-only, that take no memory while a child runs. The same ones where that cannot be had."""
    if not hasattr(mmap, "MADV_DONTNEED"):
        return arrays
    try:
        with tempfile.TemporaryFile() as file:
            starts = []
            for array in arrays:
                starts.append(file.seek(-file.tell() % _ALIGNMENT, 1))
                file.write(np.ascontiguousarray(array).data)
            file.flush()
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError:  # no room there, which only costs memory
        return arrays
    MAPPED_FILES.add(mapped)
    return [np.frombuffer(mapped, x.dtype, x.size, at).reshape(x.shape) for x, at in zip(arrays, starts, strict=True)]


class _SpilledRuns(Sequence[Tensors]):
    """Its files go when it does. A pickled copy only borrows them."""

    def __init__(self, runs: Iterable[Tensors]) -> None:
        self._folder, self._count = Path(tempfile.mkdtemp(prefix="edgekit-inputs-")), 0
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        try:
            for run in runs:
                (self._folder / str(self._count)).write_bytes(pickle.dumps(run))
                self._count += 1
        except OSError as error:
            hint = "free some space there, or set TMPDIR to another folder"
            raise MachineError(f"could not write in `{self._folder}`: {error.strerror or error}", hint) from error

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        return pickle.loads((self._folder / str(range(self._count)[index])).read_bytes())
