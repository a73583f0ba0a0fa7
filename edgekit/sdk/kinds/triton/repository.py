"""A model repository on disk. edgekit only ever adds to it."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from edgekit.bundle.writing import workspace
from edgekit.errors import InputError
from edgekit.sdk.folder import check_is_folder
from edgekit.sdk.kinds.triton.config import CONFIG

_ELSEWHERE = "name a new folder or a model repository with `-o`"


def check_repository(root: Path) -> None:
    """Triton takes every folder in it for a model, and stops at one that is not."""
    check_is_folder(root)
    if (root / CONFIG).exists():
        raise InputError(f"`{root}` is one model's folder", "name the repository above it with `-o`")
    for entry in sorted(root.glob("[!.]*")):
        is_model = (entry / CONFIG).exists() or versions_in(entry) or entry.name == "lost+found"
        if entry.is_dir() and not is_model and any(entry.iterdir()):
            raise InputError(f"`{root}` holds `{entry.name}`, which is not a model of Triton's", _ELSEWHERE)


def versions_in(model: Path) -> list[int]:
    return sorted(int(entry.name) for entry in model.glob("[0-9]*") if entry.name.isdecimal() and entry.is_dir())


@contextmanager
def staging(root: Path) -> Iterator[Path]:
    """Beside the repository if a rename reaches there, since Triton takes even a hidden folder for a model."""
    with workspace(root) as work, ExitStack() as cleanup:
        with suppress(OSError):
            work = work.rename(root.resolve().parent / work.name)
            cleanup.callback(shutil.rmtree, work, ignore_errors=True)
        yield work


def add(finished: Path, root: Path, names: Iterable[str]) -> None:
    """Each model or version arrives in one rename, since a server may be watching. A failure takes all back."""
    with ExitStack() as undo:
        for name in names:
            (finished / name).rename(root / name)
            undo.callback((root / name).rename, finished / name)
        undo.pop_all()
