"""What every transport provides."""

import re
import shlex
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from edgekit.errors import MachineError
from edgekit.runners.transports.channel import Channel

Parcel = Mapping[str, Path]  # files that travel together, by their relative names there

SHELL_PATIENCE_S = 30.0
_MARK = "@edgekit@"


class DeviceError(MachineError):
    """The fault is the device's, whatever the model."""


class DeviceLostError(DeviceError):
    """The device is not there, or has stopped answering. Another try may succeed."""


class Answer(NamedTuple):
    status: int
    stdout: str
    stderr: str


class Transport(ABC):
    name: str  # as `--on` takes it
    emulated = False
    remote = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:  # noqa: B027 - most hold nothing open
        pass

    @abstractmethod
    def open_shell(self, script: str) -> Channel: ...

    @abstractmethod
    def stage(self, parcel: Parcel) -> dict[str, str]:
        """Have the files on the device, and give the path of each there."""

    @abstractmethod
    def scratch_folder(self) -> str:
        """One that all the device's users share."""

    def start(self, command: Sequence[str], environment: Mapping[str, str]) -> Channel:
        settings = "".join(f"{name}={shlex.quote(value)} " for name, value in environment.items())
        return self.open_shell(f"{f'export {settings}; ' if settings else ''}exec {shlex.join(command)}")

    def lost(self, printed: str) -> MachineError:
        """Why a program gave no whole answer."""
        return DeviceLostError(f"`{self.name}` stopped answering", "check the device and its connection, and try again")

    def shell(self, script: str, stdin: Iterable[bytes] = (), patience_s: float = SHELL_PATIENCE_S) -> Answer:
        """The marks shut out a login script's chatter, and show that the device lived to the end."""
        channel = self.open_shell(f'echo {_MARK}; ({script}\n); echo "{_MARK}$?"')
        deadline = threading.Timer(patience_s, channel.stop)
        deadline.start()
        try:
            channel.feed(stdin, close=True)
            output = channel.stdout.read().decode(errors="replace")
        except BaseException:
            channel.stop()
            raise
        finally:
            deadline.cancel()
            _, printed = channel.finish()
        if not (whole := re.search(rf"{_MARK}\n(.*){_MARK}(\d+)\n", output, re.DOTALL)):
            raise self.lost(printed)
        return Answer(int(whole[2]), whole[1], printed)

    def read(self, *patterns: str) -> dict[str, str]:
        """The text of each readable file that matches. The patterns are edgekit's own, with no quoting."""
        listing = self.shell(f"head -n 4000 /dev/null {' '.join(patterns)} </dev/null 2>/dev/null").stdout
        _, *pieces = re.split(r"(?:^|\n)==> (.+) <==\n", listing)
        return {path: text.strip("\0\n ") for path, text in zip(pieces[::2], pieces[1::2], strict=True) if text.strip()}
