"""The figures that are compared between runs."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from edgekit.bundle.measurement import Latency, Measurement, ms_text
from edgekit.lab.history.noise import Assumed
from edgekit.lab.records import Job

_ERRORS_IN_AN_INTERVAL = 2
_ONLY_ROUNDING_DB = 60.0  # above this, a fall harms no model


@dataclass(frozen=True)
class Metric:
    name: str
    of: Callable[[Measurement, Job], float | None]
    text: Callable[[float], str]
    assumed: Assumed  # on the scale of `badness`
    is_cost: bool  # less is better, and changes are ratios
    least_change: float = 0
    error: Callable[[Measurement], float] = lambda _: 0  # the standard error within one session, as a ratio
    steadier: "Metric | None" = None  # what is judged instead, where other work on the device drowns this one

    def badness(self, value: float) -> float:
        return math.log(value) if self.is_cost else -value

    def value(self, badness: float) -> float:
        return math.exp(badness) if self.is_cost else -badness

    def amount(self, rise: float) -> float:
        """A rise in badness, in percent or in the figure's own unit."""
        return 100 * math.expm1(rise) if self.is_cost else rise


def _time(name: str, fastest_name: str, spread_of: Callable[[Measurement], Latency | None]) -> Metric:
    def median(found: Measurement, _: Job) -> float | None:
        return spread.p50 if (spread := spread_of(found)) else None

    def error(found: Measurement) -> float:
        if not ((spread := spread_of(found)) and spread.p50_interval):
            return 0
        return (spread.p50_interval[1] / spread.p50 - 1) / _ERRORS_IN_AN_INTERVAL

    def fastest(found: Measurement, _: Job) -> float | None:
        """Not of a sustained run, whose slow calls are the point."""
        spread = spread_of(found)
        return spread.histogram[0][0] if spread and spread.histogram and not found.sustained else None

    assumed = Assumed(0.02, 0.01, 0.02)
    steadier = Metric(fastest_name, fastest, ms_text, assumed, True)
    return Metric(name, median, ms_text, assumed, True, error=error, steadier=steadier)


def _energy_error(found: Measurement) -> float:
    return (
        found.power.uncertainty_mj / found.energy_mj / _ERRORS_IN_AN_INTERVAL if found.power and found.energy_mj else 0
    )


def _sqnr(found: Measurement, _: Job) -> float | None:
    sqnr_db = found.golden.sqnr_db if found.golden else None
    return None if sqnr_db is None else min(sqnr_db, _ONLY_ROUNDING_DB)


_EXACT = Assumed(0, 0, 0)
METRICS = (
    _time("latency", "fastest call", lambda m: m.latency_ms),
    Metric("energy", lambda m, _: m.energy_mj, "{:.4g} mJ".format, Assumed(0.04, 0.02, 0.03), True, 0, _energy_error),
    Metric("memory", lambda m, _: m.peak_memory_mb, "{:.1f} MB".format, Assumed(0.01, 0.005, 0), True, 1),
    Metric("sqnr", _sqnr, "{:.1f} dB".format, Assumed(0.1, 0, 0), False),
    Metric("agreement", lambda m, _: m.golden.agreement if m.golden else None, "{:.2%}".format, _EXACT, False),
    Metric("metric", lambda _, job: job.metric, "{:.4g}".format, _EXACT, False),
    _time("first token", "fastest first token", lambda m: m.generation.first_token_ms if m.generation else None),
    _time("each token", "fastest token", lambda m: m.generation.per_token_ms if m.generation else None),
)
BY_NAME = {each.name: each for metric in METRICS for each in (metric, metric.steadier) if each}
