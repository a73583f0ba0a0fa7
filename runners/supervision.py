"""Sees a job through on a device, and names the cause when it does not end well."""

import logging
import queue
import re
import secrets
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from edgekit.errors import EdgekitError, MachineError, RefusedError
from edgekit.runners.harnesses import Harness
from edgekit.runners.job import Job, Outcome
from edgekit.runners.protocol import Record, read_records
from edgekit.runners.transports.base import Transport
from edgekit.runners.transports.channel import Channel
from edgekit.targets import describe_target

_DOING = {
    "waiting": "waiting for another job to end",
    "idle": "measuring idle power",
    "loading": "loading the model",
    "checking": "running the model",
    "warm-up": "warming up",
    "timing": "timing the model",
    "idle again": "measuring idle power again",
}
_SIGNALS = {4: "SIGILL", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE", 9: "SIGKILL", 11: "SIGSEGV"}  # as on Linux
_CRASH_HINTS = {
    "SIGILL": "the runtime's library needs instructions that this CPU lacks; name another with `--libraries`",
    "SIGKILL": "the system ends a program that way when memory runs out",
}
_LAST_RECORDS = ("end", "error", "unfit", "stopped")
_COMPLAINT = re.compile("error|failed|cannot|assert", re.IGNORECASE)
_log = logging.getLogger(__name__)


class RunFailedError(MachineError):
    """The harness crashed or hung, or the runtime gave an error. The device itself is well."""


def supervise(transport: Transport, harness: Harness, job: Job, files: Sequence[str]) -> Outcome:
    """Only a job that ran to its end returns. No process stays behind."""
    id, outcome = secrets.token_hex(8), Outcome(job.setup)
    request = job.records(id, harness, files, transport.scratch_folder())
    channel = transport.start(harness.command, harness.environment)
    arrivals: queue.SimpleQueue[tuple[Record, float] | None] = queue.SimpleQueue()
    reader = threading.Thread(target=_listen, args=(channel, arrivals), daemon=True)
    reader.start()
    silent = False
    try:
        channel.feed(map(Record.encoded, request), close=False)
        _collect(arrivals, outcome, job.patience_s, transport.name)
    except BaseException as error:
        channel.stop()
        _kill(transport, outcome)  # a frozen one does not see that its host has gone
        if not (silent := isinstance(error, queue.Empty)):
            raise
    finally:
        reader.join(5)
        status, printed = channel.finish()
    if any(record.text == id for record in outcome.records["end"]):
        return outcome
    if job.server and not silent:
        _kill(transport, outcome)  # a harness that was killed could not take its server along
    raise _failure(transport, job, outcome, silent, status, printed)


def _kill(transport: Transport, outcome: Outcome) -> None:
    if (pid := outcome.number("hello") or 0) > 1:  # the group -1 is every process
        with suppress(MachineError):
            transport.shell(f"kill -9 -{pid} || kill -9 {pid}", patience_s=3)


def _listen(channel: Channel, arrivals: "queue.SimpleQueue[tuple[Record, float] | None]") -> None:
    with suppress(OSError, ValueError):
        for record in read_records(channel.stdout):
            arrivals.put((record, time.monotonic()))
            if record.kind in _LAST_RECORDS:  # a helper that the runtime started might keep the stream open
                break
    arrivals.put(None)


def _collect(
    arrivals: "queue.SimpleQueue[tuple[Record, float] | None]", outcome: Outcome, patience_s: float, device: str
) -> None:
    deadline, told = time.monotonic() + patience_s, set()
    while arrival := arrivals.get(timeout=max(deadline - time.monotonic(), 0)):
        record, now = arrival
        outcome.records[record.kind].append(record)
        outcome.clock_offset_s = min(outcome.clock_offset_s, now - record.time_ns / 1e9)
        if record.kind != "sample":  # sensors are read on while the model hangs
            deadline = now + patience_s
        if record.kind == "phase" and record.text not in told:
            told.add(record.text)
            _log.info("%s on %s", _DOING[record.text].capitalize(), device)


def _failure(
    transport: Transport, job: Job, outcome: Outcome, silent: bool, status: int | None, printed: str
) -> EdgekitError:
    where = f"on `{transport.name}`"
    if unfit := outcome.records["unfit"]:  # the machine lacks something, whatever the model
        hint, _, message = unfit[0].text.partition("\n")
        return RunFailedError(f"{where}, {message}", hint)
    if errors := outcome.records["error"]:
        logged = re.search(r"^(?:ERROR|E\d{4})\b.*?(?:\] |: )([^[].*)", printed, re.MULTILINE)  # LiteRT's only reason
        reason = " ".join(errors[0].text.split()) + (f" ({logged[1][:200]})" if logged else "")
        if job.setup.engine.accelerator != "cpu" and not outcome.records["result"]:
            hint = "check that the device has it, and its libraries; `--accelerator cpu` measures the CPU"
            if other := describe_target(job.setup.target).cpu_fallback:
                hint = f"try another `--precision`, or cut the model at that node; `--target {other}` runs on the CPU"
            return RefusedError(f"the model does not run on {job.setup.engine.accelerator} {where}: {reason}", hint)
        return RunFailedError(
            f"{job.setup.target} failed {where}: {reason}", "try another `--harness`, or other `--libraries`"
        )
    transport.shell("true", patience_s=10)  # if the device has gone, that is the cause
    doing = next((_DOING[record.text] for record in reversed(outcome.records["phase"])), "starting")
    if job.server and (stopped := outcome.number("stopped")) is not None:
        return _server_failure(f"`{job.server.name}` stopped {where} while {doing}", stopped, printed)
    if silent:
        message = f"the harness hung {where} while {doing}: nothing came for {job.patience_s:g} s"
        return RunFailedError(message, "if the model is only slow, raise `--timeout`")
    number = abs(status or 0) % 128 if status and not 0 < status <= 128 else 0
    last_words = printed.strip().rpartition("\n")[2][-300:]
    if status is None and transport.remote:
        return transport.lost(printed)
    name = _SIGNALS.get(number, "")
    how = f" ({name})" if name else "" if status == 255 else f" (status {status})"  # ssh hides the signal
    hint = _CRASH_HINTS.get(name, "try another `--harness`, or other `--libraries`")
    return RunFailedError(
        f"the harness crashed{how} {where} while {doing}" + f": {last_words}" * bool(last_words), hint
    )


def _server_failure(what: str, status: int, printed: str) -> RunFailedError:
    """Its first complaint is the cause, and the rest follow from it."""
    name, lines = _SIGNALS.get(status - 128, ""), printed.strip().splitlines()
    said = next(filter(_COMPLAINT.search, lines), lines[-1] if lines else "")
    hint = "use a recent build of llama.cpp for this system, with all its libraries; `--libraries` names one"
    return RunFailedError(
        f"{what} ({name or f'status {status}'})" + f": {said[-300:]}" * bool(said), _CRASH_HINTS.get(name, hint)
    )
