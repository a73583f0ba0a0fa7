"""All that a synthetic input learns of the samples: a few coarse numbers, pooled over positions and samples."""

import math
from dataclasses import dataclass

import numpy as np

from edgekit.reference.accuracy import MASK, MILD_MASK
from edgekit.tensors import Array

_FEWEST_VALUES = 12  # with fewer distinct ones, a mean or an extreme would give one away
_STEPS = 16  # the range is told to this share of itself, or coarser
_UNLIKE_SCALES = 30
_MOST_COLUMNS = 1024


@dataclass(frozen=True)
class Summary:
    low: float
    high: float
    centre: float
    spread: float
    whole: bool  # only whole numbers, which may be indices, so the range never reaches past the samples'


@dataclass(frozen=True)
class Mask:
    shown: float
    hidden: float
    padding: bool  # it hides the end of each row


def summarise(values: Array) -> Summary:
    values = values[np.abs(values) < MASK]
    whole = bool(np.array_equal(values, values.round()))
    if len(np.unique(values)) < _FEWEST_VALUES:
        return _summarise_magnitude(values, whole)
    low, high = np.quantile(values, [0.001, 0.999], method="nearest")
    if low == high:  # nearly all are padding
        low, high = values.min(), values.max()
    step = max(_floor_to_power((high - low) / _STEPS), whole)
    low, high = math.ceil(low / step) * step, math.floor(high / step) * step
    spread = 2 ** (round(2 * math.log2(np.clip(values, low, high).std() or step)) / 2)
    grid = _floor_to_power(spread / 2)
    return Summary(low, high, round(np.clip(values, low, high).mean() / grid) * grid, spread, whole)


def _summarise_magnitude(values: Array, whole: bool) -> Summary:
    if not (peak := np.abs(values).max(initial=0)):
        return Summary(0, 0, 0, 0, whole)
    bound = _floor_to_power(peak) if whole else 4.0 ** round(math.log(peak, 4))
    low, high = -bound if values.min() < 0 else 0, bound
    if whole:
        low = -_floor_to_power(-values.min()) if low else min(values.min(), 1)
        high = _floor_to_power(values.max()) if values.max() > 0 else 0
    elif values.min() > 0:  # a logarithm or a division may follow
        low = bound / _STEPS
    return Summary(low, high, (low + high) / 2, (high - low) / 4, whole)


def _floor_to_power(number: float) -> float:
    return 2.0 ** math.floor(math.log2(number))


def find_mask(stack: Array) -> Mask | None:
    """Ones among zeros, or zeros among hugely negative numbers that are added to scores."""
    levels = np.unique(stack).astype(np.float64).tolist()
    if set(levels) <= {0, 1} and (1 in levels or stack.dtype.kind == "b"):
        shown, hidden = 1.0, 0.0
    elif len(levels) == 2 and levels[0] < MILD_MASK and levels[1] == 0:
        hidden, shown = levels
    else:
        return None
    rows = stack.reshape(-1, stack.shape[-1] if stack.ndim > 1 else 1) == shown
    return Mask(shown, hidden, rows.shape[1] > 1 and bool((rows[:, :-1] >= rows[:, 1:]).all()))


def summarise_columns(stack: Array) -> list[Summary] | None:
    """For a table whose columns have unlike scales, such as an age and an income. One summary would suit none."""
    if stack.ndim < 2 or not 1 < stack.shape[-1] <= _MOST_COLUMNS:
        return None
    columns = stack.reshape(-1, stack.shape[-1]).T.astype(np.float64)
    peaks = np.abs(np.where(np.abs(columns) < MASK, columns, 0)).max(axis=1)
    if not peaks.any() or peaks.max() < _UNLIKE_SCALES * np.quantile(peaks[peaks > 0], 0.25, method="lower"):
        return None
    return [summarise(column) for column in columns]
