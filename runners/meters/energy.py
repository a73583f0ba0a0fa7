"""From a meter's trace to the power that a model adds to an idle device."""

from typing import NamedTuple

import numpy as np

from edgekit.runners.meters.base import NotMeasuredError, Trace
from edgekit.tensors import Array

Span = tuple[float, float]

_BLOCKS = 5
_T_95 = {2: 12.71, 3: 4.30, 4: 3.18, 5: 2.78}  # Student's t for the mean of so many blocks
_LEAST_SETTLING_S = 0.1


class Level(NamedTuple):
    watts: float
    uncertainty: float  # at 95%


class Draw(NamedTuple):
    watts: float
    idle_watts: float
    uncertainty: float  # of their difference


def draw(trace: Trace, before: Span, busy: Span, after: Span) -> Draw:
    """The baseline is the mean of both idle spans, and how far they differ counts as uncertainty."""
    if not trace.values.size or not np.ptp(trace.values):
        raise NotMeasuredError("the meter's reading never changed")
    first, loaded, last = ((_counted if trace.cumulative else _averaged)(trace, span) for span in (before, busy, after))
    idle = (first.watts + last.watts) / 2
    doubts = (loaded.uncertainty, first.uncertainty / 2, last.uncertainty / 2, (first.watts - last.watts) / 2)
    uncertainty = float(np.hypot.reduce(doubts))
    if loaded.watts - idle <= uncertainty:
        raise NotMeasuredError(
            f"the model adds {loaded.watts - idle:.2g} W, within the meter's noise of {uncertainty:.2g} W"
        )
    return Draw(loaded.watts, idle, uncertainty)


def _updates(trace: Trace) -> Array:
    """The samples that differ from the one before."""
    return np.flatnonzero(np.diff(trace.values)) + 1


def _too_slow(span: Span) -> NotMeasuredError:
    return NotMeasuredError(f"the meter updates too seldom for a span of {span[1] - span[0]:.2g} s; raise `--duration`")


def _mean_of(blocks: Array, weights: Array) -> Level:
    spread = _T_95[len(blocks)] * blocks.std(ddof=1) / np.sqrt(len(blocks))
    return Level(float(np.average(blocks, weights=weights)), float(spread))


def _counted(trace: Trace, span: Span) -> Level:
    """A counter is exact only at the moment it updates, which lies between the two samples that show it."""
    updates = _updates(trace)
    updates = updates[(trace.seconds[updates - 1] >= span[0]) & (trace.seconds[updates] <= span[1])]
    if len(updates) < 3:
        raise _too_slow(span)
    edges = updates[np.unique(np.linspace(0, len(updates) - 1, _BLOCKS + 1).round().astype(int))]
    every_sample = len(updates) == updates[-1] - updates[0] + 1  # then it is quicker than the sampling
    moments = trace.seconds[edges] if every_sample else (trace.seconds[edges - 1] + trace.seconds[edges]) / 2
    return _mean_of(np.diff(trace.values[edges]) / np.diff(moments), np.diff(moments))


def _averaged(trace: Trace, span: Span) -> Level:
    """A gauge lags, and may average over its last period, so two periods at the start are left out."""
    gaps, length = np.diff(trace.seconds[_updates(trace)]), span[1] - span[0]
    period = float(np.median(gaps)) if len(gaps) > _BLOCKS else length / 4  # one so steady does not show its period
    start = span[0] + max(2 * period, _LEAST_SETTLING_S)
    inside = trace.values[(trace.seconds >= start) & (trace.seconds <= span[1])]
    blocks = min(_BLOCKS, len(inside), round((span[1] - start) / period))
    if blocks < 2:
        raise _too_slow(span)
    parts = np.array_split(inside, blocks)
    return _mean_of(np.array([part.mean() for part in parts]), np.array([len(part) for part in parts]))
