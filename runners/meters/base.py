"""What every meter provides."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgekit.runners.protocol import Probe
from edgekit.tensors import Array

INTERVAL_S = 0.05


class NotMeasuredError(Exception):
    """No figure could be trusted. The message says why."""


class Trace(NamedTuple):
    seconds: Array  # on the device's clock
    values: Array  # watts or, if `cumulative`, joules so far
    cumulative: bool


@dataclass(frozen=True)
class Meter:
    name: str
    covers: str
    probe: Probe
    values: Callable[[Sequence[str]], Array]  # one for each sample, NaN where that was unreadable
    cumulative: bool = False

    def trace(self, samples: Sequence[tuple[float, bytes]]) -> Trace:
        if not samples:
            raise NotMeasuredError(f"{self.name} gave no samples")
        values = np.asarray(self.values([sample.decode(errors="replace") for _, sample in samples]), float)
        readable = np.isfinite(values)
        return Trace(np.array([second for second, _ in samples])[readable], values[readable], self.cumulative)


def number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def columns(samples: Sequence[str], count: int) -> Array:
    """A row a sample, and a column for each of a probe's files."""
    return np.array([[number(text) for text in (sample.split("\0") + [""] * count)[:count]] for sample in samples])
