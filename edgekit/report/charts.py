"""Where a chart's marks go, in percent of its box. The browser sets the text, so it is readable at any width."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from edgekit.bundle.accuracy import LayerError
from edgekit.bundle.measurement import Latency, Window

_MOST_DB = 80.0  # a layer that is all but exact would flatten the others


@dataclass(frozen=True)
class ChartAxis:
    low: float
    high: float

    def at(self, value: float) -> float:
        share = (value - self.low) / (self.high - self.low) if self.high > self.low else 0.5
        return round(100 * min(max(share, 0), 1), 2)


def decibel_axis(layers: Sequence[LayerError], floor: float | None) -> ChartAxis:
    highest = min(max(layer.sqnr_db for layer in layers), _MOST_DB)
    return ChartAxis(0, 10 * math.floor(max(highest, floor or 0, 0) / 10 + 1))


def latency_axis(latency: Latency) -> ChartAxis:
    """The bins run from the fastest call to p99, and the last also holds what is slower."""
    return ChartAxis(latency.histogram[0][0], latency.p99)


@dataclass(frozen=True)
class Curve:
    title: str
    axis: ChartAxis
    unit: str
    points: str  # of an SVG polyline, whose y points down


def time_axis(windows: Sequence[Window]) -> ChartAxis:
    return ChartAxis(0, windows[-1].second)


def curves(windows: Sequence[Window]) -> list[Curve]:
    found, seconds = [], time_axis(windows)
    for title, key, unit in (
        ("Latency", "p50_ms", "ms"),
        ("Temperature", "temperature_c", "°C"),
        ("Clock", "clock_mhz", "MHz"),
    ):
        known = [(window.second, value) for window in windows if (value := getattr(window, key)) is not None]
        if len(known) > 1:
            values = [value for _, value in known]
            # From zero, a steady latency looks steady. Zero degrees means nothing.
            low = 10 * math.floor(min(values) / 10) if unit == "°C" else 0
            axis = ChartAxis(low, _round_above(max(values)))
            points = " ".join(f"{seconds.at(second)},{100 - axis.at(value):.2f}" for second, value in known)
            found.append(Curve(title, axis, unit, points))
    return found


def _round_above(value: float) -> float:
    step = 10 ** math.floor(math.log10(value)) / 2 if value > 0 else 1
    return float(f"{(math.floor(value / step) + 1) * step:.3g}")
