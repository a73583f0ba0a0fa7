"""The statistics of a run's calls."""

from collections.abc import Sequence

import numpy as np

from edgekit.bundle.measurement import Generation, Latency, StageTimes
from edgekit.tensors import Array

_BLOCKS, _T_95 = 10, 2.262  # Student's t for the mean of ten
_BINS = 24


def rounded(value: float) -> float:
    return float(f"{value:.5g}")


def totals_ms(calls: Array) -> Array:
    return calls[:, 1:].sum(axis=1) * 1e3


def latency_of(calls: Array, runs: int) -> Latency:
    """`calls` is an even spread of the runs."""
    return spread_of(totals_ms(calls), runs)


def spread_of(times_ms: Array | Sequence[float], runs: int | None = None) -> Latency:
    """The times are in the order of their runs."""
    totals = np.asarray(times_ms)
    p50, p90, p99 = map(rounded, np.percentile(totals, (50, 90, 99)))
    counts, edges = np.histogram(np.minimum(totals, p99), _BINS, (min(totals.min(), p99), p99 * (1 + 1e-6)))
    return Latency(
        p50=p50,
        p90=p90,
        p99=p99,
        mean=rounded(totals.mean()),
        runs=len(totals) if runs is None else runs,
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


def stages_of(calls: Array) -> StageTimes:
    copy_in, inference, copy_out = map(rounded, np.median(calls[:, 1:], axis=0) * 1e3)
    return StageTimes(input=copy_in, inference=inference, output=copy_out)


def generation_of(
    first_token_ms: Sequence[float],
    per_token_ms: Sequence[float],
    prompt_tokens: Sequence[int],
    output_tokens: Sequence[int],
    energy_mj: float | None = None,
) -> Generation:
    """Each sequence has a value for every run that gave one. `energy_mj` is that of one whole run."""
    per_token = spread_of(per_token_ms) if per_token_ms else None
    written = float(np.mean(output_tokens))
    return Generation(
        prompt_tokens=round(float(np.mean(prompt_tokens)), 1) if prompt_tokens else None,
        output_tokens=round(written, 1),
        first_token_ms=spread_of(first_token_ms),
        per_token_ms=per_token,
        tokens_per_second=rounded(1e3 / per_token.p50) if per_token else None,
        energy_per_token_mj=None if energy_mj is None else rounded(energy_mj / written),
    )
