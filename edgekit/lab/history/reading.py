"""`edgekit.lab.results` and `edgekit.lab.runs`."""

import json
import os
from pathlib import Path

from edgekit.documents import read_text
from edgekit.errors import InputError
from edgekit.lab.history.store import DEFAULT_STORE, Store
from edgekit.lab.records import Result, Run
from edgekit.paths import user_path

RunName = str | int | os.PathLike[str]

MOST_EARLIER_RUNS = 30


def runs(*, store: str | os.PathLike[str] = DEFAULT_STORE) -> list[Run]:
    """All the runs in a store, the oldest first."""
    with Store.open(store) as saved:
        return saved.runs()


def results(run: RunName = "latest", *, store: str | os.PathLike[str] = DEFAULT_STORE) -> list[Result]:
    """One for each job of a run, finished or not.

    `run` is a name, a number, `latest`, `previous`, or a `.json` file that `edgekit lab results --json` wrote.
    """
    if is_file(run):
        return _exported(user_path(str(run)))
    with Store.open(store) as saved:
        return saved.results(saved.find(str(run)).number)


def up_to(run: RunName, store: str | os.PathLike[str]) -> list[tuple[Run, list[Result]]]:
    """The run, after those just before it. A file has no history."""
    if is_file(run):
        return []
    with Store.open(store) as saved:
        last = saved.find(str(run)).number
        chosen = [each for each in saved.runs() if each.number <= last][-MOST_EARLIER_RUNS - 1 :]
        return [(each, saved.results(each.number)) for each in chosen]


def is_file(run: RunName) -> bool:
    return str(run).lower().endswith(".json")


def _exported(file: Path) -> list[Result]:
    try:
        if found := [Result.from_flat(flat) for flat in json.loads(read_text(file))]:
            return found
        raise ValueError
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"`{file}` holds no lab results", "write it with `edgekit lab results --json`") from error
