"""Chooses a value's grid: the range at which rounding and clipping together disturb the outputs least."""

import numpy as np

from edgekit.graph.grids import Grid
from edgekit.tensors import Array

_DROPPED_BITS = 18  # a float32's other bits name its bin: 32 bins an octave, whatever the range turns out to be
_BINS = 2 ** (32 - _DROPPED_BITS)
_CENTRES = ((np.arange(_BINS, dtype=np.uint32) << _DROPPED_BITS) + 2 ** (_DROPPED_BITS - 1)).view(np.float32)
_MASK = 1e8  # a value beyond this is a mask, which no grid holds
_UNIFORM_SHARE = 0.1  # of the mean sensitivity, given to each element: one that mattered little here may elsewhere
_CLIPPING_COST = 4.0  # clipping errors all have one sign, so they add up where rounding errors cancel
_UNSEEN_REACH = 1.15  # how much further than these samples the next ones are taken to reach
_SHARES = 2 ** -np.linspace(0, 5, 61)  # of an extreme, to try as a bound


class Histogram:
    """Of one value's elements, each weighted by the square of its gradient."""

    def __init__(self) -> None:
        self._sensitive, self._plain = np.zeros(_BINS), np.zeros(_BINS)
        self._extremes = np.zeros(2)  # how far the value reaches below zero, and above
        self._reached = np.zeros(2, int)  # by how many samples

    def add(self, x: Array, sensitivity: Array, least: float, most: float) -> None:
        """`x` may be only some of the elements. The extremes are of all."""
        bins = (np.r_[x.ravel(), np.float32([least, most])].view(np.uint32) >> _DROPPED_BITS).astype(np.intp)
        self._sensitive += np.bincount(bins[:-2], sensitivity.ravel(), _BINS)
        self._plain += np.bincount(bins, minlength=_BINS)
        reach = np.array([-least, most])
        again = np.isclose(reach, self._extremes, rtol=1e-6, atol=0)
        self._reached = np.where(again, self._reached + 1, np.where(reach > self._extremes, 1, self._reached))
        self._extremes = np.maximum(self._extremes, reach)

    def grid(self, bits: int, symmetric: bool) -> Grid | None:
        """None for a value that is always zero, or that holds masks."""
        if not 0 < self._extremes.max() < _MASK:
            return None
        used = self._plain > 0
        used[[0, _BINS // 2]] = False  # zero lies on every grid
        plain = self._plain[used] / max(self._plain[used].sum(), 1)
        weights = self._sensitive[used] / (self._sensitive[used].sum() or 1) + _UNIFORM_SHARE * plain
        centres = _CENTRES[used].astype(np.float64)
        (lows, low_costs), (highs, high_costs) = (self._bounds(side, centres, weights) for side in (0, 1))
        spans = 2 * np.maximum.outer(lows, highs) if symmetric else np.add.outer(lows, highs)
        costs = np.add.outer(low_costs, high_costs) + (spans / 2**bits) ** 2 / 12 * weights.sum()
        low, high = np.unravel_index(costs.argmin(), costs.shape)
        return _covering(-lows[low], highs[high], bits, symmetric, exact_least=self._reached[0] > 1 and low == 0)

    def _bounds(self, side: int, centres: Array, weights: Array) -> tuple[Array, Array]:
        """Bounds to try on one side of zero, and the cost of clipping at each."""
        reach = 1 if self._reached[side] > 1 else _UNSEEN_REACH  # what two samples reach exactly is a hard limit
        bounds = self._extremes[side] * reach * _SHARES
        values = np.minimum(centres if side else -centres, self._extremes[side]) * reach
        return bounds, _CLIPPING_COST * np.maximum(values - bounds[:, None], 0) ** 2 @ weights


def _covering(least: float, most: float, bits: int, symmetric: bool, exact_least: bool) -> Grid:
    grid = Grid.covering(least, most, bits, symmetric)
    below = int(-least / grid.step + 1e-3)
    if symmetric or not exact_least or below < 8:
        return grid
    # Many elements lie exactly on a lower limit, and would all be rounded the same way.
    return grid._replace(step=float(np.float32(-least / below)), zero=grid.low + below)
