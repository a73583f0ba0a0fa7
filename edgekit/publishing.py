"""Puts finished files in place, in one folder or several: all of them or none, even if the process is killed.

Work is done in a locked scratch folder. Before the first rename, each scratch folder gets a journal of its renames, and
renaming any one journal commits them all. Whoever finds a scratch folder unlocked undoes what was not committed.
"""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from edgekit.errors import InputError, writing

HIDDEN = ".edgekit-"
_SCRATCH = f"{HIDDEN}work-"
_LOCK, _OPEN, _SETTLED, _RETIRED = "lock", "journal.json", "settled.json", "retired"
_LOCK_TIMEOUT_S = 60  # for another process that is in the middle of its renames


class Swap(NamedTuple):
    """Files or folders that leave a destination and arrive in it, in this order, by their names relative to it."""

    finished: Path  # in a workspace
    destination: Path
    leaving: Sequence[str]
    arriving: Sequence[str]


class _Journal(NamedTuple):
    """Paths are relative to the scratch folder, so that they hold when a volume is mounted elsewhere."""

    finished: str
    destination: str
    leaving: list[str]
    arriving: dict[str, str]  # with their digests
    group: list[str]  # the scratch folders that commit together


@contextmanager
def workspace(destination: Path, beside: bool = False) -> Iterator[Path]:
    """A scratch folder inside the destination, so that publishing is a matter of renames even on a mounted volume.

    With `beside` it lies in the folder above, if a rename reaches from there.
    """
    created = [path for path in (destination, *destination.parents) if not path.exists()]
    try:
        with writing(destination), ExitStack() as stack:
            destination.mkdir(parents=True, exist_ok=True)
            recover(destination)
            work = None
            if beside:
                with suppress(OSError), ExitStack() as attempt, _scratch(destination) as inside:
                    outside = attempt.enter_context(_scratch(destination.resolve().parent))
                    work = inside.replace(outside / inside.name)
                    stack.push(attempt.pop_all())
            yield work or stack.enter_context(_scratch(destination))
    finally:
        for path in created:
            with suppress(OSError):  # it stays if something now fills it
                path.rmdir()


def publish(*swaps: Swap) -> None:
    """Make all the swaps or none. Each needs a workspace of its own."""
    group = [next(path for path in swap.finished.parents if _is_scratch(path)) for swap in swaps]
    try:
        journals = [_write_journal(swap, scratch, group) for swap, scratch in zip(swaps, group, strict=True)]
        for swap, scratch, journal in zip(swaps, group, journals, strict=True):
            for name in swap.leaving:
                _move(swap.destination / name, scratch / _RETIRED / name)
            for name in swap.arriving:
                _move(swap.finished / name, swap.destination / name)
            _prune(scratch.resolve(), journal)
        (group[0] / _OPEN).replace(group[0] / _SETTLED)
    finally:
        _settle(group)


def recover(folder: Path) -> None:
    """Undo what a killed command left half done in this folder, and remove its scratch folders."""
    try:
        found = [entry for entry in folder.iterdir() if _is_scratch(entry)]
    except OSError:  # a missing folder is for the caller to report
        return
    for scratch in found:
        with writing(folder):
            try:
                _recover_group(scratch)
            except OSError:  # a live command holds it, or this user may not write here
                if os.path.exists(scratch / _OPEN):  # noqa: PTH110 - `Path.exists` raises on another user's folder
                    raise


def _recover_group(scratch: Path) -> None:
    from filelock import FileLock

    group = _group_of(scratch)
    with ExitStack() as locks:
        for each in group:
            locks.enter_context(FileLock(each / _LOCK, timeout=_LOCK_TIMEOUT_S if (each / _OPEN).exists() else 0))
        _settle(group)
        _remove(group, locks)


@contextmanager
def _scratch(home: Path) -> Iterator[Path]:
    from filelock import FileLock

    with ExitStack() as lock:
        while True:
            scratch = home / Path(tempfile.mkdtemp(prefix=_SCRATCH, dir=home)).name
            with suppress(FileNotFoundError):
                lock.enter_context(FileLock(scratch / _LOCK))
                if (scratch / _LOCK).exists():  # or another command took it for abandoned, just before the lock
                    break
        try:
            (scratch / "new").mkdir()
            yield scratch / "new"
        finally:
            _settle(_group_of(scratch))  # if this fails, the folder stays for the next command
            _remove([scratch], lock)


