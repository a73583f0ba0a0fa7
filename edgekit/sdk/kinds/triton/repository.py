"""A model repository on disk. edgekit only ever adds to it."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path

from edgekit.errors import InputError
from edgekit.publishing import Swap, publish, recover, workspace
from edgekit.sdk.folder import check_is_folder
from edgekit.sdk.kinds.triton.config import CONFIG

_ELSEWHERE = "name a new folder or a model repository with `-o`"


def check_repository(root: Path) -> None:
    """Triton takes every folder in it for a model, and stops at one that is not."""
    check_is_folder(root)
    recover(root)
    recover(root.resolve().parent)  # see `staging`
    if (root / CONFIG).exists():
        raise InputError(f"`{root}` is one model's folder", "name the repository above it with `-o`")
    for entry in sorted(root.glob("[!.]*")):
        is_model = (entry / CONFIG).exists() or versions_in(entry) or entry.name == "lost+found"
        if entry.is_dir() and not is_model and any(entry.iterdir()):
            raise InputError(f"`{root}` holds `{entry.name}`, which is not a model of Triton's", _ELSEWHERE)


def versions_in(model: Path) -> list[int]:
    return sorted(int(entry.name) for entry in model.glob("[0-9]*") if entry.name.isdecimal() and entry.is_dir())


def staging(root: Path) -> AbstractContextManager[Path]:
    """Beside the repository if a rename reaches there, since Triton takes even a hidden folder for a model."""
    return workspace(root, beside=True)


def add(finished: Path, root: Path, names: Iterable[str]) -> None:
    """Each model or version arrives in one rename, since a server may be watching."""
    publish(Swap(finished, root, (), list(names)))
