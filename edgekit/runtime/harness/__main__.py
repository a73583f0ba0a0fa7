"""Reads a job from stdin, runs it, and writes the results to stdout."""

import os
import signal
import subprocess
import sys
import threading
import time
from array import array
from collections.abc import Callable
from contextlib import closing, suppress
from itertools import takewhile
from pathlib import Path
from typing import NoReturn, cast

import numpy as np

from ...errors import EdgekitError, MachineError
from ...targets import Accelerator
from ...tensors import Array, Spec, Tensors
from ..backends import load, runtime_name
from ..backends.base import Engine, Session, Setup
from .protocol import ELEMENT_TYPES, Record, Records, read_records
from .server import ServerProcess, StoppedError

_MOST_KEPT = 8192
_TICK_S = 0.25
_now = time.perf_counter_ns


def _exit() -> NoReturn:
    """Also ends any command that a probe has running."""
    if sys.platform != "win32" and os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)
    os._exit(0)


class _HostLink:
    def __init__(self) -> None:
        # Runtimes print to stdout, so the records take a private copy of it.
        self._channel, self._sending, self.timeout_s = os.fdopen(os.dup(1), "wb"), threading.Lock(), 60
        os.dup2(2, 1)

    def send(self, kind: str, number: int = 0, body: bytes = b"") -> None:
        try:
            with self._sending:
                self._channel.write(Record(kind, number, body, _now()).encode())
                self._channel.flush()
        except OSError:
            _exit()

    def progress(self, phase: str) -> None:
        if sys.platform != "win32":
            signal.alarm(self.timeout_s)
        self.send("phase", 0, phase.encode())

    def rest(self, phase: str, ns: int) -> None:
        until = _now() + ns
        while _now() < until:
            self.progress(phase)
            time.sleep(_TICK_S)


class _ReceivedJob(Records):
    def tensors(self, kind: str) -> dict[str, Spec]:
        dtypes = {number: np.dtype(name) for name, number in ELEMENT_TYPES.items()}
        split = ((record.number, record.text.partition(":")) for record in self.records[kind])
        return {name: Spec(dtypes[code], tuple(map(int, sizes.split()))) for code, (sizes, _, name) in split}

    def setup(self) -> Setup:
        inputs, outputs, pairs = self.tensors("input"), self.tensors("output"), [r.text for r in self.records["option"]]
        options = dict(zip(pairs[::2], pairs[1::2], strict=True))
        accelerator = cast(Accelerator, self.text("accelerator"))
        return Setup(
            self.text("target"),
            [Path(record.text) for record in self.records["file"]],
            inputs,
            outputs,
            Engine(accelerator, options, self.number("threads"), bool(self.number("half"))),
            self.text("entry") or None,
            {list(outputs)[record.number]: list(inputs)[int(record.text)] for record in self.records["state"]},
            self.text("profile_folder") or None,
        )

    def frames(self) -> list[Tensors]:
        inputs = list(self.tensors("input").items())
        frames: list[Tensors] = [{} for _ in range(self.number("frames"))]
        for record in self.records["feed"]:
            frame, (name, spec) = record.number // len(inputs), inputs[record.number % len(inputs)]
            frames[frame][name] = np.frombuffer(record.body, spec.dtype).reshape(spec.shape).copy()
        return frames


def _sample(host: _HostLink, probe: Record) -> None:
    def read(path: str) -> bytes:
        with suppress(OSError):
            return Path(path).read_bytes() + b"\0"
        return b"\0"

    interval, sources = probe.text.split(" ", 1)
    while True:
        due = _now() + int(interval)
        if probe.kind == "command":
            text = subprocess.run(sources, shell=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE).stdout
        else:
            text = b"".join(map(read, sources.split("\0")))
        host.send("sample", probe.number, text)
        time.sleep(max(due - _now(), 0) / 1e9)


def _lock_device(host: _HostLink, folder: str) -> None:
    if sys.platform != "win32":
        import fcntl

        Path(folder).mkdir(exist_ok=True)
        lock = os.open(folder, os.O_RDONLY)
        while True:
            with suppress(BlockingIOError):
                return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            host.rest("waiting", 1_000_000)


def _send_memory(host: _HostLink, kind: str, label: str, server: ServerProcess | None = None) -> None:
    if sys.platform == "linux":
        status = Path(f"/proc/{server.process.pid if server else 'self'}/status").read_text()
        host.send(kind, int(status.partition(label)[2].split()[0]) * 1024)
    elif sys.platform == "darwin":
        import resource

        if server:
            server.close()  # only a child that has ended is counted
        host.send(kind, resource.getrusage(resource.RUSAGE_CHILDREN if server else resource.RUSAGE_SELF).ru_maxrss)


def _timed_call(session: Session, feed: Tensors) -> tuple[tuple[int, ...], list[Array]]:
    start = _now()
    session.set_inputs(session.with_state(feed))
    fed = _now()
    session.run()
    ran = _now()
    results = session.keep_state(session.outputs())
    return (start, fed - start, ran - fed, _now() - ran), results


def _run_frames(host: _HostLink, session: Session, frames: list[Tensors]) -> None:
    for number, frame in enumerate(frames):
        times, results = _timed_call(session, frame)
        host.send("call", number, array("q", times).tobytes())
        for index, (result, spec) in enumerate(zip(results, session.setup.outputs.values(), strict=True)):
            host.send("result", index, np.asarray(result, spec.dtype).tobytes())
        host.progress("checking")


