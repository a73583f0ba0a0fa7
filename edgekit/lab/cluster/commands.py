"""`edgekit.lab.scheduler`, `worker` and `certificates`."""

import re
import socket
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing
from importlib.util import find_spec
from pathlib import Path

from edgekit.errors import InputError, MachineError
from edgekit.lab.cluster.address import SchedulerAddress
from edgekit.lab.hosts.bundle_cache import cache_path
from edgekit.lab.hosts.discovery import DeviceWatcher, parse_tags
from edgekit.lab.hosts.execution import JobExecutor
from edgekit.lab.hosts.host import Host
from edgekit.lab.hosts.messages import HostLink
from edgekit.lab.selectors import HOST_NAME, Selector
from edgekit.paths import Paths, UserPath, user_path
from edgekit.runners.devices.harness import HarnessOptions


def certificates(folder: UserPath, names: Sequence[str], *, days: int = 730) -> list[Path]:
    """Write a certificate for each host or person, signed by the folder's authority, and give their paths."""
    _need_extra()
    from edgekit.lab.cluster.authority import issue

    return issue(user_path(folder), names, days)


def scheduler(*, listen: str = "127.0.0.1", certificate: UserPath | None = None) -> None:
    """Run the scheduler that connects a lab's workers and runs, until interrupted."""
    address = SchedulerAddress.parse(listen, certificate)
    _need_extra()
    from edgekit.lab.cluster.serving import serve_scheduler

    serve_scheduler(address)


def worker(
    *,
    scheduler: str = "127.0.0.1",
    certificate: UserPath | None = None,
    name: str | None = None,
    devices: Sequence[str] = ("adb",),
    tags: Sequence[str] = (),
    libraries: Paths = (),
    port: int = 0,
) -> None:
    """Offer this machine's devices to a lab, until interrupted. The arguments are the flags of `edgekit lab worker`."""
    address, name = SchedulerAddress.parse(scheduler, certificate), name or socket.gethostname()
    if not re.fullmatch(HOST_NAME, name):
        raise InputError(f"a worker cannot be named `{name}`", "give `--name` letters, digits, dots and dashes")
    offered = list(map(Selector.parse, devices))
    if wrong := next((each for each in offered if each.host or not (each.unlisted or str(each) == "adb")), None):
        raise InputError(f"a worker cannot offer `{wrong}`", "write `adb` for all that adb has, `local` or `ssh:HOST`")
    libraries = HarnessOptions.parse("auto", libraries).libraries
    executor = JobExecutor(lambda assignment: cache_path(assignment.bundle_sha256), libraries)
    _need_extra()
    from edgekit.lab.cluster.serving import serve_worker

    unlisted = [each.unlisted for each in offered if each.unlisted]
    watcher = DeviceWatcher(unlisted, len(unlisted) < len(offered), parse_tags(tags))
    with watcher, closing(Host(name, watcher, executor)) as host:
        serve_worker(host, address, port)


def hosts_at(scheduler: str, certificate: UserPath | None) -> AbstractContextManager[Callable[[], Sequence[HostLink]]]:
    address = SchedulerAddress.parse(scheduler, certificate)
    _need_extra()
    from edgekit.lab.cluster.client import connect_workers

    return connect_workers(address)


def _need_extra() -> None:
    if not (find_spec("distributed") and find_spec("cryptography")):
        hint = "install edgekit with the extra `lab`, as in `pip install '.[lab]'`"
        raise MachineError("a lab of several hosts needs Dask and cryptography", hint)
