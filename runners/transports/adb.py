"""A phone or a board, through the adb server."""

import io
import socket
import struct
import subprocess
from contextlib import suppress
from typing import Any

import adbutils

from edgekit.errors import InputError, MachineError
from edgekit.runners.transports.base import Channel, DeviceError, DeviceLostError, RemoteTransport, Transport

_STDIN, _STDOUT, _STDERR, _EXIT, _CLOSE_STDIN = range(5)  # the streams of adb's second shell protocol
_HEADER = struct.Struct("<BI")
_PACKET_BYTES = 2**16
_TIMEOUT_S = 10
_FAILURES = (adbutils.AdbError, EOFError, OSError, subprocess.TimeoutExpired)
_HINTS = {
    "unauthorized": "unlock the device, and accept this computer in the USB debugging dialog",
    "offline": "plug it in again, or run `adb reconnect offline`",
    "no": "give your user access to it with a udev rule",  # "no permissions"
}


class _Shell(Channel):
    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(None)
        self._socket, self._packets = connection, connection.makefile("rb")
        self._pending, self._stderr = memoryview(b""), bytearray()
        self._status: int | None = None
        self.stdout = io.BufferedReader(_Stdout(self))

    def read_into(self, buffer: Any) -> int:
        while not self._pending:
            try:
                stream, size = _HEADER.unpack(self._packets.read(_HEADER.size))
                data = self._packets.read(size)
            except (struct.error, OSError):
                return 0
            if stream == _STDOUT:
                self._pending = memoryview(data)
            elif stream == _STDERR:
                self._stderr += data
            elif stream == _EXIT and data:
                self._status = data[0]
                return 0
        count = min(len(buffer), len(self._pending))
        buffer[:count], self._pending = self._pending[:count], self._pending[count:]
        return count

    def write(self, data: bytes) -> None:
        for start in range(0, len(data), _PACKET_BYTES):
            packet = data[start : start + _PACKET_BYTES]
            self._socket.sendall(_HEADER.pack(_STDIN, len(packet)) + packet)

    def close_stdin(self) -> None:
        self._socket.sendall(_HEADER.pack(_CLOSE_STDIN, 0))

    def stop(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def finish(self) -> tuple[int | None, str]:
        with self._socket, self._packets:
            self.stop()
        return self._status, self._stderr.decode(errors="replace")


class _Stdout(io.RawIOBase):
    def __init__(self, shell: _Shell) -> None:
        self._shell = shell

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._shell.read_into(buffer)


class Adb(RemoteTransport):
    def __init__(self, serial: str) -> None:
        self.name, self._device = f"adb:{serial}", _client().device(serial)

    def open_shell(self, script: str) -> Channel:
        try:
            connection = self._device.open_transport(timeout=_TIMEOUT_S)
            connection.send_command(f"shell,v2,raw:{script}")
            connection.check_okay()
        except _FAILURES as error:
            raise self.connection_error(str(error)) from error
        return _Shell(connection.conn)

    def connection_error(self, printed: str) -> MachineError:
        hint = "check its cable and `adb devices`"
        return DeviceLostError(f"`{self.name}` was unplugged, or stopped answering", hint)


def _client() -> Any:
    return adbutils.AdbClient(socket_timeout=_TIMEOUT_S)


def list_attached() -> dict[str, str]:
    """Each serial with its state, which is `device` when it can be used."""
    try:
        return {device.serial: device.state for device in _client().list()}
    except _FAILURES as error:
        hint = "install Android's platform tools, and check that `adb devices` works"
        raise DeviceLostError(f"the adb server does not answer: {error}", hint) from error


def connect(serial: str) -> Transport:
    states = list_attached()
    listed = ", ".join(f"`adb:{name}`" for name in states)
    if not states:
        raise DeviceLostError("no device is attached to adb", "plug one in, and turn on its USB debugging")
    if not serial and len(states) > 1:
        raise InputError(f"{len(states)} devices are attached", f"name one with `--on`: {listed}")
    if (serial := serial or next(iter(states))) not in states:
        raise DeviceLostError(f"`adb:{serial}` is not attached", f"check its cable, or choose from {listed}")
    if (state := states[serial]) != "device":
        kind = DeviceLostError if state == "offline" else DeviceError
        described = "not accessible" if state == "no" else state
        raise kind(f"`adb:{serial}` is {described}", _HINTS.get(state, "let it finish starting, and try again"))
    return Adb(serial)
