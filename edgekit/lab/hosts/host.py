"""Runs jobs on this machine's devices, a thread each, and holds each outcome until its run has saved it."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Protocol

from edgekit.lab.hosts.execution import JobControl
from edgekit.lab.hosts.messages import Call, Order, Report
from edgekit.lab.records import Outcome
from edgekit.lab.selectors import Offer

_MOST_UNCLAIMED = 10_000  # outcomes of runs that were killed, and may yet resume
_log = logging.getLogger(__name__)

Execute = Callable[[Order, JobControl], Outcome | None]


class Devices(Protocol):
    def offers(self) -> dict[str, Offer]: ...

    def withdraw(self, device: str) -> None:
        """Stop offering it until it answers again."""


@dataclass(frozen=True)
class _Task:
    run: str
    order: Order
    control: JobControl


class Host:
    def __init__(self, name: str, devices: Devices, execute: Execute) -> None:
        self.name, self._devices, self._execute = name, devices, execute
        self._tasks: dict[str, _Task] = {}  # by device
        self._inboxes: dict[str, SimpleQueue[_Task | None]] = {}  # of each device's thread
        self._finished: dict[str, tuple[str, Outcome | None]] = {}  # by ticket, with its run
        self._offers: dict[str, Offer] = {}
        self._offers_edition = time.time_ns()  # so that a restarted worker's editions are new ones
        self._changed = threading.Condition()

    def exchange(self, call: Call) -> Report:
        with self._changed:
            for ticket in call.settled:
                self._finished.pop(ticket, None)
            for order in call.orders:
                self._start(call.run, order)
            if not self._finished_of(call.run):
                self._changed.wait(call.wait_s)
            if (offers := self._devices.offers()) != self._offers:
                self._offers, self._offers_edition = offers, self._offers_edition + 1
            return Report(
                offers=None if call.offers_seen == self._offers_edition else offers,
                offers_edition=self._offers_edition,
                busy=list(self._tasks),
                running={
                    task.order.ticket: task.control.doing for task in self._tasks.values() if task.run == call.run
                },
                finished=self._finished_of(call.run),
            )

    def close(self) -> None:
        """Cancel the jobs, so that no harness stays on a device."""
        with self._changed:
            for inbox in self._inboxes.values():
                inbox.put(None)
            for task in self._tasks.values():
                task.control.cancel()
            self._changed.wait_for(lambda: not self._tasks, 5)

    def _finished_of(self, run: str) -> dict[str, Outcome | None]:
        return {ticket: outcome for ticket, (owner, outcome) in self._finished.items() if owner == run}

    def _start(self, run: str, order: Order) -> None:
        if order.device in self._tasks:  # another run was quicker; nothing ever queues here
            self._finished[order.ticket] = run, None
            return
        if not (inbox := self._inboxes.get(order.device)):
            inbox = self._inboxes[order.device] = SimpleQueue()
            threading.Thread(target=self._serve, args=(inbox,), daemon=True).start()
        self._tasks[order.device] = _Task(run, order, JobControl())
        inbox.put(self._tasks[order.device])

    def _serve(self, inbox: "SimpleQueue[_Task | None]") -> None:
        while task := inbox.get():
            self._run_task(task.run, task.order, task.control)

    def _run_task(self, run: str, order: Order, control: JobControl) -> None:
        try:
            outcome = self._execute(order, control)
        except Exception as error:  # noqa: BLE001 - or the device would stay busy for ever
            _log.debug("A job failed", exc_info=True)
            outcome = Outcome(status="failed", error=f"a fault in edgekit itself: {error!r}", hint="please report it")
        if outcome and outcome.status == "lost":
            self._devices.withdraw(order.device)
        with self._changed:
            del self._tasks[order.device]
            self._finished[order.ticket] = run, outcome
            if len(self._finished) > _MOST_UNCLAIMED:
                del self._finished[next(iter(self._finished))]
            self._changed.notify_all()
