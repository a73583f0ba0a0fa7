"""A run's side of the lab: the workers that are there, and calls to each.

Jobs travel in `Client.run`, a host's worth at a time. As tasks they would queue behind busy devices, run again when
a worker returned, and cost ten times the CPU.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from distributed import Client

from edgekit import __version__
from edgekit.errors import EdgekitError, MachineError
from edgekit.lab.cluster import serving
from edgekit.lab.cluster.address import SchedulerAddress
from edgekit.lab.cluster.connection import TIMEOUT_S, check_scheduler, dask_settings, security_of
from edgekit.lab.hosts import bundle_cache
from edgekit.lab.hosts.execution import outcome_of
from edgekit.lab.hosts.messages import Assignment, HostLink, HostLostError, HostReply, HostRequest
from edgekit.lab.records import Outcome

_FIRST_GREETING_S = 10
_ASK_AGAIN_S = 600  # for a bundle, which a worker may have thrown away
_SAME_VERSION = "install the same version of edgekit on every host, and restart its worker"
_log = logging.getLogger(__name__)


class _SchedulerLostError(MachineError):
    pass


@contextmanager
def connect_workers(address: SchedulerAddress) -> Iterator[Callable[[], Sequence[HostLink]]]:
    with dask_settings():
        security = security_of(address)
        asyncio.run(check_scheduler(address, security))
        with Client(str(address), security=security, set_as_default=False) as client:
            pool = ThreadPoolExecutor(32)
            try:
                yield _WorkerRegistry(client, pool).links
            finally:
                pool.shutdown(wait=False, cancel_futures=True)


def _call_with_timeout(client: Client, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    async def call() -> Any:  # on the client's own loop, its methods are coroutines
        return await method(*arguments, **options)

    return client.sync(call, callback_timeout=TIMEOUT_S)


def _addresses(client: Client) -> list[str]:
    try:
        return list(_call_with_timeout(client, client.nthreads))
    except Exception as error:
        hint = "when it is back, run the plan to resume"
        raise _SchedulerLostError("the scheduler stopped answering", hint) from error


class _RemoteHost:
    def __init__(self, client: Client, address: str) -> None:
        self._client, self._address, self.name = client, address, address
        self._cached_until: dict[str, float] = {}
        self.name, self.version = self._call(serving.greeting)

    def exchange(self, request: HostRequest) -> HostReply:
        failed_uploads = {each.ticket: fault for each in request.assignments if (fault := self._upload(each))}
        assignments = [each for each in request.assignments if each.ticket not in failed_uploads]
        reply = self._call(serving.exchange, replace(request, assignments=assignments))
        return replace(reply, finished=reply.finished | failed_uploads)

    def _upload(self, assignment: Assignment) -> Outcome | None:
        digest, upload = assignment.bundle_sha256, secrets.token_hex(8)
        if time.monotonic() < self._cached_until.get(digest, 0):
            return None
        try:
            if not self._call(serving.run_in_thread, bundle_cache.is_cached, digest):
                _log.info("Sending %s to %s", Path(assignment.bundle).name, self.name)
                for chunk in bundle_cache.read_chunks(Path(assignment.bundle)):
                    self._call(serving.run_in_thread, bundle_cache.receive_chunk, upload, chunk)
                self._call(serving.run_in_thread, bundle_cache.commit_upload, upload, digest)
        except (HostLostError, _SchedulerLostError):
            raise
        except EdgekitError as error:
            return outcome_of(error)
        self._cached_until[digest] = time.monotonic() + _ASK_AGAIN_S
        return None

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            answers = _call_with_timeout(self._client, self._client.run, function, *arguments, workers=[self._address])
            return answers[self._address]
        except EdgekitError:
            raise
        except Exception as error:  # a broken connection comes as one of many kinds
            _addresses(self._client)  # if the scheduler has gone, the jobs go on, and must not count as lost
            hint = "check that `edgekit lab worker` runs there, and that the scheduler can reach its port"
            raise HostLostError(f"the worker `{self.name}` stopped answering ({type(error).__name__})", hint) from error


class _WorkerRegistry:
    """Workers are greeted in the background, so that a frozen one holds up no other."""

    def __init__(self, client: Client, pool: ThreadPoolExecutor) -> None:
        self._client, self._pool = client, pool
        self._greeted: dict[str, Future[_RemoteHost | None]] = {}
        self._other_versions: list[str] = []
        self.links()
        wait(self._greeted.values(), _FIRST_GREETING_S)
        if self._other_versions and not self.links():
            raise MachineError(self._other_versions[0], _SAME_VERSION)

    def links(self) -> list[_RemoteHost]:
        addresses = _addresses(self._client)
        self._greeted = {each: self._greeted.get(each) or self._pool.submit(self._greet, each) for each in addresses}
        return [worker for future in self._greeted.values() if future.done() and (worker := future.result())]

    def _greet(self, address: str) -> _RemoteHost | None:
        with suppress(HostLostError):
            worker = _RemoteHost(self._client, address)
            if worker.version == __version__:
                return worker
            mismatch = f"the worker `{worker.name}` has edgekit {worker.version}, and this run has {__version__}"
            self._other_versions.append(mismatch)
            _log.warning("%s, so it is left out; %s", mismatch, _SAME_VERSION)
            return None
        _log.warning("Leaving out the worker at %s: it is not edgekit's, or the scheduler cannot reach it", address)
        return None