def _remove(group: Sequence[Path], locks: ExitStack) -> None:
    locks.close()  # Windows deletes no open file
    for scratch in group:
        shutil.rmtree(scratch, ignore_errors=True)


def _is_scratch(path: Path) -> bool:
    return path.name.startswith(_SCRATCH) and path.is_dir() and not path.is_symlink()


def _group_of(scratch: Path) -> list[Path]:
    """The scratch folders that commit with this one. Sorted, so that every process locks them in the same order."""
    journal = _read_journal(scratch / _OPEN) or _read_journal(scratch / _SETTLED)
    named = {(scratch / name).resolve() for name in (".", *(journal.group if journal else ()))}
    return sorted(filter(_is_scratch, named))


def _write_journal(swap: Swap, scratch: Path, group: Sequence[Path]) -> _Journal:
    finished, destination, *others = (
        os.path.relpath(path.resolve(), scratch.resolve()) for path in (swap.finished, swap.destination, *group)
    )
    arriving = {name: _digest(swap.finished / name) for name in swap.arriving}
    draft = scratch / "draft.json"
    journal = _Journal(finished, destination, list(swap.leaving), arriving, others)
    draft.write_text(json.dumps(journal._asdict()))
    draft.replace(scratch / _OPEN)
    return journal


def _read_journal(file: Path) -> _Journal | None:
    try:
        return _Journal(**json.loads(file.read_bytes()))
    except FileNotFoundError:
        return None
    except (ValueError, TypeError) as error:
        message = f"`{file}`, the record of an unfinished command, is damaged"
        raise InputError(message, f"delete its folder; any earlier files are in its `{_RETIRED}`") from error


def _settle(group: Sequence[Path]) -> None:
    """Roll back the renames unless they were committed. This is safe to kill at any point, and to run again."""
    journals = {scratch: journal for scratch in group if (journal := _read_journal(scratch / _OPEN))}
    if not any((scratch / _SETTLED).exists() for scratch in group):
        for scratch, journal in journals.items():
            _undo(scratch.resolve(), journal)
    for scratch in journals:
        (scratch / _OPEN).replace(scratch / _SETTLED)


def _undo(scratch: Path, journal: _Journal) -> None:
    """Reverse a journal's renames. Whatever the user has changed or put there since stays."""
    destination = (scratch / journal.destination).resolve()
    moves: list[tuple[Path, Path, str | None]] = [
        *((scratch / _RETIRED / name, destination / name, None) for name in journal.leaving),
        *((destination / name, scratch / journal.finished / name, digest) for name, digest in journal.arriving.items()),
    ]
    for source, target, digest in reversed(moves):
        is_due = os.path.lexists(source) and not os.path.lexists(target)
        if is_due and _is_confined(scratch, source, target) and (digest is None or digest == _digest(source)):
            _move(source, target)
    _prune(scratch, journal)


def _prune(scratch: Path, journal: _Journal) -> None:
    """Remove the folders that the renames left empty."""
    destination = (scratch / journal.destination).resolve()
    parents = {parent for name in (*journal.leaving, *journal.arriving) for parent in Path(name).parents[:-1]}
    for parent in sorted(parents, reverse=True):
        if _is_confined(scratch, destination / parent):
            with suppress(OSError):
                (destination / parent).rmdir()


def _is_confined(scratch: Path, *paths: Path) -> bool:
    """A journal may come with somebody else's bundle, so it reaches nothing outside the folder that it lies in."""
    return all(path.name != ".." and path.parent.resolve().is_relative_to(scratch.parent) for path in paths)


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)


def _digest(path: Path) -> str:
    whole = hashlib.sha256()
    for file in filter(Path.is_file, (path, *sorted(path.rglob("*")))):
        with file.open("rb") as stream:
            whole.update(os.fsencode(file.relative_to(path)) + hashlib.file_digest(stream, "sha256").digest())
    return whole.hexdigest()
