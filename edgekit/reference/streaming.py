"""Runs a streaming model closed-loop, and sees whether its error grows."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np

from edgekit.reference.accuracy import Verdict
from edgekit.tensors import Array, Tensors

_DRIFT_DB = 3.0  # how much worse than the whole the end may be by chance


def closed_loop(
    run_each: Callable[[Iterable[Tensors]], Iterable[Tensors]], feeds: Iterable[Tensors], states: Mapping[str, str]
) -> Iterator[Tensors]:
    """A state that a feed leaves out is what the last run gave. `run_each` must take its feeds one at a time."""
    held: Tensors = {}

    def completed() -> Iterator[Tensors]:
        for feed in feeds:
            held.update({name: feed[name] for name in states.values() if name in feed})
            yield feed | held

    for result in run_each(completed()):
        held.update({name: result[output].reshape(held[name].shape) for output, name in states.items()})
        yield result


def with_drift(verdict: Verdict, expected: Array, got: Array, starts: Sequence[int], floor_db: float) -> Verdict:
    """An error that grows would hide in the mean, so the last quarter of the sequences is judged by itself too."""
    late = [frame for start, end in pairwise((*starts, len(got))) for frame in range(end - (end - start) // 4, end)]
    if verdict.sqnr_db is None or not late or not np.isfinite([expected, got]).all() or not expected.any():
        return verdict
    noise = np.mean((got[late].astype(np.float64) - expected[late]) ** 2)
    with np.errstate(divide="ignore"):
        late_db = round(float(10 * np.log10(np.mean(expected.astype(np.float64) ** 2) / noise)), 1)
    if late_db >= floor_db or late_db > verdict.sqnr_db - _DRIFT_DB:
        return verdict
    return Verdict(late_db, fault=f"drifts to {late_db:.1f} dB late in a sequence, below the floor of {floor_db:g}")
