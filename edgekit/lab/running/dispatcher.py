"""Holds a run's queue: which job goes to which device, what is tried again, and which device is set aside.

It does no waiting and talks to no host. Each report of a host gives the next call to that host.
"""

import logging
import secrets
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from edgekit.benching.method import Method
from edgekit.lab.history.store import Ledger
from edgekit.lab.hosts.messages import Call, Order, Report
from edgekit.lab.records import Job, Outcome
from edgekit.lab.running.plan import Policy
from edgekit.lab.selectors import Offer, Selector, Slot

_POLL_S = 0.5
_REST_S = 2.0  # after a failure, or on finding it taken
_GRACE_S = 120  # past a deadline, for the host to say so itself
_log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Entry:
    job: Job
    attempts: int
    last: tuple[Slot, Outcome] | None = None
    avoid: set[Slot] = field(default_factory=set)


@dataclass
class _Flight:
    entry: _Entry
    slot: Slot
    overdue_at: float
    inherited: bool = False  # from before this run was killed
    doing: str = "starting"


@dataclass
class _Seat:
    offer: Offer
    selectors: list[str]  # whose jobs it may take, the narrowest first
    present: bool = True
    rests_until: float = 0
    strikes: set[str | None] = field(default_factory=set)
    set_aside: str | None = None  # why
    finished: int = 0


@dataclass(frozen=True)
class Progress:
    total: int
    statuses: Counter[str]  # of the jobs that have finished
    devices: list[tuple[Slot, str, int]]  # what each is doing, and how many jobs it has measured


