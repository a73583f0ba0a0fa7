"""A program that runs on a device, and its streams."""

import io
import subprocess
import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import IO


class Channel(ABC):
    stdout: IO[bytes]

    @abstractmethod
    def write(self, data: bytes) -> None: ...

    @abstractmethod
    def close_stdin(self) -> None: ...

    @abstractmethod
    def stop(self) -> None:
        """Break off, from any thread. `stdout` then ends."""

    @abstractmethod
    def finish(self) -> tuple[int | None, str]:
        """Once `stdout` has ended: the exit status if one came, and stderr."""

    def feed(self, chunks: Iterable[bytes], close: bool) -> None:
        """In the background, since the program may answer before it has read all."""

        def write_all() -> None:
            with suppress(OSError, ValueError):  # it has gone, and the reader will find out why
                for chunk in chunks:
                    self.write(chunk)
                if close:
                    self.close_stdin()

        threading.Thread(target=write_all, daemon=True).start()


class ProcessChannel(Channel):
    def __init__(self, command: Sequence[str], environment: Mapping[str, str] | None = None) -> None:
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115 - `finish` closes it
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, stderr=self._stderr, env=environment)
        assert isinstance(self._process.stdout, io.RawIOBase) and self._process.stdin
        self.stdout = io.BufferedReader(self._process.stdout)
        self._stdin: IO[bytes] = self._process.stdin

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._stdin.write(rest) :]

    def close_stdin(self) -> None:
        self._stdin.close()

    def stop(self) -> None:
        self._process.kill()
        self.close_stdin()

    def finish(self) -> tuple[int | None, str]:
        with self._stderr, self.stdout:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(2)
            status = self._process.returncode
            self.stop()
            self._process.wait()
            self._stderr.seek(0)
            return status, self._stderr.read().decode(errors="replace")
