"""A measurement's statistics: latency, time by operator, and throttling over a long run."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Literal

import numpy as np

from edgekit.benching.meters.thermal import ThermalReading
from edgekit.bundle.manifest import Cost
from edgekit.bundle.measurement import (
    Generation,
    Latency,
    OperatorProfile,
    ProfiledOperator,
    StageTimes,
    Sustained,
    Window,
)
from edgekit.runners.devices.job import JobResult
from edgekit.runtime.backends.base import OperatorTime
from edgekit.tensors import Array

_BLOCKS, _T_95 = 10, 2.262  # Student's t for the mean of ten
_BINS = 24
_PRODUCTS = re.compile(
    r"conv|gemm|mat.?mul|matrix|fully.?connected|inner.?product|lstm|gru|rnn|attention|sdpa|while", re.I
)
_DEPTHWISE = re.compile(r"depth.?wise|dwconv", re.I)
_TINY_MS = 0.003  # an operator this quick is mostly the cost of calling it
_FEW_MACS_A_BYTE = 2  # products that use each weight about once wait for memory
_WINDOWS = 60
_FEWEST_CALLS = 3  # in a window
_LASTING = 3  # windows on end; one alone may be another program
_SLOWER, _LOWER_CLOCK = 1.1, 0.9


def round_figure(value: float) -> float:
    return float(f"{value:.5g}")


def totals_ms(calls: Array) -> Array:
    return calls[:, 1:].sum(axis=1) * 1e3


def spread_of(times_ms: Array | Sequence[float], runs: int | None = None) -> Latency:
    """The times are in the order of their runs."""
    totals = np.asarray(times_ms)
    p50, p90, p99 = map(round_figure, np.percentile(totals, (50, 90, 99)))
    counts, edges = np.histogram(np.minimum(totals, p99), _BINS, (min(totals.min(), p99), p99 * (1 + 1e-6)))
    shares = [round(count / len(totals), 4) for count in counts]
    return Latency(
        p50=p50,
        p90=p90,
        p99=p99,
        mean=round_figure(totals.mean()),
        runs=len(totals) if runs is None else runs,
        p50_interval=_confidence_interval(totals, p50),
        histogram=tuple(zip(map(round_figure, edges), shares, strict=False)),
    )


def _confidence_interval(totals: Array, p50: float) -> tuple[float, float] | None:
    """From the medians of consecutive blocks, because neighbouring runs are not independent."""
    if len(totals) < _BLOCKS:
        return None
    half = _T_95 * np.std([np.median(block) for block in np.array_split(totals, _BLOCKS)], ddof=1) / np.sqrt(_BLOCKS)
    return round_figure(max(p50 - half, totals.min())), round_figure(p50 + half)


def stages_of(calls: Array) -> StageTimes:
    copy_in, inference, copy_out = map(round_figure, np.median(calls[:, 1:], axis=0) * 1e3)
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
        tokens_per_second=round_figure(1e3 / per_token.p50) if per_token else None,
        energy_per_token_mj=None if energy_mj is None else round_figure(energy_mj / written),
    )


def profile_of(result: JobResult, inference_ms: float, cost: Cost | None) -> OperatorProfile | None:
    """`inference_ms` is from the run without a profiler, which slows a model."""
    by_operator = defaultdict(list)
    for name, kind, seconds in _read_operator_times(result):
        by_operator[name, kind].append(seconds * 1e3)
    if not by_operator:
        return None
    runs = min(map(len, by_operator.values()))  # one in a loop comes several times a run
    operators = [
        ProfiledOperator(name=name, type=kind, ms=round_figure(np.median(times) * len(times) / runs))
        for (name, kind), times in by_operator.items()
    ]
    streams_weights = bool(cost and cost.macs < _FEW_MACS_A_BYTE * cost.weight_bytes)
    spent: dict[Literal["compute", "memory", "dispatch"], float] = {"compute": 0, "memory": 0, "dispatch": 0}
    for operator in operators:
        kind = operator.name if operator.type == "layer" else operator.type  # TensorRT gives only names
        computes = _PRODUCTS.search(kind) and not _DEPTHWISE.search(kind) and not streams_weights
        spent["dispatch" if operator.ms <= _TINY_MS else "compute" if computes else "memory"] += operator.ms
    spent["dispatch"] += max(inference_ms - sum(spent.values()), 0)
    return OperatorProfile(
        operators=tuple(sorted(operators, key=lambda operator: -operator.ms)),
        shares={name: round(ms / sum(spent.values()), 3) for name, ms in spent.items()},
        bound_by=max(spent, key=spent.__getitem__),
    )


def _read_operator_times(result: JobResult) -> Iterator[OperatorTime]:
    for record in result.records["operator"]:
        kind, _, name = record.text.partition("\n")
        yield OperatorTime(name, kind, record.number / 1e9)
    for record in result.records["trace"]:  # ONNX Runtime's
        for event in json.loads(record.body or "[]", strict=False):
            if event.get("cat") == "Node" and event["name"].endswith("_kernel_time"):
                name = event["name"].removesuffix("_kernel_time")
                yield OperatorTime(name, event["args"]["op_name"], event["dur"] / 1e6)


def sustained_of(calls: Array, readings: Sequence[tuple[float, ThermalReading]]) -> Sustained:
    start, totals = calls[0, 0], totals_ms(calls)
    seconds = calls[:, 0] - start
    during = [(second - start, reading) for second, reading in readings if 0 <= second - start <= seconds[-1]]
    edges = np.linspace(0, seconds[-1] + 1e-9, min(max(len(calls) // _FEWEST_CALLS, 1), _WINDOWS) + 1)
    windows = []
    for begin, end in pairwise(edges):
        if (inside := totals[(seconds >= begin) & (seconds < end)]).size:
            near = [reading for second, reading in during if begin <= second < end]
            celsius, mhz = _median(each.temperature_c for each in near), _median(each.clock_mhz for each in near)
            p50_ms = round_figure(np.median(inside))
            windows.append(Window(second=round(begin, 2), p50_ms=p50_ms, temperature_c=celsius, clock_mhz=mhz))
    tenth = max(len(windows) // 10, 1)
    first, last = (np.median([window.p50_ms for window in part]) for part in (windows[:tenth], windows[-tenth:]))
    began, sign = min(_find_throttling(windows, tenth, during), default=(None, None))
    slowdown = round(last / first, 3)
    return Sustained(windows=tuple(windows), slowdown=slowdown, throttled_at_s=began, throttling_sign=sign)


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round_figure(np.median(known)) if known else None


def _find_throttling(
    windows: list[Window], tenth: int, during: list[tuple[float, ThermalReading]]
) -> Iterable[tuple[float, str]]:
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
