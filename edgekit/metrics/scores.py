"""Class scores: how often a build picks another class, and what its noise would do to closer calls than those seen.

A confident answer hides its noise, since a softmax is flat there. The margin between its two best logits does not.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from edgekit.tensors import Array

TEMPERATURE = 3.0
_LEAST_PROBABILITY = 1e-6
_SUREST_SIGMOID = 6.0  # beyond this logit fp16 cannot tell a probability from 1
_CLOSE_CALLS = 0.25  # the share of rows from which the density of small margins is taken
_QUANTIZED_VALUES = 256  # an integer kernel's probabilities are multiples of 1/256, which say nothing of the logits


class Margins(NamedTuple):
    """For each row: by how much the original's best class leads its second, in the original and in the build."""

    expected: Array
    got: Array
    mass: Array  # the probability that those two share
    flipped: Array  # whether the build's best class is another


@dataclass(frozen=True)
class Scores:
    """How to read an output as rows of class scores."""

    kind: Literal["logits", "softmax", "sigmoid"]
    classes: int

    def margins(self, expected: Array, got: Array) -> Margins:
        want, have = (np.nan_to_num(array.reshape(-1, self.classes)) for array in (expected, got))
        rows, best = np.arange(len(want)), want.argmax(1)
        flipped = want[rows, have.argmax(1)] < want[rows, best]
        if self.kind == "sigmoid":  # each class is a decision of its own, and the closest call stands for them
            closest = np.abs(want - 0.5).argmin(1)
            pairs = [(p := scores[rows, closest].astype(np.float64), 1 - p) for scores in (want, have)]
        else:
            others = want.copy()
            others[rows, best] = -np.inf
            second = others.argmax(1)
            pairs = [(x[rows, best].astype(np.float64), x[rows, second].astype(np.float64)) for x in (want, have)]
        if self.kind == "logits":
            return Margins(pairs[0][0] - pairs[0][1], pairs[1][0] - pairs[1][1], np.zeros(len(want)), flipped)
        logs = np.log(np.maximum(pairs, _LEAST_PROBABILITY))
        leads = np.minimum(logs[:, 0] - logs[:, 1], _SUREST_SIGMOID if self.kind == "sigmoid" else np.inf)
        is_quantized = not np.modf(np.array(pairs[1]) * _QUANTIZED_VALUES)[0].any()
        return Margins(leads[0], leads[0] if is_quantized else leads[1], pairs[0][0] + pairs[0][1], flipped)

    def noise_in_close_calls(self, margins: Margins) -> float:
        """The noise in the probabilities of such a run, were its margins spread evenly about those that it has."""
        want, have = (0.5 * np.tanh(lead / (2 * TEMPERATURE)) for lead in (margins.expected, margins.got))
        return float((1 if self.kind == "sigmoid" else 2) * TEMPERATURE * np.sum((margins.mass * (have - want)) ** 2))


def flip_rate(runs: Sequence[Margins], from_margins: bool) -> float:
    """The share of rows that get another class: as counted, less one for chance, or as the margins foretell."""
    expected, got, _, flipped = map(np.concatenate, zip(*runs, strict=True))
    counted = max(int(flipped.sum()) - 1, 0) / len(flipped)
    if not from_margins or not (leads := expected[expected > 0]).size:
        return counted
    width = float(np.quantile(leads, _CLOSE_CALLS))
    close = (expected > 0) & (expected <= 2 * width)
    return max(counted, _CLOSE_CALLS / width * float(np.abs(got - expected)[close].mean()) / 2)
