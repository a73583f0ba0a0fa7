"""The messages between a run and a host. Each `Call` gets one `Report`.

Dask pickles classes and functions by module and name. To move or rename these, `Offer`, `Outcome`, or a function that
`cluster/client.py` calls on a worker, raise edgekit's version, so that older workers are left out.
"""

from dataclasses import dataclass, field
from typing import Protocol

from edgekit.benching.method import Method
from edgekit.errors import MachineError
from edgekit.lab.records import Outcome
from edgekit.lab.selectors import Offer


@dataclass(frozen=True)
class Order:
    """One attempt at a job."""

    ticket: str
    device: str
    bundle: str  # its folder where the run is
    bundle_sha256: str
    method: Method
    accelerator: str | None
    harness: str
    min_battery: int
    charge_wait_s: float
    deadline_s: float  # from the end of the wait for charge


@dataclass(frozen=True)
class Call:
    run: str
    orders: list[Order] = field(default_factory=list)
    settled: list[str] = field(default_factory=list)  # tickets whose outcomes the host may now forget
    offers_seen: int = -1
    wait_s: float = 0  # for news


@dataclass(frozen=True)
class Report:
    offers: dict[str, Offer] | None  # None if the caller has seen this edition
    offers_edition: int
    busy: list[str]  # devices, with any run's jobs
    running: dict[str, str]  # what each of the caller's tickets is doing
    finished: dict[str, Outcome | None]  # None if someone else had the device


class HostLostError(MachineError):
    """A worker has gone, or gives no answer."""


class HostLink(Protocol):
    """A host, here or elsewhere."""

    name: str

    def exchange(self, call: Call) -> Report: ...
