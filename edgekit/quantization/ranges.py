"""Chooses a value's grid: the range at which rounding and clipping together disturb the outputs least."""

import math

import numpy as np

from edgekit.graph.quant_params import QuantParams
from edgekit.tensors import Array

_DROPPED_BITS = 18  # a float32's other bits name its bin: 32 bins an octave, whatever the range turns out to be
_BINS = 2 ** (32 - _DROPPED_BITS)
_ZEROS = [0, _BINS // 2]
_CENTRES = ((np.arange(_BINS, dtype=np.uint32) << _DROPPED_BITS) + 2 ** (_DROPPED_BITS - 1)).view(np.float32)
_MASK = 1e8  # a value beyond this is a mask, which no grid holds
_UNIFORM_SHARE = 0.1  # of the mean sensitivity, given to each element: one that mattered little here may elsewhere
_CLIPPING_COST = 4.0  # clipping errors all have one sign, so they add up where rounding errors cancel
# How much further than these samples the next ones may reach, in units of how much these differ among themselves, and
# the odds given to each. Other subjects can double a deep layer's values, and clipping costs more than coarse steps.
_UNSEEN_REACHES = {0.5: 1.0, 2.5: 0.1, 6.0: 0.01}
_USUAL_SPREAD, _MOST_SPREAD = 0.3, 0.4  # of the samples' extremes, relative to their mean
_DENSE, _MOST_SPARSENESS = 0.5, 2.0  # the share of an ordinary ReLU's results that are not zero; a factor of reach
_SHARES = 2 ** -np.linspace(0, 6, 73)  # of the furthest reach, to try as a bound


class Histogram:
    """Of one value's elements, each weighted by the square of its gradient."""

    def __init__(self, least: float = -np.inf, most: float = np.inf) -> None:
        """Beyond these the value never goes, or it makes no difference how far."""
        self._limits = max(-least, 0), max(most, 0)
        self._sensitive, self._plain = np.zeros(_BINS), np.zeros(_BINS)
        self._extremes = np.zeros(2)  # how far the value reaches below zero, and above
        self._reached = np.zeros(2, int)  # by how many samples
        self._powers = np.zeros((3, 2))  # of each sample's extremes, summed: their count, mean and spread

    def add(self, x: Array, sensitivity: Array, least: float, most: float) -> None:
        """`x` may be only some of the elements. The extremes are of all."""
        bins = (np.r_[x.ravel(), np.array([least, most], np.float32)].view(np.uint32) >> _DROPPED_BITS).astype(np.intp)
        self._sensitive += np.bincount(bins[:-2], sensitivity.ravel(), _BINS)
        self._plain += np.bincount(bins, minlength=_BINS)
        reach = np.array([-least, most])
        self._powers += np.clip(reach, 0, _MASK).astype(np.float64) ** np.arange(3)[:, None]
        again = np.isclose(reach, self._extremes, rtol=1e-6, atol=0)
        self._reached = np.where(again, self._reached + 1, np.where(reach > self._extremes, 1, self._reached))
        self._extremes = np.maximum(self._extremes, reach)

    def grid(self, bits: int, symmetric: bool) -> QuantParams | None:
        """None for a value that is always zero, or that holds masks."""
        if not 0 < self._extremes.max() < _MASK:
            return None
        used = self._plain > 0
        used[_ZEROS] = False  # zero lies on every grid
        plain = self._plain[used] / max(self._plain[used].sum(), 1)
        weights = self._sensitive[used] / (self._sensitive[used].sum() or 1) + _UNIFORM_SHARE * plain
        centres = _CENTRES[used].astype(np.float64)
        (lows, low_costs), (highs, high_costs) = (self._bounds(side, centres, weights) for side in (0, 1))
        spans = 2 * np.maximum.outer(lows, highs) if symmetric else np.add.outer(lows, highs)
        costs = np.add.outer(low_costs, high_costs) + (spans / 2**bits) ** 2 / 12 * weights.sum()
        low, high = np.unravel_index(costs.argmin(), costs.shape)
        exact_least = low == 0 and (self._is_limit(0) or self._extremes[0] >= self._limits[0])
        return _covering(float(-lows[low]), float(highs[high]), bits, symmetric, exact_least)

    def _is_limit(self, side: int) -> bool:
        """Many samples reach the very same extreme, as white pixels do. A few might only be copies of one sample."""
        return bool(self._reached[side] > max(self._powers[0, side] / 4, 2))

    def _reaches(self, side: int) -> dict[float, float]:
        """By what factor unseen samples may exceed these on one side, with the odds of each."""
        count, total, squares = self._powers[:, side]
        if self._is_limit(side) or not total:
            return {1.0: 1.0}
        seen = count * max(squares * count / total**2 - 1, 0)
        spread = min(math.sqrt((seen + _USUAL_SPREAD**2) / count), _MOST_SPREAD)
        # A value that is mostly zero shows only the tail of a distribution, and a tail moves the most.
        active = 1 - self._plain[_ZEROS].sum() / self._plain.sum()
        sparseness = min(max(_DENSE / max(active, 1e-6), 1) ** 0.5, _MOST_SPARSENESS)
        return {sparseness * (1 + spreads * spread): odds for spreads, odds in _UNSEEN_REACHES.items()}

    def _bounds(self, side: int, centres: Array, weights: Array) -> tuple[Array, Array]:
        """Bounds to try on one side of zero, and the cost of clipping at each."""
        reaches = self._reaches(side)
        values, limit = np.minimum(centres if side else -centres, self._extremes[side]), self._limits[side]
        bounds = min(self._extremes[side] * max(reaches), limit) * _SHARES
        costs = (
            odds * np.maximum(np.minimum(values * reach, limit) - bounds[:, None], 0) ** 2 @ weights
            for reach, odds in reaches.items()
        )
        return bounds, _CLIPPING_COST * sum(costs, np.zeros(len(bounds)))


def _covering(least: float, most: float, bits: int, symmetric: bool, exact_least: bool) -> QuantParams:
    grid = QuantParams.covering(least, most, bits, symmetric)
    below = int(-least / grid.scale + 1e-3)
    if symmetric or not exact_least or below < 8:
        return grid
    # Many elements lie exactly on a lower limit, and would all be rounded the same way.
    return grid._replace(scale=float(np.float32(-least / below)), zero_point=grid.low + below)
