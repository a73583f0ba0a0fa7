"""`edgekit.lab.run`: starts or resumes a run, and polls the hosts until every job has a result."""

import hashlib
import logging
import os
import secrets
import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from edgekit.bundle.folder import checksum
from edgekit.device_profiles import load_profile
from edgekit.errors import InputError
from edgekit.lab.cluster.commands import hosts_at
from edgekit.lab.history.store import DEFAULT_STORE, RunWriter, Store, check_run_name
from edgekit.lab.hosts.discovery import DeviceWatcher
from edgekit.lab.hosts.execution import JobExecutor
from edgekit.lab.hosts.host import Host
from edgekit.lab.hosts.messages import Call, HostLink, HostLostError
from edgekit.lab.hosts.shelf import bundle_digest
from edgekit.lab.records import LabJob, Result
from edgekit.lab.running.dispatcher import Dispatcher, Progress
from edgekit.lab.running.jobs import Offers, expand, matching, no_device, with_bundles
from edgekit.lab.running.plan import LabPlan, read_plan
from edgekit.lab.selectors import DeviceId, Offer
from edgekit.paths import Paths
from edgekit.runners.devices.harness import HarnessOptions
from edgekit.runners.devices.session import BusyError, lock_device

File = str | os.PathLike[str]
Links = Callable[[], Sequence[HostLink]]

_TICK_S = 0.5
_log = logging.getLogger(__name__)


def run(
    plan: File,
    *,
    name: str | None = None,
    resume: bool = True,
    store: File = DEFAULT_STORE,
    scheduler: str | None = None,
    certificate: File | None = None,
    libraries: Paths = (),
    show: Callable[[Progress], None] | None = None,
) -> list[Result]:
    """Measure a plan's jobs, on this machine's devices or on those of a scheduler's workers.

    The arguments are the flags of `edgekit lab run`, and `show` is told of progress. A job that fails is a result
    like any other. Raises InputError for a bad plan, and MachineError if the lab or the store fails.
    """
    read = read_plan(plan)
    check_run_name(name)
    with _lab(read, scheduler, certificate, libraries) as links, ExitStack() as held:
        saved, identity = held.enter_context(Store.open(store, create=True)), _identity(read, name)
        writer = _resume(saved, identity, held) if resume else None
        if not writer:
            offers = _offers(links())
            if not any(matching(selector, read, offers) for selector, _ in read.devices):
                raise no_device(read, offers)
            key = secrets.token_hex(8)
            held.enter_context(lock_device(f"run {key}"))
            writer = saved.add_run(key, name, read.path.name, identity, with_bundles(expand(read, offers), read))
        _HostPoller(Dispatcher(writer, read.policy, read.groups), writer.key).poll(links, show)
        return writer.results()


def jobs(plan: File, *, scheduler: str | None = None, certificate: File | None = None) -> list[LabJob]:
    """The jobs of a plan, as `edgekit lab run --dry-run` lists them. Nothing is converted, measured or written."""
    read = read_plan(plan)
    with _lab(read, scheduler, certificate, ()) as links:
        return expand(read, _offers(links()))


@contextmanager
def _lab(plan: LabPlan, scheduler: str | None, certificate: File | None, libraries: Paths) -> Iterator[Links]:
    if scheduler:
        if libraries:
            _log.warning("Each worker uses its own `--libraries`, not those given here")
        with hosts_at(scheduler, certificate) as links:
            yield links
        return
    named = [selector for selector, _ in plan.devices]
    name = socket.gethostname()
    if elsewhere := next((selector for selector in named if selector.host not in (None, name)), None):
        raise InputError(f"`{elsewhere}` is on another host", "name that lab with `--scheduler`")
    # Asking adb starts its server, so a plan that needs no phone does not.
    members = [each for one in named for each in plan.groups.get(one.value.casefold(), [one])]
    unlisted = list(dict.fromkeys(filter(None, (selector.unlisted for selector in named + members))))
    executor = JobExecutor(lambda order: Path(order.bundle), HarnessOptions.parse("auto", libraries).libraries)
    watcher = DeviceWatcher(unlisted, not all(selector.unlisted for selector in members), {})
    with watcher, closing(Host(name, watcher, executor)) as host:
        yield lambda: [host]


