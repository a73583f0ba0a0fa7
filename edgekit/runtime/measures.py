"""The measures of an output's error that the golden check shares with the checks in `convert`."""

from typing import NamedTuple

import numpy as np

from ..tensors import Array

MOST_DB = 200.0
MASK = 1e30  # values beyond this are masks: they must stay masks, and say nothing of an output's scale
MILD_MASK = -9e3  # -1e4 and -1e9 mask too, so what lies above them is also judged by itself
FAINT = 2e-6  # kernels for sigmoid, tanh and erf are exact only to about this, however small their result
_MASK_TOLERANCE = 1e-3
_SCALE_GAP = 8.0


class Judgement(NamedTuple):
    """How close an output is to the original's. For several outputs, the figures are the lowest."""

    sqnr_db: float | None = None  # of floats
    agreement: float | None = None  # of integers
    fault: str = ""  # empty if the check passes
    output: str | None = None  # the one that has the fault, if it is one output's

    def describe_fault(self) -> str:
        return f"the output `{self.output}` {self.fault}" if self.output else self.fault


def sqnr_db(expected: Array, got: Array) -> float:
    with np.errstate(all="ignore"):
        signal, noise = np.sum(expected**2), np.sum((got - expected) ** 2)
        return MOST_DB if noise == 0 else round(float(np.clip(10 * np.log10(signal / noise), -MOST_DB, MOST_DB)), 1)


def special_values_hold(expected: Array, got: Array) -> bool:
    """Whether the original's NaN, infinities and masks are all there."""
    special = ~(np.abs(expected) < np.float64(MASK))
    return np.allclose(got[special], expected[special], rtol=_MASK_TOLERANCE, equal_nan=True)


def parts(expected: Array, pieces: Array | None, gap: float = _SCALE_GAP) -> list[Array | slice]:
    """Groups pieces of like scale. Judged whole, a detector's boxes would hide the loss of all its scores."""
    if pieces is None:
        return [slice(None)]
    pieces = pieces.reshape(-1)
    scales = np.sqrt(np.bincount(pieces, np.mean(expected**2, axis=0)) / np.maximum(np.bincount(pieces), 1))
    groups: list[list[int]] = []
    for piece in sorted(np.unique(pieces), key=lambda piece: -scales[piece]):
        if not groups or scales[piece] * gap < scales[groups[-1][0]]:
            groups.append([])
        groups[-1].append(piece)
    return [np.isin(pieces, group) for group in groups]
