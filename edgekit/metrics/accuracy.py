"""How far a converted model's output lies from the original's, and whether that is too far."""

import math
from dataclasses import dataclass

import numpy as np

from edgekit.runtime.measures import FAINT, MASK, MILD_MASK, MOST_DB, Judgement, parts, special_values_hold, sqnr_db
from edgekit.tensors import Array

_STRAY = 1e-3  # of an output's peak: how far rounding moves a value, at worst, in a deep fp32 network
_CLEAN_DB = 70.0  # above this a few values may stray ten times as far, as under a steep sigmoid
_FP16_STRAY = 1e-2
_TIES_AT_FP32 = 1e-4  # the share of integers, such as an ArgMax over pixels, that a rounding tie may turn
_TIES_BELOW_FP32 = 1e-2
_LOST_FOREGROUND = 0.1  # the share of the rarer values that may turn; a small mask is not lost in its background


@dataclass(frozen=True)
class Tolerance:
    """What an output must reach: a floor in dB, or with none, no loss beyond rounding. -inf leaves it to a metric."""

    min_sqnr_db: float | None = None
    half_precision: bool = False  # the original itself rounds to 16 bits
    asked_db: float | None = None  # the floor before the original's own rounding lowered it


def judge(expected: Array, got: Array, tolerance: Tolerance, pieces: Array | None = None) -> Judgement:
    """Compare runs stacked on the first axis. `pieces` numbers each element by the tensor it was joined from."""
    if expected.shape != got.shape:
        return Judgement(fault=f"has shape {list(got.shape[1:])}, not {list(expected.shape[1:])}")
    if expected.dtype.kind != "f":
        return _judge_integers(expected, got, tolerance)

    expected, got = (array.reshape(len(array), -1).astype(np.float64) for array in (expected, got))
    ordinary = np.abs(expected) < MASK
    if not special_values_hold(expected, got) or not np.isfinite(got[ordinary]).all():
        return Judgement(-MOST_DB, fault="has NaN or infinity in other places than the original")
    expected, got = np.where(ordinary, expected, 0), np.where(ordinary, got, 0)
    views = [(expected, got)]
    if (masked := expected < MILD_MASK).any():
        views.append((np.where(masked, 0, expected), np.where(masked, 0, got)))
    pairs = ((want[:, part], have[:, part]) for want, have in views for part in parts(want, pieces))
    verdicts = [_judge_floats(want, have, tolerance) for want, have in pairs]
    return min(verdicts, key=lambda verdict: (not verdict.fault, verdict.sqnr_db))


def _judge_integers(expected: Array, got: Array, tolerance: Tolerance) -> Judgement:
    if not (differ := np.count_nonzero(expected != got)):
        return Judgement(agreement=1.0)
    agreement = 1 - differ / expected.size
    if tolerance.min_sqnr_db == -math.inf:
        return Judgement(agreement=agreement)
    if agreement < 1 - (_TIES_AT_FP32 if tolerance.min_sqnr_db is None else _TIES_BELOW_FP32):
        return Judgement(agreement=agreement, fault=f"agrees in only {agreement:.2%} of its values")
    values, counts = np.unique(expected, return_counts=True)
    background = values[counts.argmax()]
    foreground = np.count_nonzero((expected != background) | (got != background))
    if differ > _LOST_FOREGROUND * foreground:
        fault = f"differs in {differ} of {foreground} values other than {background}"
        return Judgement(agreement=agreement, fault=fault)
    return Judgement(agreement=agreement)


def _judge_floats(expected: Array, got: Array, tolerance: Tolerance) -> Judgement:
    ratio = sqnr_db(expected, got)
    if tolerance.min_sqnr_db is not None:
        holds = ratio >= tolerance.min_sqnr_db or (not np.any(expected) and np.abs(got).max(initial=0) <= FAINT)
        fault = f"reaches {ratio:.1f} dB, below the floor of {tolerance.min_sqnr_db:g}"
        return Judgement(ratio, fault="" if holds else fault)
    for want, have in zip(expected, got, strict=True):
        peak, error = np.abs(want).max(initial=0), np.abs(have - want).max(initial=0)
        stray = _FP16_STRAY if tolerance.half_precision else _STRAY * (10 if sqnr_db(want, have) > _CLEAN_DB else 1)
        if error > stray * peak + FAINT:
            return Judgement(ratio, fault=f"is off by up to {error:.3g} where its values reach {peak:.3g}")
    return Judgement(ratio)


def class_count(output: Array) -> int | None:
    """For an output shaped like class scores, which is floats of batch by classes, the number of classes."""
    is_rows = output.ndim > 1 and output.shape[1] > 1 and set(output.shape[2:]) <= {1}
    return output.shape[1] if is_rows and output.dtype.kind == "f" and output.size else None


def top1_agreement(expected: Array, got: Array) -> float | None:
    """For class scores in stacked runs, the share of rows whose best class is also best in the original."""
    if expected.shape != got.shape or not (classes := class_count(expected[0])):
        return None
    expected, got = expected.reshape(-1, classes), got.reshape(-1, classes)
    picked, best = (expected[np.arange(len(got)), scores.argmax(axis=1)] for scores in (got, expected))
    return round(float(np.isclose(picked, best, rtol=0, atol=0, equal_nan=True).mean()), 4)


def is_faint(expected: Array) -> bool:
    """Whether an output says so little that a wrong one could pass for it: near zero, or one integer throughout."""
    if expected.dtype.kind != "f":
        return expected.size > 1 and bool((expected == expected.flat[0]).all())
    return bool(expected.size) and bool((np.abs(expected) * _STRAY < FAINT).all())
