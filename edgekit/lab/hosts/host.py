"""Runs jobs on this machine's devices, a thread each, and holds each outcome until its run has saved it."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from edgekit.lab.hosts.execution import JobControl
from edgekit.lab.hosts.messages import Assignment, HostReply, HostRequest
from edgekit.lab.records import Outcome
from edgekit.lab.selectors import LabDevice

_MOST_UNCLAIMED = 10_000  # outcomes of runs that were killed, and may yet resume
_log = logging.getLogger(__name__)

Execute = Callable[[Assignment, JobControl], Outcome | None]


class Devices(Protocol):
    def inventory(self) -> dict[str, LabDevice]: ...

    def withdraw(self, device: str) -> None:
        """Leave it out of the inventory until it answers again."""


@dataclass(frozen=True)
class _Task:
    run: str
    assignment: Assignment
    control: JobControl


class Host:
    def __init__(self, name: str, devices: Devices, execute: Execute) -> None:
        self.name, self._devices, self._execute = name, devices, execute
        self._tasks: dict[str, _Task] = {}  # by device
        self._finished: dict[str, tuple[str, Outcome | None]] = {}  # by ticket, with its run
        self._inventory: dict[str, LabDevice] = {}
        self._inventory_version = time.time_ns()  # so that a restarted worker's versions are new
        self._changed = threading.Condition()

    def exchange(self, request: HostRequest) -> HostReply:
        with self._changed:
            for ticket in request.acknowledged:
                self._finished.pop(ticket, None)
            for assignment in request.assignments:
                self._start(request.run, assignment)
            if not self._finished_of(request.run):
                self._changed.wait(request.wait_s)
            if (inventory := self._devices.inventory()) != self._inventory:
                self._inventory, self._inventory_version = inventory, self._inventory_version + 1
            tasks = [task for task in self._tasks.values() if task.run == request.run]
            return HostReply(
                inventory=None if request.known_version == self._inventory_version else inventory,
                inventory_version=self._inventory_version,
                busy=list(self._tasks),
                running={task.assignment.ticket: task.control.activity for task in tasks},
                finished=self._finished_of(request.run),
            )

    def close(self) -> None:
        """Cancel the jobs, so that no harness stays on a device."""
        with self._changed:
            for task in self._tasks.values():
                task.control.cancel()
            self._changed.wait_for(lambda: not self._tasks, 5)

    def _finished_of(self, run: str) -> dict[str, Outcome | None]:
        return {ticket: outcome for ticket, (owner, outcome) in self._finished.items() if owner == run}

    def _start(self, run: str, assignment: Assignment) -> None:
        if assignment.device in self._tasks:  # another run was quicker; nothing ever queues here
            self._finished[assignment.ticket] = run, None
            return
        task = self._tasks[assignment.device] = _Task(run, assignment, JobControl())
        threading.Thread(target=self._run_task, args=(run, assignment, task.control), daemon=True).start()

    def _run_task(self, run: str, assignment: Assignment, control: JobControl) -> None:
        try:
            outcome = self._execute(assignment, control)
        except Exception as error:  # noqa: BLE001 - or the device would stay busy for ever
            _log.debug("A job failed", exc_info=True)
            outcome = Outcome(status="failed", error=f"a fault in edgekit itself: {error!r}", hint="please report it")
        if outcome and outcome.status == "lost":
            self._devices.withdraw(assignment.device)
        with self._changed:
            del self._tasks[assignment.device]
            self._finished[assignment.ticket] = run, outcome
            if len(self._finished) > _MOST_UNCLAIMED:
                del self._finished[next(iter(self._finished))]
            self._changed.notify_all()