def _measure(host: _HostLink, job: _ReceivedJob, timed_call: Callable[[], tuple[int, ...]]) -> None:
    host.progress("warm-up")
    until = _now() + job.number("warm_ns")
    while sum(timed_call()) < until:
        pass

    least_ns, most_ns, least_runs = map(job.number, ("least_ns", "most_ns", "least_runs"))
    kept: list[tuple[int, ...]] = []
    host.progress("timing")
    start = reported = _now()
    runs, stride, elapsed = 0, 1, 0
    while not runs or elapsed < least_ns or (runs < least_runs and elapsed < most_ns):
        times = timed_call()
        if runs % stride == 0:
            kept, stride = (kept[::2], stride * 2) if len(kept) == _MOST_KEPT else (kept, stride)
            kept.append(times)
        runs, elapsed = runs + 1, sum(times) - start
        if start + elapsed - reported > _TICK_S * 1e9:
            reported = start + elapsed
            host.progress("timing")
    host.progress("checking")
    host.send("times", runs, np.array(kept, np.int64).tobytes())


def _send_operators(host: _HostLink, session: Session, runs: int) -> None:
    for name, kind, seconds in session.operator_times(runs):
        if kind == "file":
            host.send("trace", 0, Path(name).read_bytes())
            Path(name).unlink()
        else:
            host.send("operator", round(seconds * 1e9), f"{kind}\n{name}".encode())


def _run(host: _HostLink, job: _ReceivedJob) -> None:
    if job.text("lock"):
        _lock_device(host, job.text("lock"))
    for probe in job.records["files"] + job.records["command"]:
        threading.Thread(target=_sample, args=(host, probe), daemon=True).start()
    if cpus := job.number("cpus"):
        if sys.platform != "linux":
            raise RuntimeError("this system cannot pin a program to CPUs")
        os.sched_setaffinity(0, [cpu for cpu in range(cpus.bit_length()) if cpus >> cpu & 1])
    host.rest("idle", job.number("idle_ns"))
    (_run_server if job.records["argument"] else _run_model)(host, job)
    host.rest("idle again", job.number("idle_ns"))
    host.send("end", 0, job.text("id").encode())


def _run_server(host: _HostLink, job: _ReceivedJob) -> None:
    def ask(request: Record, kind: str) -> tuple[int, ...]:
        start, answer = _now(), server.ask(request.body)
        host.send(kind, taken := _now() - start, answer)
        return start, 0, taken, 0

    def ask_each() -> None:
        for request in job.records["request"]:
            ask(request, "answer")
            host.progress("checking")

    if sys.platform != "win32":  # each would end only the harness; adbd hangs up when the cable is pulled
        for sign in (signal.SIGALRM, signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            signal.signal(sign, lambda *_: _exit())
    host.progress("loading")
    began, settings = _now(), dict(record.text.split("=", 1) for record in job.records["setting"])
    arguments = [record.text for record in job.records["argument"]]
    with closing(ServerProcess(arguments, settings, job.text("unset"))) as server:
        ready = server.first_success(job.records["ready"][0].body)
        host.send("loaded", _now() - began, ready)
        host.progress("checking")
        ask_each()
        if job.number("least_runs"):
            _measure(host, job, lambda: ask(job.records["timed"][0], "timed"))
            ask_each()
        _send_memory(host, "memory_peak", "VmHWM:", server)


def _run_model(host: _HostLink, job: _ReceivedJob) -> None:
    """The session ends with this call, so that no thread of the runtime spins through the baseline."""
    setup, frames = job.setup(), job.frames()
    _send_memory(host, "memory_before", "VmRSS:")
    host.progress("loading")
    start = _now()
    session = load(setup)
    host.send("loaded", _now() - start, (session.title or runtime_name(setup.target)).encode())
    host.send("share", 0, str(-1 if session.accelerated_share is None else session.accelerated_share).encode())
    if setup.engine.accelerator != "cpu" and session.accelerated_share == 0:
        raise RuntimeError(f"{setup.engine.accelerator} took none of the model, which would run on the CPU")
    host.progress("checking")
    _run_frames(host, session, frames)
    if job.number("least_runs"):
        feed = {name: value for name, value in frames[0].items() if name not in setup.states.values()}
        _measure(host, job, lambda: _timed_call(session, feed)[0])
        _run_frames(host, session, frames)
    if runs := job.number("profile_runs"):
        _send_operators(host, session, runs)
    _send_memory(host, "memory_peak", "VmHWM:")


def _exit_when_host_closes() -> None:
    while os.read(0, 1):
        pass
    _exit()


def main() -> None:
    host = _HostLink()
    if sys.platform != "win32":
        with suppress(OSError):  # it leads a session already
            os.setpgid(0, 0)
    host.send("hello", os.getpid())
    job = _ReceivedJob(takewhile(lambda record: record.kind != "go", read_records(sys.stdin.buffer)))
    if sys.platform != "win32":  # there a blocked read would stall the loading of DLLs; a failed write ends it instead
        threading.Thread(target=_exit_when_host_closes, daemon=True).start()
    host.timeout_s = job.number("timeout_s")
    try:
        _run(host, job)
    except StoppedError as error:
        host.send("stopped", error.status)
    except MachineError as error:
        host.send("unfit", 0, f"{error.hint}\n{error.message}".encode())
    except Exception as error:  # noqa: BLE001 - vendors raise anything
        message = error.message if isinstance(error, EdgekitError) else str(error) or repr(error)
        host.send("error", 0, message.encode())
    _exit()


if __name__ == "__main__":
    main()
