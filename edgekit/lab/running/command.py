"""`edgekit.lab.run`: a plan's jobs, each measured once."""

import hashlib
import logging
import os
import secrets
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from edgekit.bundle.folder import checksum
from edgekit.device_profiles import load_profile
from edgekit.errors import InputError
from edgekit.lab.cluster.commands import hosts_at
from edgekit.lab.history.store import DEFAULT_STORE, Ledger, Store, check_run_name
from edgekit.lab.hosts.attempt import Attempt
from edgekit.lab.hosts.host import Host
from edgekit.lab.hosts.messages import Call, HostLostError, Link
from edgekit.lab.hosts.rack import Rack
from edgekit.lab.hosts.shelf import bundle_digest
from edgekit.lab.records import Job, Result
from edgekit.lab.running.converting import with_bundles
from edgekit.lab.running.dispatcher import Dispatcher, Progress
from edgekit.lab.running.driving import Driver
from edgekit.lab.running.expansion import Offers, expand, matching, no_device
from edgekit.lab.running.plan import Plan, read_plan
from edgekit.lab.selectors import Offer, Slot
from edgekit.paths import Paths
from edgekit.runners.device_session import BusyError, exclusively
from edgekit.runners.harnesses import HarnessOptions

File = str | os.PathLike[str]
Links = Callable[[], Sequence[Link]]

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
        ledger = _resumed(saved, identity, held) if resume else None
        if not ledger:
            offers = _offers(links())
            if not any(matching(selector, read, offers) for selector, _ in read.devices):
                raise no_device(read, offers)
            key = secrets.token_hex(8)
            held.enter_context(exclusively(f"run {key}"))
            ledger = saved.add_run(key, name, read.path.name, identity, with_bundles(expand(read, offers), read))
        Driver(Dispatcher(ledger, read.policy, read.groups), ledger.key).drive(links, show)
        return ledger.results()


def jobs(plan: File, *, scheduler: str | None = None, certificate: File | None = None) -> list[Job]:
    """The jobs of a plan, as `edgekit lab run --dry-run` lists them. Nothing is converted, measured or written."""
    read = read_plan(plan)
    with _lab(read, scheduler, certificate, ()) as links:
        return expand(read, _offers(links()))


@contextmanager
def _lab(plan: Plan, scheduler: str | None, certificate: File | None, libraries: Paths) -> Iterator[Links]:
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
    attempt = Attempt(lambda order: Path(order.bundle), HarnessOptions.parsed("auto", libraries).libraries)
    with Rack(unlisted, not all(selector.unlisted for selector in members), {}) as rack:
        host = Host(name, rack, attempt)
        try:
            yield lambda: [host]
        finally:
            host.close()


def _offers(links: Sequence[Link]) -> Offers:
    offers: dict[Slot, Offer] = {}
    for link in links:
        with suppress(HostLostError):
            offers |= {Slot(link.name, name): offer for name, offer in (link.exchange(Call("")).offers or {}).items()}
    return offers


def _identity(plan: Plan, name: str | None) -> str:
    """Of what is measured. A run resumes only while that is the same, though its waits and retries may change."""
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


def _resumed(store: Store, identity: str, held: ExitStack) -> Ledger | None:
    """The newest run of this plan, if it is unfinished and nobody is running it."""
    found = store.newest_of(identity)
    if not found or found.finished == found.jobs:
        return None
    try:
        held.enter_context(exclusively(f"run {found.key}", wait=False))
    except BusyError:
        return None
    _log.info("Resuming %s, with %d of %d jobs done; `--fresh` starts anew", found, found.finished, found.jobs)
    return store.ledger(found)
