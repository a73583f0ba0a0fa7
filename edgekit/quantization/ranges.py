"""Chooses an activation's range: the one at which rounding and clipping together disturb the outputs least."""

import math

import numpy as np

from edgekit.graph.ir import Graph, Node, Value
from edgekit.graph.quant_params import QuantParams
from edgekit.quantization.fp16.constants import LEAST_MASK
from edgekit.tensors import Array

_DROPPED_BITS = 18  # a float32's other bits name its bin: 32 bins an octave, whatever the range turns out to be
_BINS = 2 ** (32 - _DROPPED_BITS)
_ZEROS = [0, _BINS // 2]
_CENTRES = ((np.arange(_BINS, dtype=np.uint32) << _DROPPED_BITS) + 2 ** (_DROPPED_BITS - 1)).view(np.float32)
_UNIFORM_SHARE = 0.1  # of the mean sensitivity, given to each element: one that mattered little here may elsewhere
_CLIPPING_COST = 4.0  # clipping errors all have one sign, so they add up where rounding errors cancel
# How much further than these samples the next ones may reach, in units of how much these differ among themselves, and
# the odds given to each. Other subjects can double a deep layer's values, and clipping costs more than a large scale.
_UNSEEN_REACHES = {0.5: 1.0, 2.5: 0.1, 6.0: 0.01}
_USUAL_SPREAD, _MOST_SPREAD = 0.3, 0.4  # of the samples' extremes, relative to their mean
_DENSE, _MOST_SPARSENESS = 0.5, 2.0  # the share of an ordinary ReLU's results that are not zero; a factor of range
_SHARES = 2 ** -np.linspace(0, 6, 73)  # of the furthest reach, to try as a bound
_FLAT_BEYOND = {"HardSwish": (-3, np.inf), "Gelu": (-4.5, np.inf), "Sigmoid": (-16, 16), "Tanh": (-6, 6)}
_RESULTS = {"HardSwish": (-0.375, np.inf), "Gelu": (-0.17, np.inf), "Tanh": (-1, 1)}
_RESULTS |= dict.fromkeys(("Sigmoid", "HardSigmoid", "Softmax"), (0, 1))
_SELF_GATED_LEAST = -0.2785  # of x * Sigmoid(x)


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
        self._powers += np.clip(reach, 0, LEAST_MASK).astype(np.float64) ** np.arange(3)[:, None]
        again = np.isclose(reach, self._extremes, rtol=1e-6, atol=0)
        self._reached = np.where(again, self._reached + 1, np.where(reach > self._extremes, 1, self._reached))
        self._extremes = np.maximum(self._extremes, reach)

    def choose_qparams(self, bits: int, symmetric: bool) -> QuantParams | None:
        """None for a value that is always zero, or that holds masks."""
        if not 0 < self._extremes.max() < LEAST_MASK:
            return None
        used = self._plain > 0
        used[_ZEROS] = False  # zero is always exact
        plain = self._plain[used] / max(self._plain[used].sum(), 1)
        weights = self._sensitive[used] / (self._sensitive[used].sum() or 1) + _UNIFORM_SHARE * plain
        centres = _CENTRES[used].astype(np.float64)
        (lows, low_costs), (highs, high_costs) = (self._bounds(side, centres, weights) for side in (0, 1))
        spans = 2 * np.maximum.outer(lows, highs) if symmetric else np.add.outer(lows, highs)
        costs = np.add.outer(low_costs, high_costs) + (spans / 2**bits) ** 2 / 12 * weights.sum()
        low, high = np.unravel_index(costs.argmin(), costs.shape)
        exact_least = low == 0 and (self._is_limit(0) or self._extremes[0] >= self._limits[0])
        return _qparams_for(float(-lows[low]), float(highs[high]), bits, symmetric, exact_least)

    def _is_limit(self, side: int) -> bool:
        """Many samples reach the very same extreme, as white pixels do. A few might only be copies of one sample."""
        return bool(self._reached[side] > max(self._powers[0, side] / 4, 2))

    def _headroom(self, side: int) -> dict[float, float]:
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
        reaches = self._headroom(side)
        values, limit = np.minimum(centres if side else -centres, self._extremes[side]), self._limits[side]
        bounds = min(self._extremes[side] * max(reaches), limit) * _SHARES
        costs = (
            odds * np.maximum(np.minimum(values * reach, limit) - bounds[:, None], 0) ** 2 @ weights
            for reach, odds in reaches.items()
        )
        return bounds, _CLIPPING_COST * sum(costs, np.zeros(len(bounds)))


def _qparams_for(least: float, most: float, bits: int, symmetric: bool, exact_least: bool) -> QuantParams:
    qparams = QuantParams.covering(least, most, bits, symmetric)
    below = int(-least / qparams.scale + 1e-3)
    if symmetric or not exact_least or below < 8:
        return qparams
    # Many elements lie exactly on a lower limit, and would all be rounded the same way.
    return qparams._replace(scale=float(np.float32(-least / below)), zero_point=qparams.low + below)


def limits_of(graph: Graph, value: Value) -> tuple[float, float]:
    """The range outside which the value cannot lie, or its readers cannot tell how far."""
    (least, most), (low, high) = _result_limits(value), _flat_for_all(graph, value)
    return max(least, low), min(most, high)


def _flat_for_all(graph: Graph, value: Value) -> tuple[float, float]:
    if not (readers := graph.readers[value]) or graph.uses(value) > len(readers):
        return -np.inf, np.inf
    lows, highs = zip(*(_flat_beyond(graph, reader) for reader in readers), strict=True)
    return min(lows), max(highs)


def _is_self_gated(node: Node) -> bool:
    gates = (gate.inputs[0] for x in node.inputs if (gate := x.made_by("Sigmoid")))
    return node.op == "Mul" and any(x in node.inputs for x in gates)


def _result_limits(value: Value) -> tuple[float, float]:
    while move := value.made_by("Reshape", "Transpose", "Slice", "MaxPool", "Upsample"):
        value = move.inputs[0]
    if not (node := value.node):
        return -np.inf, np.inf
    if node.op == "Clip":
        return node["low"], node["high"]
    return (_SELF_GATED_LEAST, np.inf) if _is_self_gated(node) else _RESULTS.get(node.op, (-np.inf, np.inf))


def _flat_beyond(graph: Graph, reader: Node) -> tuple[float, float]:
    if reader.op == "Clip":
        return reader["low"], reader["high"]
    if reader.op == "HardSigmoid" and reader["alpha"] > 0:
        return -reader["beta"] / reader["alpha"], (1 - reader["beta"]) / reader["alpha"]
    if reader.op == "Mul" and (scales := reader.inputs[1].data) is not None and (scales > 0).all():
        low, high = _flat_for_all(graph, reader.output)
        return float((low / scales).min()), float((high / scales).max())
    gate = reader.op == "Sigmoid" and graph.uses(reader.output) == 1 and graph.readers[reader.output]
    if _is_self_gated(gate[0] if gate else reader):
        return -8, np.inf
    return _FLAT_BEYOND.get(reader.op, (-np.inf, np.inf))
