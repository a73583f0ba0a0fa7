"""What a command costs, with all the processes that it starts. Linux only."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

_SAMPLE_EVERY_S = 0.02


class Cost(NamedTuple):
    cpu_s: float
    peak_mb: float  # the most that its processes held at one time, sampled
    failure: str  # the last line that it printed, unless it ended well


def _resident_bytes(pid: int | str) -> int:
    with contextlib.suppress(OSError):  # it has just ended
        own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        children = [
            child for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()
        ]
        return own + sum(map(_resident_bytes, children))
    return 0


def cost(command: list[str | Path], **options) -> Cost:
    peak = 0
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        child = subprocess.Popen(command, stdout=log, stderr=log, **options)
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            peak = max(peak, _resident_bytes(child.pid))
            time.sleep(_SAMPLE_EVERY_S)
        _, status, used = ended
        child.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        last = ["it printed nothing", *log.read().strip().splitlines()][-1]
    return Cost(used.ru_utime + used.ru_stime, peak / 1e6, last if child.returncode else "")


def conversion(*arguments: str | Path) -> Cost:
    """Of `edgekit convert`, which must succeed."""
    found = cost([sys.executable, "-P", "-m", "edgekit", "convert", *arguments])
    if found.failure:
        sys.exit(found.failure)
    return found