def _offers(links: Sequence[HostLink]) -> Offers:
    offers: dict[DeviceId, Offer] = {}
    for link in links:
        with suppress(HostLostError):
            offers |= {
                DeviceId(link.name, name): offer for name, offer in (link.exchange(Call("")).offers or {}).items()
            }
    return offers


def _identity(plan: LabPlan, name: str | None) -> str:
    """A hash of what is measured. A run resumes only if that is unchanged; its waits and retries may differ."""
    files = [Path(model.arguments["model"]) for model in plan.models.values()]
    profiles = [
        *(profile for _, profiles in plan.devices for profile in profiles),
        *filter(None, (model.profile for model in plan.models.values())),
    ]
    facts = (
        (name, plan.path.resolve(), plan.models, plan.devices, plan.groups, plan.settings, plan.repeats),
        [(label, bundle_digest(bundle.path)) for label, bundle in plan.bundles.items()],
        [checksum(file) for file in files if file.is_file()],
        [load_profile(profile).model_dump_json() for profile in dict.fromkeys(profiles)],
    )
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _resume(store: Store, identity: str, held: ExitStack) -> RunWriter | None:
    """The newest run of this plan, if it is unfinished and nobody is running it."""
    found = store.newest_of(identity)
    if not found or found.finished == found.jobs:
        return None
    try:
        held.enter_context(lock_device(f"run {found.key}", wait=False))
    except BusyError:
        return None
    _log.info("Resuming %s, with %d of %d jobs done; `--fresh` starts anew", found, found.finished, found.jobs)
    return RunWriter(store, found.number, found.key)


class _HostPoller:
    """Exchanges messages between the dispatcher and the hosts, with a thread for each host."""

    def __init__(self, dispatcher: Dispatcher, run: str) -> None:
        self._dispatcher, self._run = dispatcher, run
        self._lock, self._over = threading.Lock(), threading.Event()
        self._threads: dict[str, threading.Thread] = {}
        self._faults: list[Exception] = []

    def poll(self, links: Callable[[], Iterable[HostLink]], show: Callable[[Progress], None] | None = None) -> None:
        try:
            while not self._over.is_set():
                self._start_threads(links())
                with self._lock:
                    for host in self._dispatcher.hosts_in_use - self._threads.keys():
                        self._dispatcher.lose_host(host, f"the worker `{host}` has gone")
                    self._dispatcher.tick()
                    if self._dispatcher.finished:
                        break
                    progress = show and self._dispatcher.progress()
                if show and progress:
                    show(progress)
                self._over.wait(_TICK_S)
        finally:
            with self._lock:  # no thread writes after this
                self._over.set()
        if self._faults:
            raise self._faults[0]
        for thread in self._threads.values():
            thread.join(2 * _TICK_S)

    def _start_threads(self, links: Iterable[HostLink]) -> None:
        for link in links:
            if link.name not in self._threads or not self._threads[link.name].is_alive():
                self._threads[link.name] = threading.Thread(target=self._poll_host_or_stop, args=(link,), daemon=True)
                self._threads[link.name].start()

    def _poll_host_or_stop(self, link: HostLink) -> None:
        try:
            self._poll_host(link)
        except Exception as error:  # noqa: BLE001 - raised again in the caller's thread
            self._faults.append(error)
            self._over.set()

    def _poll_host(self, link: HostLink) -> None:
        call = Call(self._run)
        try:
            while not self._over.is_set():
                report = link.exchange(call)
                with self._lock:
                    if self._over.is_set():
                        return
                    call = self._dispatcher.answer(link.name, report)
                    if self._dispatcher.finished:
                        self._over.set()
        except HostLostError as error:
            with self._lock:
                if not self._over.is_set():
                    _log.warning("%s", error.message)
                    self._dispatcher.lose_host(link.name, error.message)
            return
        with suppress(HostLostError):
            link.exchange(Call(self._run, settled=call.settled, offers_seen=call.offers_seen))
