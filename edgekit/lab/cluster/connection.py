"""Dask's settings, TLS and the check that a scheduler answers, shared by the scheduler, workers and runs."""

import asyncio
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

import dask
from distributed import Security, rpc

from edgekit.errors import MachineError
from edgekit.lab.cluster.address import SchedulerAddress
from edgekit.lab.cluster.authority import authority_of, own_certificate

TIMEOUT_S = 60

_GREETING_S = 10
_LOGGERS = ("distributed", "distributed.client", "tornado", "tornado.application")  # Dask gives each its own level
_SETTINGS = {
    "distributed.scheduler.http.routes": [],  # they are never served, and take time to import
    "distributed.worker.http.routes": [],
    "distributed.scheduler.worker-ttl": f"{TIMEOUT_S}s",
    "distributed.scheduler.reuse-broadcast-comm": True,  # or each call costs a TLS handshake
    "distributed.comm.timeouts.connect": f"{_GREETING_S}s",
    "distributed.worker.profile.enabled": False,  # these two would wake up a hundred times a second
    "distributed.admin.tick.interval": "1s",
}


class UnreachableError(MachineError):
    """Nothing listens at the scheduler's address."""


@contextmanager
def dask_settings() -> Iterator[None]:
    loggers = [] if os.environ.get("EDGEKIT_DEBUG") else list(map(logging.getLogger, _LOGGERS))
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL + 1)  # what matters comes to us as an exception
    try:
        with dask.config.set(_SETTINGS):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def security_of(address: SchedulerAddress) -> Security:
    file = address.certificate or own_certificate()
    authority, own = authority_of(file), str(file)
    files = {f"tls_{role}_{part}": own for role in ("client", "scheduler", "worker") for part in ("cert", "key")}
    return Security(require_encryption=True, tls_ca_file=authority, **files)


async def check_scheduler(address: SchedulerAddress, security: Security) -> None:
    """Dask would try for ever, and never say whether the scheduler is absent or refuses our certificate."""
    try:
        _, writer = await asyncio.wait_for(asyncio.open_connection(address.host, address.port), _GREETING_S)
        writer.close()
    except OSError as error:
        hint = "check the address, and that `edgekit lab scheduler` runs there"
        raise UnreachableError(f"no scheduler answers at `{address}`", hint) from error
    try:
        async with rpc(str(address), connection_args=security.get_connection_args("client"), timeout=5) as scheduler:
            await asyncio.wait_for(scheduler.ncores(), _GREETING_S)
    except Exception as error:  # a failed handshake comes as one of many kinds
        hint = (
            "give `--certificate` a file from the same folder as the scheduler's; "
            "a scheduler started without one accepts only its own user, also without one"
        )
        message = f"the scheduler at `{address}` refused the connection, or is not this lab's"
        raise MachineError(message, hint) from error
