"""Clients that each send the next request as soon as the last is answered."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from time import perf_counter, process_time, sleep
from typing import Generic, TypeVar

from edgekit.benching.method import Method
from edgekit.benching.servers.connection import Connection, RemoteServer, RequestError
from edgekit.benching.stats import round_figure
from edgekit.bundle.measurement import Protocol, Serving
from edgekit.runners.devices.job import Timing

T = TypeVar("T")

_DEFAULT_ROUNDS = 3  # requests for each client, however slow the server
_PAUSE_S = 0.05  # after a failure, or a dead server would run up the count
_TRIES = 4
_SILENT_WAITS = 2  # of `--timeout`, with no success, end a run: `--runs 1000` could otherwise wait for days
_BUSY = 0.8  # of one core, which is all that Python's threads have
_REQUESTS_FOR_P99 = 1000

_log = logging.getLogger(__name__)


@dataclass
class LoadResult(Generic[T]):
    concurrency: int
    results: list[T] = field(default_factory=list)  # of the requests that succeeded
    errors: Counter[str] = field(default_factory=Counter)
    first_errors: dict[str, RequestError] = field(default_factory=dict)
    seconds: float = 0
    own_cpu_s: float = 0
    given_up: bool = False

    def serving(self, protocol: Protocol, model: str, version: str | None = None, tokens: int = 0) -> Serving:
        return Serving(
            protocol=protocol,
            model=model,
            model_version=version,
            concurrency=self.concurrency,
            requests=len(self.results) + self.errors.total(),
            seconds=round_figure(self.seconds),
            requests_per_second=round_figure(len(self.results) / self.seconds),
            tokens_per_second=round_figure(tokens / self.seconds) if tokens else None,
            errors=dict(self.errors.most_common()),
        )

    def notes(self, server: RemoteServer) -> Iterator[str]:
        for kind, error in self.first_errors.items():
            detail = server.sanitize(error.detail)
            yield f"{self.errors[kind]:,} failed as `{kind}` and are in no time or rate: {detail}"
        if self.given_up:
            yield f"the run ended early, as no request succeeded for {_SILENT_WAITS * server.timeout_s:g} s"
        if (count := len(self.results)) < _REQUESTS_FOR_P99:
            yield f"p99 rests on only {count} requests; `--runs {_REQUESTS_FOR_P99}` makes it firm"
        if self.own_cpu_s > _BUSY * self.seconds:
            yield "the client was busy nearly all the time, so the server may be faster than this"


def send_with_retries(server: RemoteServer, send: Callable[[Connection], T]) -> T:
    """One request before the timing. A server that fails now and then is still worth measuring."""
    with Connection(server) as connection:
        for _ in range(_TRIES - 1):
            try:
                return send(connection)
            except RequestError as error:
                if not error.is_transient:
                    raise
            sleep(_PAUSE_S)
        return send(connection)


def warm_up(server: RemoteServer, send: Callable[[Connection], T], concurrency: int, method: Method) -> None:
    """Each instance, and each size of batch, has a slow first call."""
    if seconds := method.timing(metered=False).warm_s:
        _run_clients(server, send, concurrency, Timing(seconds, 0, seconds, warm_s=0), concurrency)


def apply_load(
    server: RemoteServer, send: Callable[[Connection], T], concurrency: int, method: Method
) -> LoadResult[T]:
    """Raises the first RequestError if no request succeeds."""
    _log.info("Timing %s, %d at a time", server.address, concurrency)
    fewest = concurrency * (1 if method.runs or method.duration_s else _DEFAULT_ROUNDS)
    load = _run_clients(server, send, concurrency, method.timing(metered=False), fewest)
    if not load.results:
        raise next(iter(load.first_errors.values()))
    return load


def _run_clients(
    server: RemoteServer, send: Callable[[Connection], T], concurrency: int, timing: Timing, fewest: int
) -> LoadResult[T]:
    load = LoadResult[T](concurrency)
    lock, stop, sent = threading.Lock(), threading.Event(), 0
    faults: list[Exception] = []
    began = answered = perf_counter()

    def another() -> bool:
        nonlocal sent
        with lock:
            elapsed, sent = perf_counter() - began, sent + 1
            wanted = elapsed < timing.least_s or (sent <= timing.least_runs and elapsed < timing.most_s)
            return (wanted or sent <= fewest) and not stop.is_set() and not load.given_up

    def client() -> None:
        nonlocal answered
        with Connection(server) as connection:
            while another():
                try:
                    load.results.append(send(connection))
                    answered = perf_counter()
                except RequestError as error:
                    with lock:
                        load.errors[error.kind] += 1
                        load.first_errors.setdefault(error.kind, error)
                        load.given_up |= perf_counter() - answered > _SILENT_WAITS * server.timeout_s
                    sleep(_PAUSE_S)
                except Exception as fault:  # noqa: BLE001 - raised again by the caller's thread
                    faults.append(fault)
                    stop.set()

    clients = [threading.Thread(target=client, daemon=True) for _ in range(concurrency)]  # Ctrl-C waits for none
    cpu_before = process_time()
    try:
        for thread in clients:
            thread.start()
        for thread in clients:
            thread.join()
    finally:
        stop.set()
    load.seconds, load.own_cpu_s = perf_counter() - began, process_time() - cpu_before
    if faults:
        raise faults[0]
    return load
