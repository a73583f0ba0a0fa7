"""A board, through the user's own OpenSSH set-up."""

import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress

from edgekit.errors import InputError, MachineError
from edgekit.runners.transports.base import Channel, DeviceError, DeviceLostError, ProcessChannel, RemoteTransport

_OPTIONS = (
    "BatchMode=yes",
    "StrictHostKeyChecking=yes",
    "ConnectTimeout=10",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=3",
    "RemoteCommand=none",
    "ClearAllForwardings=yes",
)


class Ssh(RemoteTransport):
    def __init__(self, program: str, address: str) -> None:
        self.name, self._address = f"ssh:{address}", address
        options = list(_OPTIONS)
        self._sockets = None
        if sys.platform != "win32":  # one connection for all commands; a socket's path must be short
            self._sockets = tempfile.TemporaryDirectory(prefix="edgekit-ssh-", dir="/tmp")
            options += ["ControlMaster=auto", f"ControlPath={self._sockets.name}/master", "ControlPersist=20"]
        self._client = [program, "-T", *(part for option in options for part in ("-o", option))]
        self._destination = f"ssh://{address}" if re.fullmatch(r"[^:]+:\d+", address) else address

    def open_shell(self, script: str) -> Channel:
        """The login shell may not be a POSIX one."""
        return ProcessChannel([*self._client, "--", self._destination, f"exec sh -c {shlex.quote(script)}"])

    def close(self) -> None:
        if self._sockets:
            with self._sockets, suppress(subprocess.TimeoutExpired):
                subprocess.run([*self._client, "-O", "exit", "--", self._destination], capture_output=True, timeout=5)

    def connection_error(self, printed: str) -> MachineError:
        by_hand = f"`ssh {self._destination}`"
        if "Host key verification failed" in printed:
            state = "has changed" if "HAS CHANGED" in printed else "is not known"
            return DeviceError(f"the host key of `{self._address}` {state}", f"run {by_hand}, and check the key")
        if "Permission denied" in printed:
            hint = f"set up a key or an agent, so that {by_hand} asks for nothing"
            return DeviceError(f"`{self._address}` refused the login", hint)
        cause = printed.strip().rpartition("\n")[2].removeprefix("ssh: ") or "the connection ended"
        return DeviceLostError(f"`{self.name}` does not answer: {cause}", f"check that {by_hand} works, and try again")


def connect(address: str) -> Ssh:
    address = address.removeprefix("//").rstrip("/")
    if not re.fullmatch(r"[^\s-]\S*", address):
        raise InputError(f"`ssh:{address}` names no host", "write `ssh:HOST`, `ssh:USER@HOST` or `ssh:HOST:PORT`")
    if not (program := shutil.which("ssh")):
        raise MachineError("OpenSSH's `ssh` is not installed", "install it, or put it on PATH")
    return Ssh(program, address)
