"""The golden check, as `bench` and the Python SDK make it. `edgekit_ports.c` makes the same one in C."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgekit.bundle.signature import DetectionOutputs
from edgekit.reference.accuracy import FAINT, MASK, MILD_MASK, MOST_DB, parts
from edgekit.reference.detections import golden_matches, golden_share
from edgekit.tensors import Array, Tensors

NO_PART = 255
_MASK_TOLERANCE = 1e-3


class Outcome(NamedTuple):
    """The worst figures: over float outputs, and over integer ones."""

    sqnr_db: float | None
    agreement: float | None
    fault: str = ""
    output: str | None = None  # that has the fault, unless the detections do


@dataclass(frozen=True)
class GoldenCheck:
    outputs: Tensors  # the original's
    parts: Tensors
    bars: Mapping[str, float]
    picks: Tensors  # of a large output: the flat positions that `outputs` keeps

    def select(self, name: str, output: Array) -> Array:
        """As much of a whole output as is compared."""
        return output.ravel()[self.picks[name]] if name in self.picks else output

    def measure(self, name: str, output: Array) -> float:
        """The SQNR of the worst part, or the share of equal integers."""
        expected, got = self.outputs[name].ravel(), self.select(name, output).ravel()
        if expected.dtype.kind != "f":
            return float(np.mean(expected == got)) if expected.size else 1.0
        rows = number_parts(expected, self.parts.get(name))
        groups: list[Array | slice] = [row == number for row in rows for number in np.unique(row[row != NO_PART])]
        return min(_sqnr_db(expected[group], got[group]) for group in groups or [slice(None)])

    def judge(self, results: Tensors, layout: DetectionOutputs | None = None, exact: bool = False) -> Outcome:
        """`exact` is for a build that stores and computes in fp32."""
        if layout and (matches := golden_matches(self.outputs, results, layout, exact)).share < golden_share(exact):
            return Outcome(None, None, f"it {matches}")
        ratios: list[float] = []
        agreements: list[float] = []
        for name, tolerance in self.bars.items():
            if layout and name in layout.outputs:
                continue
            is_float = self.outputs[name].dtype.kind == "f"
            if (figure := self.measure(name, results[name])) < tolerance:
                return Outcome(None, None, _describe_shortfall(figure, tolerance, is_float), name)
            (ratios if is_float else agreements).append(figure)
        return Outcome(min(ratios, default=None), min(agreements, default=None))


def worst_of(outcomes: Sequence[Outcome]) -> Outcome:
    ratios = [each.sqnr_db for each in outcomes if each.sqnr_db is not None]
    agreements = [each.agreement for each in outcomes if each.agreement is not None]
    return Outcome(min(ratios, default=None), min(agreements, default=None))


def number_parts(expected: Array, pieces: Array | None) -> Array:
    """A row for each way in which the check parts an output; none if it is judged whole."""
    if expected.dtype.kind != "f":
        return np.zeros(0, np.uint8)
    values = expected.reshape(1, -1).astype(np.float64)
    values = np.where(np.abs(values) < MASK, values, 0)
    masked = values[0] < MILD_MASK
    rows = np.zeros((1 + masked.any(), expected.size), np.uint8)
    for row, view in zip(rows, (values, np.where(masked, 0, values)), strict=False):
        for number, part in enumerate(parts(view, pieces)):
            row[part] = min(number, NO_PART - 1)
    rows[1:, masked] = NO_PART
    return rows if rows.any() else rows[:0]


def _sqnr_db(expected: Array, got: Array) -> float:
    expected, got = expected.astype(np.float64), got.astype(np.float64)
    ordinary = np.abs(expected) < MASK
    masks_hold = np.allclose(got[~ordinary], expected[~ordinary], rtol=_MASK_TOLERANCE, equal_nan=True)
    expected, got = expected[ordinary], got[ordinary]
    if not masks_hold or not np.isfinite(got).all():
        return -MOST_DB
    with np.errstate(all="ignore"):
        signal, noise = np.sum(expected**2), np.sum((got - expected) ** 2)
        if noise == 0 or (signal == 0 and np.abs(got).max() <= FAINT):
            return MOST_DB
        return round(float(np.clip(10 * np.log10(signal / noise), -MOST_DB, MOST_DB)), 1)


def _describe_shortfall(figure: float, tolerance: float, is_float: bool) -> str:
    if not is_float:
        return f"agrees in only {figure:.2%} of its values"
    return f"reaches {figure:.1f} dB, below the floor of {tolerance:g}"
