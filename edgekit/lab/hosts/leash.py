"""Breaks off a job from another thread. A thread cannot be killed, but its way to the device can be cut."""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from edgekit.errors import MachineError
from edgekit.runners.transports.base import SHELL_PATIENCE_S, Answer, Parcel, Transport
from edgekit.runners.transports.channel import Channel


class BrokenOffError(Exception):
    """Not a MachineError, which would be answered with another way to run."""


class Leash:
    def __init__(self) -> None:
        self.doing = "starting"
        self.pulled = threading.Event()
        self._harness: Channel | None = None

    def pull(self) -> None:
        self.pulled.set()
        if self._harness:
            self._harness.stop()  # it leaves when its stream closes

    def check(self) -> None:
        if self.pulled.is_set():
            raise BrokenOffError

    def hold(self, harness: Channel) -> Channel:
        self._harness = harness
        if self.pulled.is_set():
            harness.stop()
        return harness

    @contextmanager
    def deadline(self, seconds: float) -> Iterator[None]:
        timer = threading.Timer(seconds, self.pull)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()


class Leashed(Transport):
    """A push or a shell command that is under way ends by its own limit."""

    def __init__(self, transport: Transport, leash: Leash) -> None:
        self.name, self.emulated, self.remote = transport.name, transport.emulated, transport.remote
        self._transport, self._leash = transport, leash

    @property
    def _way(self) -> Transport:
        self._leash.check()
        return self._transport

    def open_shell(self, script: str) -> Channel:
        return self._way.open_shell(script)

    def shell(self, script: str, stdin: Iterable[bytes] = (), patience_s: float = SHELL_PATIENCE_S) -> Answer:
        return self._way.shell(script, stdin, patience_s)

    def stage(self, parcel: Parcel) -> dict[str, str]:
        return self._way.stage(parcel)

    def scratch_folder(self) -> str:
        return self._way.scratch_folder()

    def start(self, command: Sequence[str], environment: Mapping[str, str]) -> Channel:
        return self._leash.hold(self._way.start(command, environment))

    def lost(self, printed: str) -> MachineError:
        return self._transport.lost(printed)
