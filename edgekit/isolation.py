"""Runs vendor code in a child process, because it crashes, hangs and prints."""

import ctypes
import errno
import gc
import mmap
import os
import pickle
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from contextvars import ContextVar
from importlib import import_module
from io import StringIO
from typing import Any, ParamSpec, TypeVar

from edgekit.errors import EdgekitError, MachineError

TIME_LIMIT_S = 900.0
ENVIRONMENT = {
    "ORT_DISABLE_TELEMETRY": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "OPENBLAS_NUM_THREADS": "1",  # NumPy's idle threads would spin beside the runtime's
}
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
MAPPED_FILES: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()  # their pages are given up whenever a child starts
_NUMBER = struct.Struct("i")
_server: ContextVar["_ForkServer | None"] = ContextVar("server", default=None)

P = ParamSpec("P")
R = TypeVar("R")


class VendorError(Exception):
    """The child raised, crashed or hung. `printed` holds what it wrote meanwhile."""

    def __init__(self, reason: str, printed: str = "") -> None:
        super().__init__(reason)
        self.printed = printed


def isolated(function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
    """Call a module-level function in a new process. Only edgekit's own data crosses the pipe."""
    server = _server.get()
    start = server.fork if server and function.__module__ in server.modules else _spawn
    try:
        child = start(pickle.dumps((function, args, kwargs)))
    except subprocess.TimeoutExpired:
        raise VendorError(f"it gave no answer in {TIME_LIMIT_S:g} s") from None
    printed = child.stderr.decode(errors="replace")
    if child.returncode == -signal.SIGINT:
        raise KeyboardInterrupt
    if child.returncode < 0:
        raise VendorError(f"it crashed ({signal.Signals(-child.returncode).name})", printed)
    if child.returncode or not child.stdout:
        raise VendorError(f"it stopped with status {child.returncode}", printed)
    result, failure = pickle.loads(child.stdout)
    if isinstance(failure, str):
        raise VendorError(failure, printed)
    if failure:
        raise failure
    return result


@contextmanager
def preloaded(modules: Sequence[str]) -> Iterator[None]:
    """Meanwhile, on Linux, these modules' functions run in forks of one interpreter that has imported them all."""
    with ExitStack() as stack:
        if sys.platform == "linux":
            stack.callback((server := _ForkServer(modules)).close)
            stack.callback(_server.reset, _server.set(server))
        yield


@contextmanager
def overheard() -> Iterator[StringIO]:
    """In a child process: collects what vendor code prints, where that is its only way of giving a reason."""
    heard, saved = StringIO(), [os.dup(1), os.dup(2)]
    with tempfile.TemporaryFile("w+", errors="replace") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
        try:
            with redirect_stdout(heard):
                yield heard
        finally:
            for descriptor, copy in enumerate(saved, 1):
                os.dup2(copy, descriptor)
                os.close(copy)
            file.seek(0)
            heard.write(file.read())


def trim_heap() -> None:
    """glibc keeps freed memory until it is asked."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _make_room() -> None:
    """Discarded graphs are cycles that still hold their weights."""
    gc.collect()
    for mapped in MAPPED_FILES:
        mapped.madvise(mmap.MADV_DONTNEED)
    trim_heap()


def _start_interpreter(*arguments: str, **streams: Any) -> "subprocess.Popen[bytes]":
    environment = {**os.environ, **ENVIRONMENT, "PYTHONPATH": os.pathsep.join(sys.path)}
    # -P keeps a user's `onnx.py` in the working folder from shadowing a library.
    return subprocess.Popen([sys.executable, "-P", "-m", __name__, *arguments], env=environment, **streams)


def _spawn(request: bytes) -> subprocess.CompletedProcess[bytes]:
    _make_room()
    pipe = subprocess.PIPE
    with _start_interpreter(stdin=pipe, stdout=pipe, stderr=pipe) as child:
        try:
            answer, printed = child.communicate(request, TIME_LIMIT_S)
        finally:  # on Ctrl-C too, it must be gone before its folder is removed
            child.kill()
            child.wait()
    return subprocess.CompletedProcess(child.args, child.returncode, answer, printed)


class _ForkServer:
    """Started when first needed. It is sent a child's three streams, and answers with its id and then its status."""

    def __init__(self, modules: Sequence[str]) -> None:
        self.modules = modules
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def fork(self, request: bytes) -> subprocess.CompletedProcess[bytes]:
        _make_room()
        with ExitStack() as stack:
            given, answer, printed = (
                stack.enter_context(os.fdopen(os.memfd_create("edgekit"), "w+b")) for _ in range(3)
            )
            given.write(request)
            given.seek(0)
            try:
                status = self._run([file.fileno() for file in (given, answer, printed)])
            except TimeoutError:
                raise subprocess.TimeoutExpired("fork", TIME_LIMIT_S) from None
            except (ConnectionError, struct.error):  # the server is gone, and a child of its own will tell why
                return _spawn(request)
            answer.seek(0)
            printed.seek(0)
            return subprocess.CompletedProcess("fork", status, answer.read(), printed.read())

    def _run(self, streams: Sequence[int]) -> int:
        if not self._running:
            ours, theirs = socket.socketpair()
            with theirs:
                quiet = subprocess.DEVNULL
                self._running = _start_interpreter(*self.modules, stdin=theirs, stdout=quiet, stderr=quiet), ours
            ours.settimeout(TIME_LIMIT_S)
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
            _be_the_child(line, streams)
        for stream in streams:
            os.close(stream)
        try:
            line.send(_NUMBER.pack(child))
        except OSError:  # nobody waits for it any more
            os.kill(child, signal.SIGKILL)
        line.send(_NUMBER.pack(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])))


def _be_the_child(line: socket.socket, streams: Sequence[int]) -> None:
    try:
        line.close()
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        _serve(sys.stdin.buffer.read())
        os._exit(0)
    finally:
        os._exit(1)


def _answer(request: bytes) -> tuple[Any, Exception | str | None]:
    try:
        function, args, kwargs = pickle.loads(request)
        return function(*args, **kwargs), None
    except EdgekitError as error:
        return None, error
    except ImportError as error:
        hint = "reinstall edgekit; if this platform has no wheel for that package, choose another `--target`"
        return None, MachineError(f"a runtime is missing: {error}", hint)
    except Exception as error:  # noqa: BLE001 - vendors raise anything
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            return None, error
        text = " ".join(str(error).split()) or type(error).__name__
        return None, text if len(text) <= 400 else f"{text[:150]} ... {text[-250:]}"


def _serve(request: bytes) -> None:
    # Native code prints to stdout, so the answer takes a private copy of that pipe.
    with os.fdopen(os.dup(1), "wb") as channel:
        os.dup2(2, 1)
        pickle.dump(_answer(request), channel)


if __name__ == "__main__":
    _serve_forks(sys.argv[1:]) if sys.argv[1:] else _serve(sys.stdin.buffer.read())
