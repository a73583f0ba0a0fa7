"""What counts as signal in an output, and how large one run's error is beside it.

Plain SQNR takes an offset for signal, so a regressor that always answers its mean could read 49 dB.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from edgekit.runtime.measures import FAINT, MASK, MILD_MASK, MOST_DB, parts, special_values_hold
from edgekit.tensors import Array

_SHARED_PATTERN = 10.0  # what all samples share counts for at most this many times the energy of what varies
_ROUNDING = 1e-6  # of a value: an output that varies less is constant
_RESOLUTION = 1e-4  # of a value: the least signal, so that fp32's own rounding of an offset is no fault
_SATURATED = 0.1  # a probability this near to 0 or 1 says much without varying
_QUIETEST = 1e-4  # of the usual energy: a quieter sample is held to this level, not to its own
_STRAYS = 1e-3  # the share of a large output's values that its largest error leaves out
_FEWEST_QUIET, _CHANCE = 4, 1e-6  # a few values may all lie near zero by chance
_MOST_COLUMNS, _FEWEST_SAMPLES = 256, 4
_MANY_SAMPLES, _COLUMN_GAPS = 8, (100.0, 30.0)  # with fewer samples, and with so many


class Error(NamedTuple):
    """Of one run, in one part of an output."""

    noise: float
    energy: float  # of what varies
    size: float  # the energy with the offset in it
    largest: float  # error
    peak: float  # of what varies
    top: float  # the peak with the offset in it


_NO_ERROR = Error(0, 0, 0, 0, 0, 0)


@dataclass(frozen=True)
class Signal:
    """One part of an output, as the original gives it on all the samples."""

    columns: Array | slice
    skips_masks: bool = False
    is_probability: bool = False
    offset: float = 0.0
    pattern: Array | None = None  # the mean of each element
    usual: Error = _NO_ERROR  # the mean over the samples
    count: int = 1  # of elements

    def error(self, expected: Array, got: Array) -> Error:
        """Values that are masks or not finite in the original are left out."""
        want, have = (array.reshape(-1)[self.columns].astype(np.float64) for array in (expected, got))
        if not (kept := _ordinary(want, self.skips_masks)).all():
            want, have = want[kept], have[kept]
        size, top = _energy_and_peak(want)
        energy, peak = _energy_and_peak(want - self.offset) if self.offset else (size, top)
        if self.pattern is not None:
            varying, swing = _energy_and_peak(want - (self.pattern if kept.all() else self.pattern[kept]))
            energy, peak = min(energy, _SHARED_PATTERN * varying), min(peak, math.sqrt(_SHARED_PATTERN) * swing)
        with np.errstate(all="ignore"):
            errors = np.nan_to_num(np.abs(have - want), copy=False, nan=MASK, posinf=MASK)
        strays = 0 if self.is_probability else int(errors.size * _STRAYS)
        largest = np.partition(errors, -strays - 1)[-strays - 1] if strays else errors.max(initial=0)
        energy, peak = max(energy, size * _RESOLUTION**2), max(peak, top * _RESOLUTION)
        return Error(float(errors @ errors), energy, size, float(largest), peak, top)

    def sample_db(self, error: Error, is_probe: bool = False) -> float:
        """For one run. An answer that lies near the mean is held to the usual level, and a quiet one to its own."""
        if error.noise <= FAINT**2 * self.count:
            return MOST_DB
        if self.is_probability:  # 0.001 for 0.002 changes no decision
            scale = error.top if _SATURATED < error.top < 0.5 else 1  # among many likely classes, small steps count
            energy = max(error.energy, self.usual.energy)
            return max(decibels(energy, error.noise), decibels(scale**2, error.largest**2))
        quietness = min(error.size / (self.usual.energy or 1), 1)
        is_quiet = self.count >= _FEWEST_QUIET and quietness ** (self.count / 2) < _CHANCE
        level = max(quietness, _QUIETEST) if is_quiet and not is_probe else 1.0
        energy, peak = max(error.energy, level * self.usual.energy), max(error.peak, level**0.5 * self.usual.peak)
        return min(decibels(energy, error.noise), decibels(peak**2, error.largest**2))


def decibels(energy: float, noise: float) -> float:
    if not noise or not energy:
        return -MOST_DB if noise else MOST_DB
    return round(min(max(10 * (math.log10(energy) - math.log10(noise)), -MOST_DB), MOST_DB), 1)


def pooled_db(errors: Sequence[Error]) -> float:
    return decibels(sum(error.energy for error in errors), sum(error.noise for error in errors))


def lower_bound_db(errors: Sequence[Error]) -> float:
    """Two standard errors below the pooled figure. That is far below it where a few samples hold most of the noise."""
    noise, energy = np.array([(error.noise, error.energy) for error in errors]).T
    if len(errors) < 2 or not energy.any():
        return pooled_db(errors)
    deviation = np.std(noise - energy * noise.sum() / energy.sum(), ddof=1)
    return decibels(energy.sum(), noise.sum() + 2 * deviation * math.sqrt(len(errors)))


def signals_in(runs: Sequence[Array], pieces: Array | None, has_probabilities: bool, real: bool) -> tuple[Signal, ...]:
    """`runs` is the original's output for each sample. `pieces` numbers its elements by the tensor they came from.

    Unless the samples are `real`, they do not show how far probabilities vary: noise leaves a classifier undecided.
    """
    table = np.stack([run.reshape(-1) for run in runs])
    views = (False, True) if ((table < np.float64(MILD_MASK)) & (table > np.float64(-MASK))).any() else (False,)
    return tuple(
        _signal(runs, table[:, columns], Signal(columns, skips_masks), has_probabilities, real)
        for skips_masks in views
        for columns in _columns(np.where(_ordinary(table, skips_masks), table, 0), pieces, has_probabilities)
    )


def breaks(expected: Array, got: Array, is_probe: bool = False) -> bool:
    """Whether it has an infinity or NaN that the original lacks, or on a sample lacks one that it has."""
    return not np.isfinite(got[_ordinary(expected)]).all() or not (is_probe or special_values_hold(expected, got))


def _ordinary(values: Array, skips_masks: bool = False) -> Array:
    with np.errstate(all="ignore"):
        return (values < np.float64(MASK)) & (values > np.float64(MILD_MASK if skips_masks else -MASK))


def _energy_and_peak(values: Array) -> tuple[float, float]:
    return float(values @ values), float(max(values.max(initial=0), -values.min(initial=0)))


def _columns(table: Array, pieces: Array | None, has_probabilities: bool) -> Iterator[Array | slice]:
    """A regressor's targets may differ in scale though one layer gives them all. Sparse features are no targets."""
    samples, columns = table.shape
    if pieces is not None:
        yield from parts(table.astype(np.float64), pieces)
    elif not has_probabilities and 1 < columns <= _MOST_COLUMNS and samples >= _FEWEST_SAMPLES and table.all():
        gap = _COLUMN_GAPS[samples >= _MANY_SAMPLES]
        yield from parts(table - table.mean(0, np.float64), np.arange(columns), gap)
    else:
        yield slice(None)


def _signal(runs: Sequence[Array], table: Array, signal: Signal, has_probabilities: bool, real: bool) -> Signal:
    kept = _ordinary(table, signal.skips_masks)
    least, most = table.min(initial=np.inf, where=kept), table.max(initial=-np.inf, where=kept)
    is_probability = has_probabilities and least >= 0 and most <= 1
    signal = replace(signal, is_probability=is_probability, count=max(table.shape[1], 1))
    rounding = _ROUNDING * max(abs(float(least)), abs(float(most)))
    has_offset = not is_probability or (real and _SATURATED < most < 1 - _SATURATED)
    if has_offset and float(most) - float(least) > rounding:
        sums, counts = table.sum(0, np.float64, where=kept), kept.sum(0)
        pattern = sums / np.maximum(counts, 1)
        swings = (np.abs(row - pattern).max(initial=0, where=own) for row, own in zip(table, kept, strict=True))
        varies = any(swing > rounding for swing in swings)
        signal = replace(signal, offset=float(sums.sum() / counts.sum()), pattern=pattern if varies else None)
    return replace(signal, usual=Error(*np.mean([signal.error(run, run) for run in runs], axis=0).tolist()))
