"""Starts a vendor's server and sends it requests, as `server.c` does in the native harness."""

import os
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

_POLL_S = 0.01


class StoppedError(Exception):
    def __init__(self, status: int) -> None:
        self.status = status if status >= 0 else 128 - status  # as a shell gives a signal


class ServerProcess:
    def __init__(self, arguments: Sequence[str], settings: Mapping[str, str], unset: str) -> None:
        """The last argument stands for the port. Variables that begin with `unset` are not inherited."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._address = probe.getsockname()
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(unset)}
        command = [*arguments[:-1], str(self._address[1])]
        try:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, env={**inherited, **settings})
        except OSError:
            raise StoppedError(127) from None

    def _exchange(self, request: bytes) -> bytes:
        with suppress(OSError), socket.create_connection(self._address) as line, line.makefile("rb") as answer:
            line.sendall(request)
            return answer.read()
        return b""

    def first_success(self, request: bytes) -> bytes:
        while b" 200 OK\r\n" not in (answer := self._exchange(request)):
            if (status := self.process.poll()) is not None:
                raise StoppedError(status)
            time.sleep(_POLL_S)
        return answer

    def ask(self, request: bytes) -> bytes:
        if not (answer := self._exchange(request)):
            raise StoppedError(self.process.wait())
        return answer

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