class Dispatcher:
    def __init__(
        self,
        ledger: Ledger,
        policy: Policy,
        groups: Mapping[str, Sequence[Selector]],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._ledger, self._policy, self._groups, self._clock = ledger, policy, groups, clock
        self._queues: dict[str, deque[_Entry]] = {}
        self._flights: dict[str, _Flight] = {}  # by ticket
        self._given_up: dict[str, _Flight] = {}  # their hosts may yet come back with a measurement
        self._seats: dict[str, dict[str, _Seat]] = {}  # by host and device
        self._methods: dict[str, Method] = {}  # by settings
        self._worked: set[tuple[str, str]] = set()  # a subject, and a model of device that has measured it
        results, open_tickets = ledger.results(), ledger.open_tickets()
        self._total = len(results)
        self._statuses = Counter[str](result.status for result in results if result.status != "pending")
        for result in (result for result in results if result.status == "pending"):
            entry, queue = _Entry(result.job, result.attempts), self._queues.setdefault(result.job.devices, deque())
            if found := open_tickets.get(result.job.number):
                ticket, slot = found
                self._flights[ticket] = _Flight(entry, slot, self._overdue_at(self._order(entry, slot)), inherited=True)
            else:
                queue.append(entry)
        parsed = sorted(map(Selector.parse, self._queues), key=lambda each: not (each.unlisted or each.kind == "adb"))
        self._selectors = {str(selector): selector for selector in parsed}
        self._last_served = dict.fromkeys(self._queues, clock())

    @property
    def finished(self) -> bool:
        return self._statuses.total() == self._total

    @property
    def hosts_in_use(self) -> set[str]:
        return {flight.slot.host for flight in self._flights.values()}

    def answer(self, host: str, report: Report) -> Call:
        """All that the call says is on disk before it is made."""
        with self._ledger.together():
            if report.offers is not None:
                self._seat(host, report.offers)
            for ticket, outcome in report.finished.items():
                self._land(ticket, outcome)
            for ticket, flight in self._flights_on(host):
                if ticket in report.running:
                    flight.doing = report.running[ticket]
                else:
                    self._lose(ticket, f"the worker `{host}` was restarted")
            orders = self._hand_out(host, set(report.busy))
        return Call(self._ledger.key, orders, list(report.finished), report.offers_edition, _POLL_S)

    def lose_host(self, host: str, why: str) -> None:
        with self._ledger.together():
            self._seat(host, {})
            for ticket, _ in self._flights_on(host):
                self._lose(ticket, why)

    def tick(self) -> None:
        """End what would otherwise wait for ever."""
        now = self._clock()
        seats_of: dict[str, dict[Slot, _Seat]] = {selector: {} for selector in self._queues}
        for slot, seat in self._each_seat():
            for selector in seat.selectors:
                seats_of[selector][slot] = seat
        with self._ledger.together():
            for ticket, flight in list(self._flights.items()):
                if now > flight.overdue_at:
                    stuck = f"the job is stuck on `{flight.slot}`, far past its deadline"
                    self._set_aside(flight.slot, stuck)
                    self._land(ticket, Outcome(status="overdue", error=stuck, hint="restart that worker"))
            for selector, seats in seats_of.items():
                self._give_up_hopeless(selector, seats, now)

    def progress(self) -> Progress:
        doing = {flight.slot: f"{flight.entry.job.subject}: {flight.doing}" for flight in self._flights.values()}
        devices = [
            (
                slot,
                doing.get(slot, "set aside" if seat.set_aside else "idle" if seat.present else "gone"),
                seat.finished,
            )
            for slot, seat in self._each_seat()
            if seat.selectors
        ]
        return Progress(self._total, self._statuses.copy(), devices)

    def _each_seat(self) -> list[tuple[Slot, _Seat]]:
        return [(Slot(host, name), seat) for host, seats in self._seats.items() for name, seat in seats.items()]

    def _seat_at(self, slot: Slot) -> _Seat | None:
        return self._seats.get(slot.host, {}).get(slot.device)

    def _flights_on(self, host: str) -> list[tuple[str, _Flight]]:
        return [(ticket, flight) for ticket, flight in self._flights.items() if flight.slot.host == host]

    def _seat(self, host: str, offers: Mapping[str, Offer]) -> None:
        seats = self._seats.setdefault(host, {})
        for name, offer in offers.items():
            if name not in seats or seats[name].offer != offer:
                seat, slot = seats.setdefault(name, _Seat(offer, [])), Slot(host, name)
                fitting = (text for text, each in self._selectors.items() if each.matches(slot, offer, self._groups))
                seat.offer, seat.selectors = offer, list(fitting)
        for name, seat in seats.items():
            seat.present = name in offers

    def _hand_out(self, host: str, busy: set[str]) -> list[Order]:
        orders, now = [], self._clock()
        for name, seat in self._seats.get(host, {}).items():
            if name in busy or not seat.present or seat.set_aside or now < seat.rests_until:
                continue
            slot = Slot(host, name)
            waiting = (entry for selector in seat.selectors for entry in self._queues[selector])
            if entry := next((entry for entry in waiting if slot not in entry.avoid), None):
                self._queues[entry.job.devices].remove(entry)
                orders.append(order := self._order(entry, slot))
                self._flights[order.ticket] = _Flight(entry, slot, self._overdue_at(order))
                self._ledger.begin(order.ticket, entry.job, slot)
        return orders

    def _order(self, entry: _Entry, slot: Slot) -> Order:
        job, policy = entry.job, self._policy
        if not (method := self._methods.get(job.settings_text)):
            method = self._methods[job.settings_text] = policy.method(job.settings)
        accelerator = job.settings.get("accelerator")
        assert job.bundle and job.bundle_sha256
        return Order(
            ticket=secrets.token_hex(8),
            device=slot.device,
            bundle=job.bundle,
            bundle_sha256=job.bundle_sha256,
            method=method,
            accelerator=str(accelerator) if accelerator else None,
            harness=str(job.settings.get("harness", "auto")),
            min_battery=policy.min_battery,
            charge_wait_s=policy.charge_wait_s,
            deadline_s=policy.deadline_of(method),
        )

    def _overdue_at(self, order: Order) -> float:
        return self._clock() + order.charge_wait_s + order.deadline_s + _GRACE_S

    def _lose(self, ticket: str, why: str) -> None:
        flight = self._given_up[ticket] = self._flights.pop(ticket)
        if flight.inherited:  # it died with the run, which is no fault of the job's
            self._put_back(ticket, flight)
        else:
            self._retry(ticket, flight, Outcome(status="lost", error=why, hint="check that host, and run again"))

    def _put_back(self, ticket: str, flight: _Flight) -> None:
        self._ledger.withdraw(ticket)
        self._queues[flight.entry.job.devices].appendleft(flight.entry)

    def _land(self, ticket: str, outcome: Outcome | None) -> None:
        if not (flight := self._flights.pop(ticket, None)):
            self._land_late(ticket, outcome)
            return
        entry, slot, seat = flight.entry, flight.slot, self._seat_at(flight.slot)
        if seat and (not outcome or outcome.status in ("lost", "failed")):
            seat.rests_until = self._clock() + _REST_S
        if not outcome:
            self._put_back(ticket, flight)
            return
        if seat:
            self._judge(slot, seat, entry.job, outcome, ticket)
        if outcome.status in ("failed", "overdue", "uncharged"):  # the same device would do the same
            entry.avoid.add(slot)
        if outcome.status == "lost" or slot in entry.avoid:
            self._retry(ticket, flight, outcome)
        else:
            self._ledger.end(ticket, entry.job, slot, outcome)
            self._finish(entry.job, slot, outcome)

    def _land_late(self, ticket: str, outcome: Outcome | None) -> None:
        flight = self._given_up.pop(ticket, None)
        if flight and outcome and outcome.measurement and flight.entry in self._queues[flight.entry.job.devices]:
            self._queues[flight.entry.job.devices].remove(flight.entry)
            self._flights[ticket] = flight
            self._land(ticket, outcome)

    def _retry(self, ticket: str, flight: _Flight, outcome: Outcome) -> None:
        entry = flight.entry
        entry.attempts, entry.last = entry.attempts + 1, (flight.slot, outcome)
        self._ledger.end(ticket, entry.job, flight.slot, outcome)
        if entry.attempts > self._policy.retries:
            self._finish(entry.job, flight.slot, outcome)
        else:
            _log.info("Job %d was not measured: %s", entry.job.number, outcome.error)
            self._queues[entry.job.devices].append(entry)  # last, so that a job that reboots phones is not their ruin

    def _finish(self, job: Job, slot: Slot | None, outcome: Outcome) -> None:
        self._ledger.finish(job, slot, outcome)
        self._statuses[outcome.status] += 1
        latency = outcome.measurement and outcome.measurement.latency_ms
        found = f"{outcome.status}: {outcome.error}" if outcome.error else latency or "right"
        _log.info("[%d/%d] %s: %s", self._statuses.total(), self._total, job.case, found)

    def _judge(self, slot: Slot, seat: _Seat, job: Job, outcome: Outcome, ticket: str) -> None:
        """A failure counts against a device only where the model cannot be the cause."""
        task = job.subject, seat.offer.device.model
        if outcome.status == "measured":
            self._worked.add(task)
            seat.strikes.clear()
            seat.finished += 1
        elif outcome.status == "lost" or (outcome.status in ("failed", "crashed", "overdue") and task in self._worked):
            seat.strikes.add(ticket)
        elif outcome.status == "overdue":
            seat.strikes.add(job.bundle_sha256)
        if outcome.status == "uncharged":
            self._set_aside(slot, str(outcome.error))
        elif len(seat.strikes) >= self._policy.set_aside_after:
            self._set_aside(slot, f"it failed {len(seat.strikes)} times in a row, last because {outcome.error}")

    def _set_aside(self, slot: Slot, why: str) -> None:
        if (seat := self._seat_at(slot)) and not seat.set_aside:
            seat.set_aside = why
            self._ledger.set_aside(slot, why)
            _log.warning("Setting %s aside: %s", slot, why)

    def _give_up_hopeless(self, selector: str, seats: Mapping[Slot, _Seat], now: float) -> None:
        usable = {slot for slot, seat in seats.items() if seat.present and not seat.set_aside}
        if usable:
            self._last_served[selector] = now
        all_aside = seats and all(seat.set_aside for seat in seats.values())
        hopeless = all_aside or now - self._last_served[selector] > self._policy.device_wait_s
        queue = self._queues[selector]
        for entry in [entry for entry in queue if hopeless or (usable and usable <= entry.avoid)]:
            queue.remove(entry)
            self._finish(entry.job, *(entry.last or (None, self._without_device(selector, seats))))

    def _without_device(self, selector: str, seats: Mapping[Slot, _Seat]) -> Outcome:
        absent = f"no device matched `{selector}` for {self._policy.device_wait_s:g} s"
        aside = (f"`{slot}` was set aside: {seat.set_aside}" for slot, seat in seats.items() if seat.set_aside)
        return Outcome(status="no-device", error=next(aside, absent), hint="check the device, and run the plan again")
