"""The statistics of a run's calls."""

import numpy as np

from edgekit.bundle.measurement import Latency, Stages
from edgekit.tensors import Array

_BLOCKS, _T_95 = 10, 2.262  # Student's t for the mean of ten
_BINS = 24


def rounded(value: float) -> float:
    return float(f"{value:.5g}")


def totals_ms(calls: Array) -> Array:
    return calls[:, 1:].sum(axis=1) * 1e3


def latency_of(calls: Array, runs: int) -> Latency:
    """`calls` is an even spread of the runs."""
    totals = totals_ms(calls)
    p50, p90, p99 = map(rounded, np.percentile(totals, (50, 90, 99)))
    counts, edges = np.histogram(np.minimum(totals, p99), _BINS, (min(totals.min(), p99), p99 * (1 + 1e-6)))
    return Latency(
        p50=p50,
        p90=p90,
        p99=p99,
        mean=rounded(totals.mean()),
        runs=runs,
        p50_interval=_interval(totals, p50),
        histogram=tuple(
            (rounded(edge), round(count / len(totals), 4)) for edge, count in zip(edges, counts, strict=False)
        ),
    )


def _interval(totals: Array, p50: float) -> tuple[float, float] | None:
    """From the medians of consecutive blocks, because neighbouring runs are not independent."""
    if len(totals) < _BLOCKS:
        return None
    half = _T_95 * np.std([np.median(block) for block in np.array_split(totals, _BLOCKS)], ddof=1) / np.sqrt(_BLOCKS)
    return rounded(max(p50 - half, totals.min())), rounded(p50 + half)


def stages_of(calls: Array) -> Stages:
    copy_in, inference, copy_out = map(rounded, np.median(calls[:, 1:], axis=0) * 1e3)
    return Stages(input=copy_in, inference=inference, output=copy_out)
