"""One attempt at a job on a real device."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgekit.benching.command import subject_of
from edgekit.benching.generating import measure_generation
from edgekit.benching.measuring import measure
from edgekit.benching.subject import WrongAnswerError
from edgekit.bundle import LanguageBundle, open_bundle
from edgekit.bundle.measurement import Measurement
from edgekit.errors import EdgekitError, InputError, MachineError, RefusedError
from edgekit.lab.hosts.leash import BrokenOffError, Leash, Leashed
from edgekit.lab.hosts.messages import Order
from edgekit.lab.hosts.shelf import bundle_digest
from edgekit.lab.records import Outcome, Status
from edgekit.runners.device_session import BusyError, DeviceSession, exclusively
from edgekit.runners.facts import describe
from edgekit.runners.harnesses import HarnessOptions
from edgekit.runners.meters.battery import battery_percent
from edgekit.runners.supervision import RunFailedError
from edgekit.runners.transports import connect
from edgekit.runners.transports.base import DeviceLostError, Transport

_LOOK_EVERY_S = 5.0


class _UnchargedError(MachineError):
    pass


class _OverdueError(MachineError):
    pass


_STATUSES: tuple[tuple[type[EdgekitError], Status], ...] = (
    (WrongAnswerError, "wrong"),
    (RefusedError, "refused"),
    (InputError, "invalid"),
    (DeviceLostError, "lost"),
    (RunFailedError, "crashed"),
    (_UnchargedError, "uncharged"),
    (_OverdueError, "overdue"),
    (EdgekitError, "failed"),
)


def failure(error: EdgekitError) -> Outcome:
    status = next(status for kind, status in _STATUSES if isinstance(error, kind))
    return Outcome(status=status, error=error.message, hint=error.hint)


@dataclass(frozen=True)
class Attempt:
    folder_of: Callable[[Order], Path]
    libraries: Sequence[Path] = ()

    def __call__(self, order: Order, leash: Leash) -> Outcome | None:
        """None if another program of this host, such as `edgekit bench`, has the device."""
        try:
            with connect(order.device) as transport, exclusively(transport.name, wait=False):
                started = time.time()
                outcome = self._outcome(Leashed(transport, leash), order, leash)
                return outcome.model_copy(update={"started": started, "ended": time.time()})
        except BusyError:
            return None
        except EdgekitError as error:
            return failure(error)

    def _outcome(self, transport: Transport, order: Order, leash: Leash) -> Outcome:
        try:
            return Outcome(status="measured", measurement=self._measured(transport, order, leash))
        except EdgekitError as error:
            return failure(error)
        except OSError as error:
            return failure(MachineError(str(error), "check the host's disk and permissions"))
        except BrokenOffError:
            message = f"the job passed its deadline of {order.deadline_s:g} s on `{order.device}`"
            return failure(_OverdueError(message, "if the model is only slow, raise the plan's `deadline`"))

    def _measured(self, transport: Transport, order: Order, leash: Leash) -> Measurement:
        bundle = open_bundle(self.folder_of(order))
        if bundle_digest(bundle.path) != order.bundle_sha256:
            raise InputError(f"`{bundle.path}` has changed since the run began", "run the plan again")
        device_session = DeviceSession(transport, describe(transport), HarnessOptions(order.harness, self.libraries))
        _wait_for_charge(device_session, order, leash)
        leash.doing = "measuring"
        with leash.deadline(order.deadline_s):
            if isinstance(bundle, LanguageBundle):
                return measure_generation(device_session, bundle, order.method, order.accelerator)
            return measure(device_session, subject_of(bundle, device_session.device, order.accelerator), order.method)


def _wait_for_charge(device_session: DeviceSession, order: Order, leash: Leash) -> None:
    """A phone with little charge lowers its clocks."""
    deadline = time.monotonic() + order.charge_wait_s
    while device_session.device.os == "android":
        percent = battery_percent(device_session.transport)
        if percent is None or percent >= order.min_battery:
            return
        if (left := deadline - time.monotonic()) <= 0:
            message = (
                f"`{order.device}` has {percent}% charge after {order.charge_wait_s:g} s, not {order.min_battery}%"
            )
            raise _UnchargedError(message, "charge it, or lower the plan's `min_battery`")
        leash.doing = f"charging from {percent}%"
        leash.pulled.wait(min(_LOOK_EVERY_S, left))
