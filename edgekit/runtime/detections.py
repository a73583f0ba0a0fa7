"""Compares two runs' detections as sets: their order says nothing, and a near tie may swap it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ..tensors import Array, Tensors
from .signature import DetectionsLike

_NEAR = {True: 2e-3, False: 0.05}  # of a column's largest value: at fp32, and below it


class Matches(NamedTuple):
    found: int = 0  # in both
    expected: int = 0
    given: int = 0

    @property
    def share(self) -> float:
        return self.found / most if (most := max(self.expected, self.given)) else 1.0

    def plus(self, other: "Matches") -> "Matches":
        return Matches(self.found + other.found, self.expected + other.expected, self.given + other.given)

    def __str__(self) -> str:
        return f"finds {self.found} of the original's {self.expected} detections, and {self.given - self.found} others"


def least_share(floor_db: float | None) -> float:
    """A score near the threshold may fall either way, and more often below fp32. A metric may stand in for both."""
    return 0.99 if floor_db is None else 0.9 if floor_db > 0 else 0


def padding_for(dtype: np.dtype[Any]) -> int:
    return -1 if dtype.kind == "i" else 0


def rows_of(run: Tensors, layout: DetectionsLike) -> Array:
    """A row for each detection, with the columns of all outputs side by side."""
    count = int(np.clip(run[layout.count].item(), 0, layout.most))
    tables = (np.moveaxis(run[name], axis, 0).reshape(layout.most, -1)[:count] for name, axis in layout.axes.items())
    return np.concatenate([np.zeros((count, 0)), *tables], axis=1, dtype=np.float64)


def tolerances(expected: Array, exact: bool) -> Array:
    """How far each column may stray. Columns of whole numbers, such as classes, must be equal."""
    whole = (expected == np.round(expected)).all(axis=0)
    return np.where(whole, 0, _NEAR[exact] * np.abs(expected).max(axis=0, initial=0)) + 1e-6


def golden_view(run: Tensors, layout: DetectionsLike, exact: bool) -> Tensors:
    """Below fp32 another processor may pick a neighbouring anchor, so the boxes' indices are left out."""
    return run if exact or not layout.indices else run | {layout.indices: run[layout.indices][:, :2]}


def golden_share(exact: bool) -> float:
    """One sample has few detections, and one near the threshold may fall either way."""
    return least_share(None) if exact else 0.5


def golden_matches(expected: Tensors, given: Tensors, layout: DetectionsLike, exact: bool) -> Matches:
    first, second = (rows_of(golden_view(run, layout, exact), layout) for run in (expected, given))
    return match([(first, second)], exact)


def match(pairs: Iterable[tuple[Array, Array]], exact: bool) -> Matches:
    """Each pair is the original's rows and a build's."""
    pairs = list(pairs)
    allowed = tolerances(np.concatenate([expected for expected, _ in pairs]), exact)
    total = Matches()
    for expected, given in pairs:
        free, found = np.ones(len(given), bool), 0
        for row in expected:
            distances = np.nan_to_num(np.abs(given - row) / allowed, nan=np.inf).max(axis=1, initial=0)
            distances[~free] = np.inf
            if distances.size and distances.min() <= 1:
                free[distances.argmin()], found = False, found + 1
        total = total.plus(Matches(found, len(expected), len(given)))
    return total
