"""How far a figure moves between two runs in which nothing changed.

One session's own interval is only the least that it can be: a device is faster or slower for a whole session, and
for a whole day. So the evidence is the scatter of repeats and of earlier runs, and an assumed noise stands in while
that is thin.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from itertools import pairwise
from statistics import fmean, median
from typing import NamedTuple

ENOUGH_REPEATS = 5  # for under 1% of false alarms, with over 95% of slowdowns by a tenth found

_ASSUMED_WEIGHT = 3  # an assumption counts as so many observations
_FAR = 2.5  # standard deviations, past which a value counts as no further
_ONE_IN_A_HUNDRED = 2.33


class Sample(NamedTuple):
    value: float
    unit: Hashable  # the very device
    error: float = 0  # within its own session


class Assumed(NamedTuple):
    """Standard deviations."""

    job: float
    run: float  # shared by a run's repeats
    unit: float  # between two devices of one model


def centre(samples: Sequence[Sample]) -> float:
    """The mean of the better half, since other work on a device only ever makes a job worse."""
    return fmean(sorted(sample.value for sample in samples)[: (len(samples) + 1) // 2])


def noise(
    base: Sequence[Sample], new: Sequence[Sample], history: Sequence[Sequence[Sample]], assumed: Assumed
) -> float:
    """The rise that about one unchanged pair in a hundred passes. `history` is of earlier runs of the base's build."""
    within = fmean(median(sample.error for sample in run) ** 2 for run in (base, new))
    of_job = max(_variance(_residuals([base, new, *history]), assumed.job**2), within)
    of_centre = assumed.run**2 + of_job / len(base)
    steps = [(centre(after) - centre(before)) / math.sqrt(2) for before, after in pairwise([*history, base])]
    of_centre = _variance([(step, 1) for step in steps], of_centre)
    of_run = max(of_centre - of_job / len(base), 0)
    of_difference = 2 * of_run + of_job / len(base) + of_job / len(new) + assumed.unit**2 * _mismatch(base, new)
    return _ONE_IN_A_HUNDRED * math.sqrt(of_difference)


def _residuals(runs: Iterable[Sequence[Sample]]) -> list[tuple[float, float]]:
    """Each with its share of a degree of freedom."""
    found = []
    for run in (run for run in runs if len(run) > 1):
        middle, share = median(sample.value for sample in run), 1 - 1 / len(run)
        found += [((sample.value - middle) / math.sqrt(share), share) for sample in run]
    return found


def _variance(deviations: Sequence[tuple[float, float]], assumed: float) -> float:
    """Huber's scale, drawn towards the assumption."""
    squares = [assumed, *(deviation**2 for deviation, _ in deviations)]
    weights = [_ASSUMED_WEIGHT, *(weight for _, weight in deviations)]
    variance = assumed
    for _ in range(8):
        variance = fmean([assumed, *(min(square, _FAR**2 * variance) for square in squares[1:])], weights)
    return variance


def _mismatch(base: Sequence[Sample], new: Sequence[Sample]) -> float:
    """0 if the same devices did the same shares of both, and 2 if one did the base and another the new."""
    before, after = (Counter(sample.unit for sample in run) for run in (base, new))
    return sum((before[unit] / len(base) - after[unit] / len(new)) ** 2 for unit in before | after)
