"""The scheduler and the worker, which both run until they are interrupted."""

import asyncio
import logging
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from distributed import Scheduler, Security, Worker
from distributed.utils import get_ip

from edgekit import __version__
from edgekit.errors import MachineError
from edgekit.lab.cluster.address import SchedulerAddress
from edgekit.lab.cluster.connection import TIMEOUT_S, UnreachableError, check_scheduler, dask_settings, security_of
from edgekit.lab.hosts.host import Host
from edgekit.lab.hosts.messages import HostReply, HostRequest

_RETRY_EVERY_S = 2
_MOST_CALLERS = 64  # each run keeps one call waiting
_log = logging.getLogger(__name__)


class _WithoutHttp:
    """Dask has no setting against its HTTP server, which answers anyone, in clear."""

    def start_http_server(self, *arguments: Any, **options: Any) -> None:
        pass


class _Scheduler(_WithoutHttp, Scheduler):  # type: ignore[misc]  # Dask is not typed here
    pass


class _Worker(_WithoutHttp, Worker):  # type: ignore[misc]
    pass


def serve_scheduler(address: SchedulerAddress) -> None:
    async def serve() -> None:
        security = security_of(address)
        scheduler = _Scheduler(host=address.host, port=address.port, protocol="tls", security=security, dashboard=False)
        try:
            await scheduler
        except RuntimeError as error:
            hint = "give `--listen` an address of this machine, and a free port"
            raise MachineError(f"cannot listen at `{address}`: {error.__cause__ or error}", hint) from error
        async with scheduler:
            _log.info("Listening at %s", SchedulerAddress(address.host, scheduler.port, address.certificate))
            await scheduler.finished()

    with dask_settings():
        asyncio.run(serve())


def serve_worker(host: Host, address: SchedulerAddress, port: int = 0) -> None:
    """If the scheduler goes away, the worker waits for it to return, and its jobs go on meanwhile."""

    async def serve() -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_MOST_CALLERS))
        security = security_of(address)
        await _wait_for(address, security, UnreachableError)
        while True:
            async with await _join(host, address, security, port, scratch) as worker:
                _log.info("Joined the lab at %s as %s", address, host.name)
                await worker.finished()
            _log.warning("Lost the scheduler")
            await asyncio.sleep(_RETRY_EVERY_S)
            await _wait_for(address, security, MachineError)  # one that is stopping seems to refuse us

    with dask_settings(), tempfile.TemporaryDirectory(prefix="edgekit-worker-") as scratch:
        asyncio.run(serve())


async def _wait_for(address: SchedulerAddress, security: Security, transient: type[MachineError]) -> None:
    told = False
    while True:
        try:
            return await check_scheduler(address, security)
        except transient as error:
            if not told:
                _log.info("Waiting, since %s", error.message)
            told = True
            await asyncio.sleep(_RETRY_EVERY_S)


async def _join(host: Host, address: SchedulerAddress, security: Security, port: int, scratch: str) -> Worker:
    """After a host loses power, the scheduler keeps its name reserved until its heartbeat times out."""
    deadline, told = asyncio.get_running_loop().time() + 2 * TIMEOUT_S, False
    while True:
        worker = _Worker(
            str(address),
            name=host.name,
            host=address.host if address.is_loopback else get_ip(address.host),
            port=port,
            protocol="tls",
            security=security,
            nthreads=1,
            memory_limit=0,
            dashboard=False,
            local_directory=scratch,
        )
        worker.edgekit_host = host
        try:
            return await worker
        except RuntimeError as error:
            cause = str(error.__cause__ or error)
            if "name taken" not in cause:
                raise MachineError(f"the worker could not start: {cause}", "check `--port`") from error
            if asyncio.get_running_loop().time() > deadline:
                raise MachineError(f"the lab has a worker named `{host.name}`", "give another `--name`") from error
            if not told:
                _log.warning("The lab has a worker named %s; waiting for it to go, or give another `--name`", host.name)
            told = True
            await asyncio.sleep(_RETRY_EVERY_S)


# What a run calls on a worker. Dask passes `dask_worker`, and its event loop must not be held up.


def greeting(dask_worker: Worker) -> tuple[str, str]:
    """Runs of every version ask this first, so its module, name and result must never change."""
    return dask_worker.edgekit_host.name, __version__


async def exchange(request: HostRequest, dask_worker: Worker) -> HostReply:
    return await asyncio.to_thread(dask_worker.edgekit_host.exchange, request)


async def run_in_thread(work: Callable[..., Any], *arguments: Any) -> Any:
    return await asyncio.to_thread(work, *arguments)
