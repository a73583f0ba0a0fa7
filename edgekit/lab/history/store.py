"""The SQLite file of runs, jobs, attempts and results, which `edgekit.lab.runs` and `results` read."""

import json
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from edgekit import __version__
from edgekit.bundle.measurement import Measurement
from edgekit.documents import read_text
from edgekit.errors import InputError, MachineError, choices_hint
from edgekit.lab.records import LabJob, Outcome, Result, Run
from edgekit.lab.selectors import DeviceId
from edgekit.paths import UserPath, user_path

FORMAT_VERSION = 1
DEFAULT_STORE = "edgekit-lab.sqlite"

_APPLICATION_ID = int.from_bytes(b"EKLB")
_RELATIVE = ("latest", "previous")
_SCHEMA = (
    """CREATE TABLE runs (number INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, name TEXT, plan TEXT NOT NULL,
        identity TEXT NOT NULL, started REAL NOT NULL, edgekit TEXT NOT NULL)""",
    """CREATE TABLE jobs (run INTEGER NOT NULL REFERENCES runs, number INTEGER NOT NULL, label TEXT NOT NULL,
        bundle_sha256 TEXT, job TEXT NOT NULL, PRIMARY KEY (run, number))""",
    """CREATE TABLE attempts (ticket TEXT PRIMARY KEY, run INTEGER NOT NULL, job INTEGER NOT NULL, host TEXT NOT NULL,
        device TEXT NOT NULL, status TEXT, error TEXT, started REAL, ended REAL)""",
    "CREATE INDEX attempts_of_job ON attempts (run, job)",
    """CREATE TABLE results (run INTEGER NOT NULL, job INTEGER NOT NULL, status TEXT NOT NULL, error TEXT, hint TEXT,
        host TEXT, device TEXT, device_fingerprint TEXT, started REAL, ended REAL, measurement TEXT,
        PRIMARY KEY (run, job))""",
    "CREATE TABLE set_aside (run INTEGER NOT NULL, host TEXT NOT NULL, device TEXT NOT NULL, reason TEXT NOT NULL)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
_RUNS = """SELECT number, key, name, plan, started,
    (SELECT count(*) FROM jobs WHERE run = runs.number) AS jobs,
    (SELECT count(*) FROM results WHERE run = runs.number) AS finished,
    (SELECT count(*) FROM results WHERE run = runs.number AND status = 'measured') AS measured FROM runs"""
_RESULTS = """SELECT jobs.run, jobs.job, coalesce(status, 'pending') AS status, error, hint, host, device AS ran_on,
    started, ended, measurement,
    (SELECT count(status) FROM attempts WHERE run = jobs.run AND job = jobs.number) AS attempts
    FROM jobs LEFT JOIN results ON results.run = jobs.run AND results.job = jobs.number
    WHERE jobs.run = ? ORDER BY jobs.number"""
RunName = int | UserPath

MOST_EARLIER_RUNS = 30


def check_run_name(name: str | None) -> None:
    if name is not None and (not name or name != name.strip() or name in _RELATIVE or name.lower().endswith(".json")):
        raise InputError(f"a run cannot be named `{name}`", "use a commit or a release, such as `v1.2`")


class Store:
    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self.path, self._connection = path, connection
        connection.row_factory = sqlite3.Row

    @classmethod
    @contextmanager
    def open(cls, file: UserPath, create: bool = False) -> Iterator["Store"]:
        path = user_path(file)
        if not create and not path.exists():
            raise InputError(f"there are no results in `{path}`", "run a plan first, or name the file with `--store`")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with closing(sqlite3.connect(path, 60, isolation_level=None, check_same_thread=False)) as connection:
                store = cls(path, connection)
                store._prepare(create)
                yield store
        except sqlite3.OperationalError as error:
            raise MachineError(f"could not use `{path}`: {error}", "check its disk and permissions") from error
        except sqlite3.DatabaseError as error:
            raise InputError(f"`{path}` cannot be read: {error}", "name another file with `--store`") from error

    def execute(self, statement: str, *values: Any) -> sqlite3.Cursor:
        return self._connection.execute(statement, values)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """One transaction. It must write before it reads, or it would not wait for another writer."""
        self.execute("BEGIN")
        with self._connection:
            yield

    def runs(self) -> list[Run]:
        return self._runs("ORDER BY number")

    def find(self, name: str | int) -> Run:
        """The newest run of that name, the one of that number, `latest` or `previous`."""
        runs, text = self.runs(), str(name).strip()
        relative = dict(zip(_RELATIVE, reversed(runs), strict=False))
        named = {run.name: run for run in runs if run.name}
        if found := (relative | {str(run.number): run for run in runs} | named).get(text):
            return found
        hint = choices_hint(text, [*relative, *reversed(named)]) if runs else "run a plan first"
        raise InputError(f"`{self.path}` has no run `{text}`", f"{hint} (`edgekit lab runs` lists them)")

    def newest_of(self, identity: str) -> Run | None:
        return next(iter(self._runs("WHERE identity = ? ORDER BY number DESC LIMIT 1", identity)), None)

    def results(self, run: int) -> list[Result]:
        return [
            Result.model_validate(
                dict(row)
                | {"job": LabJob.model_validate_json(row["job"])}
                | {"measurement": row["measurement"] and Measurement.model_validate_json(row["measurement"])}
            )
            for row in self.execute(_RESULTS, run)
        ]

    def add_run(
        self, key: str, name: str | None, plan: str, identity: str, jobs: Sequence[tuple[LabJob, Outcome | None]]
    ) -> "RunWriter":
        """A job whose model was refused comes with that as its outcome."""
        with self.transaction():
            values = key, name, plan, identity, time.time(), __version__
            number = self.execute("INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?)", *values).lastrowid
            assert number
            writer = RunWriter(self, number, key)
            for job, outcome in jobs:
                row = number, job.number, job.case, job.bundle_sha256, job.model_dump_json()
                self.execute("INSERT INTO jobs VALUES (?, ?, ?, ?, ?)", *row)
                if outcome:
                    writer.finish(job, None, outcome)
        return writer

    def _runs(self, clause: str, *values: Any) -> list[Run]:
        aside = "SELECT host || '/' || device || ': ' || reason FROM set_aside WHERE run = ?"
        return [
            Run(**row, set_aside=tuple(line for (line,) in self.execute(aside, row["number"])))
            for row in self.execute(f"{_RUNS} {clause}", *values).fetchall()
        ]

    def _prepare(self, create: bool) -> None:
        if create:
            self.execute("BEGIN IMMEDIATE")
            with self._connection:
                if not self.execute("SELECT 1 FROM sqlite_master").fetchone():
                    for statement in _SCHEMA:
                        self.execute(statement)
        if self.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise InputError(f"`{self.path}` is not a store of edgekit's", "name another file with `--store`")
        if (version := self.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
            message = f"`{self.path}` has store format {version}; this edgekit reads {FORMAT_VERSION}"
            raise InputError(message, "upgrade edgekit")
        if create:  # readers do not hold up a run, and a killed process loses no commit
            self.execute("PRAGMA journal_mode = WAL")
            self.execute("PRAGMA synchronous = NORMAL")


class RunWriter:
    """Records one run's attempts and results for its dispatcher."""

    def __init__(self, store: Store, run: int, key: str) -> None:
        self._store, self._run, self.key = store, run, key
        self.transaction = store.transaction

    def results(self) -> list[Result]:
        return self._store.results(self._run)

    def open_tickets(self) -> dict[int, tuple[str, DeviceId]]:
        """By job, the attempts that were in progress when the run was killed."""
        query = "SELECT job, ticket, host, device FROM attempts WHERE run = ? AND status IS NULL"
        rows = self._store.execute(query, self._run)
        return {job: (ticket, DeviceId(host, device)) for job, ticket, host, device in rows}

    def begin(self, ticket: str, job: LabJob, device_id: DeviceId) -> None:
        self._insert("INSERT INTO attempts", ticket, self._run, job.number, *device_id, None, None, None, None)

    def withdraw(self, ticket: str) -> None:
        self._store.execute("DELETE FROM attempts WHERE ticket = ?", ticket)

    def end(self, ticket: str, job: LabJob, device_id: DeviceId, outcome: Outcome) -> None:
        found = outcome.status, outcome.error, outcome.started, outcome.ended
        self._insert("REPLACE INTO attempts", ticket, self._run, job.number, *device_id, *found)

    def finish(self, job: LabJob, device_id: DeviceId | None, outcome: Outcome) -> None:
        verdict = outcome.status, outcome.error, outcome.hint
        where = *(device_id or (None, None)), outcome.device_fingerprint
        found = outcome.started, outcome.ended, outcome.measurement and outcome.measurement.model_dump_json()
        self._insert("INSERT INTO results", self._run, job.number, *verdict, *where, *found)

    def set_aside(self, device_id: DeviceId, reason: str) -> None:
        self._insert("INSERT INTO set_aside", self._run, *device_id, reason)

    def _insert(self, into: str, *values: Any) -> None:
        self._store.execute(f"{into} VALUES ({', '.join('?' * len(values))})", *values)


def runs(*, store: UserPath = DEFAULT_STORE) -> list[Run]:
    """All the runs in a store, the oldest first."""
    with Store.open(store) as saved:
        return saved.runs()


def results(run: RunName = "latest", *, store: UserPath = DEFAULT_STORE) -> list[Result]:
    """One for each job of a run, finished or not.

    `run` is a name, a number, `latest`, `previous`, or a `.json` file that `edgekit lab results --json` wrote.
    """
    if is_export(run):
        return _read_exported(user_path(str(run)))
    with Store.open(store) as saved:
        return saved.results(saved.find(str(run)).number)


def history_up_to(run: RunName, store: UserPath) -> list[tuple[Run, list[Result]]]:
    """The latest runs up to this one, the oldest first. An exported file has no history."""
    if is_export(run):
        return []
    with Store.open(store) as saved:
        last = saved.find(str(run)).number
        chosen = [each for each in saved.runs() if each.number <= last][-MOST_EARLIER_RUNS - 1 :]
        return [(each, saved.results(each.number)) for each in chosen]


def is_export(run: RunName) -> bool:
    return str(run).lower().endswith(".json")


def _read_exported(file: Path) -> list[Result]:
    try:
        if found := [Result.from_flat(flat) for flat in json.loads(read_text(file))]:
            return found
        raise ValueError
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"`{file}` holds no lab results", "write it with `edgekit lab results --json`") from error
