"""In a child process: runs a model, and measures the memory that loading and running it take.

The figure is what an app would hold beside the runtime's code: the model's files, mapped whole, and the peak of what
the runtime allocates. Python, NumPy and the samples are there before it starts, and results pile up only afterwards.
"""

import gc
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from edgekit.isolation import trim_heap
from edgekit.runners.runtimes import runtime_class
from edgekit.runners.runtimes.session import Setup
from edgekit.tensors import Array, Tensors

_CALLS = 2  # allocators plan in the first call, and take their lasting buffers in the second


class Usage(NamedTuple):
    """Resident bytes."""

    now: int
    peak: int
    of_files: int | None = None  # code and mapped models, where the system tells


def run_and_measure(setup: Setup, feeds: Sequence[Tensors]) -> tuple[list[list[Array]], int | None]:
    """Each feed's results, and the footprint if the system gives one. The first feed must hold every state."""
    runtime, first = runtime_class(setup), feeds[0]
    gc.freeze()  # or garbage that was inherited could be freed meanwhile, and hide as much
    trim_heap()  # so could free pages that are still resident
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # Linux then forgets the peak so far
    before = read_usage()
    session = runtime(setup)
    for _ in range(_CALLS - 1):
        session(first)
    runs = [session(first)]
    after = read_usage()
    runs += map(session, islice(feeds, 1, None))
    files = sum(file.stat().st_size for file in setup.files)
    return runs, footprint(before, after, files, session.maps_files) if before and after else None


def footprint(before: Usage, after: Usage, file_bytes: int, maps_files: bool) -> int:
    """The model's size replaces the pages of files, since which of those are resident depends on inputs and caches."""
    grown = (after.peak if after.peak > before.peak else after.now) - before.now  # an earlier peak is not the model's
    if before.of_files is not None and after.of_files is not None:
        grown -= after.of_files - before.of_files
    elif maps_files:
        grown -= file_bytes
    return max(grown, 0) + file_bytes


def read_usage() -> Usage | None:
    if sys.platform == "linux":
        with suppress(OSError, KeyError):  # a sandbox may give less
            lines = dict(line.split(b":", 1) for line in Path("/proc/self/status").read_bytes().splitlines())
            now, peak, files, shared = (
                int(lines[key].split()[0]) * 1024 for key in (b"VmRSS", b"VmHWM", b"RssFile", b"RssShmem")
            )
            return Usage(now, peak, files + shared)  # a file in tmpfs counts as shared
        return None
    else:
        import psutil

        found = psutil.Process().memory_info()
        if sys.platform == "win32":
            return Usage(found.rss, found.peak_wset)
        import resource

        return Usage(found.rss, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)  # macOS counts it in bytes
