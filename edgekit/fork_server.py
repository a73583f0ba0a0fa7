"""Starts edgekit's own child processes quickly, as forks of one interpreter that has done their imports."""

import gc
import os
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module

from edgekit import isolation

_NUMBER = struct.Struct("i")


@contextmanager
def preload_modules(modules: Sequence[str]) -> Iterator[None]:
    """Meanwhile, on Linux, these modules' functions run in forks of one interpreter that has imported them all."""
    with ExitStack() as stack:
        if sys.platform == "linux":
            stack.callback((server := ForkServer(modules)).close)
            forks = {**isolation.FORKS.get({}), **dict.fromkeys(modules, server.fork)}
            stack.callback(isolation.FORKS.reset, isolation.FORKS.set(forks))
        yield


class ForkServer:
    """Started when first needed. It is sent a child's three streams, and answers with its id and then its status."""

    def __init__(self, modules: Sequence[str]) -> None:
        self.modules = modules
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def fork(self, request: bytes) -> subprocess.CompletedProcess[bytes] | None:
        isolation.free_memory()
        with ExitStack() as stack:
            files = (os.fdopen(os.memfd_create("edgekit"), "w+b") for _ in range(3))
            given, answer, printed = map(stack.enter_context, files)
            given.write(request)
            given.seek(0)
            try:
                status = self._run([file.fileno() for file in (given, answer, printed)])
            except TimeoutError:
                raise subprocess.TimeoutExpired("fork", isolation.TIME_LIMIT_S) from None
            except (ConnectionError, struct.error):  # the server is gone, and a child of its own will tell why
                return None
            answer.seek(0)
            printed.seek(0)
            return subprocess.CompletedProcess("fork", status, answer.read(), printed.read())

    def _run(self, streams: Sequence[int]) -> int:
        if not self._running:
            ours, theirs = socket.socketpair()
            with theirs:
                quiet = subprocess.DEVNULL
                process = isolation.start_interpreter(__name__, *self.modules, stdin=theirs, stdout=quiet, stderr=quiet)
            self._running = process, ours
            ours.settimeout(isolation.TIME_LIMIT_S)
        line = self._running[1]
        socket.send_fds(line, [b"?"], streams)
        (child,) = _NUMBER.unpack(line.recv(_NUMBER.size))
        try:
            return int(_NUMBER.unpack(line.recv(_NUMBER.size))[0])
        except BaseException:  # on Ctrl-C too, it must be gone before its folder is removed
            with suppress(ProcessLookupError):
                os.kill(child, signal.SIGKILL)
            self.close()
            raise

    def close(self) -> None:
        """The server ends once its last child has."""
        if self._running:
            (process, line), self._running = self._running, None
            line.close()
            process.wait()


def _serve_forks(modules: Sequence[str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for module in modules:
        import_module(module)
    gc.freeze()
    line = socket.socket(fileno=os.dup(0))
    while streams := socket.recv_fds(line, 1, 3)[1]:
        if not (child := os.fork()):
            _run_child(line, streams)
        for stream in streams:
            os.close(stream)
        try:
            line.send(_NUMBER.pack(child))
        except OSError:  # nobody waits for it any more
            os.kill(child, signal.SIGKILL)
        line.send(_NUMBER.pack(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])))


def _run_child(line: socket.socket, streams: Sequence[int]) -> None:
    try:
        line.close()
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        isolation.serve_request(sys.stdin.buffer.read())
        os._exit(0)
    finally:
        os._exit(1)


if __name__ == "__main__":
    _serve_forks(sys.argv[1:])
