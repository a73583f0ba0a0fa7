"""Latency, temperature and clock over a long run, and when throttling began."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from edgekit.benching.latency import rounded, totals_ms
from edgekit.bundle.measurement import Sustained, Window
from edgekit.runners.heat import Reading
from edgekit.tensors import Array

_WINDOWS = 60
_FEWEST_CALLS = 3  # in a window
_LASTING = 3  # windows on end; one alone may be another program
_SLOWER, _LOWER_CLOCK = 1.1, 0.9


def sustained_of(calls: Array, readings: Sequence[tuple[float, Reading]]) -> Sustained:
    start, totals = calls[0, 0], totals_ms(calls)
    seconds = calls[:, 0] - start
    during = [(second - start, reading) for second, reading in readings if 0 <= second - start <= seconds[-1]]
    edges = np.linspace(0, seconds[-1] + 1e-9, min(max(len(calls) // _FEWEST_CALLS, 1), _WINDOWS) + 1)
    windows = []
    for begin, end in pairwise(edges):
        if (inside := totals[(seconds >= begin) & (seconds < end)]).size:
            near = [reading for second, reading in during if begin <= second < end]
            windows.append(
                Window(
                    second=round(begin, 2),
                    p50_ms=rounded(np.median(inside)),
                    temperature_c=_median(reading.temperature_c for reading in near),
                    clock_mhz=_median(reading.clock_mhz for reading in near),
                )
            )
    tenth = max(len(windows) // 10, 1)
    first, last = (np.median([window.p50_ms for window in part]) for part in (windows[:tenth], windows[-tenth:]))
    began, sign = min(_signs(windows, tenth, during), default=(None, None))
    return Sustained(
        windows=tuple(windows), slowdown=round(last / first, 3), throttled_at_s=began, throttling_sign=sign
    )


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return rounded(np.median(known)) if known else None


def _signs(windows: list[Window], tenth: int, during: list[tuple[float, Reading]]) -> Iterable[tuple[float, str]]:
    yield from ((round(second, 1), reading.throttled) for second, reading in during if reading.throttled)
    limits = [(second, reading.clock_limit_mhz) for second, reading in during if reading.clock_limit_mhz]
    yield from ((round(second, 1), "the clock's limit was lowered") for second, limit in limits if limit < limits[0][1])
    latency, clock = (_median(getattr(window, key) for window in windows[:tenth]) for key in ("p50_ms", "clock_mhz"))
    for index in range(len(windows) - _LASTING + 1):
        stretch = windows[index : index + _LASTING]
        if latency and all(window.p50_ms > _SLOWER * latency for window in stretch):
            slowed = clock and all((window.clock_mhz or clock) < _LOWER_CLOCK * clock for window in stretch)
            if slowed or all(window.p50_ms > _SLOWER * latency for window in windows[index:]):
                yield stretch[0].second, "the clock fell" if slowed else "latency rose by a tenth, and stayed up"
