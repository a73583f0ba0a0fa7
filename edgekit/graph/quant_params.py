"""How a graph says that it is quantized. Its values stay floats, which lie on grids of whole steps.

A `Quantize` node snaps a value to a `Grid`. Any node may also carry these marks among its attributes:

- `weights`, a `WeightGrid`: its weights already lie on that grid, and are to be stored as levels.
- `integer`: it is to compute on the levels of its inputs.
- `fp32`: it is to stay in fp32 in a model that otherwise computes in fp16.

A format that ignored all three marks would compute the same, only in more time and space.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from edgekit.graph.axes import with_item
from edgekit.graph.ir import FLOAT, INT32, Node, Value
from edgekit.tensors import Array

_MARKS = ("weights", "integer", "fp32")
_CHANNEL_AXES = {"Conv": 0, "ConvTranspose": 1, "Dense": 1, "Gather": 0}  # a table has a step for each row
_FINEST_STEP = 1e-12  # the product of two steps must still be a normal float32


class QuantParams(NamedTuple):
    """value = step * (level - zero), with levels from `low` to `high`."""

    scale: float
    zero_point: int = 0
    low: int = -128
    high: int = 127

    @classmethod
    def covering(cls, least: float, most: float, bits: int = 8, symmetric: bool = False) -> "QuantParams":
        """The finest grid that holds the range, with zero exactly on a level."""
        high, least, most = 2 ** (bits - 1) - 1, min(least, 0), max(most, 0)
        if symmetric:
            return cls(float(FLOAT.type(max(-least / high, most / high, _FINEST_STEP))), 0, -high, high)
        step = float(FLOAT.type(max((most - least) / (2 * high + 1), _FINEST_STEP)))
        return cls(step, round(-least / step) - high - 1, -high - 1, high)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.int8 if self.high < 128 else np.int16)

    @property
    def bounds(self) -> tuple[float, float]:
        return self.scale * (self.low - self.zero_point), self.scale * (self.high - self.zero_point)

    def quantize(self, x: Array) -> Array:
        return np.clip(np.rint(x / FLOAT.type(self.scale)) + self.zero_point, self.low, self.high).astype(self.dtype)

    def fake_quantize(self, x: Array) -> Array:
        step = FLOAT.type(self.scale)
        return np.rint(np.clip(x, *self.bounds) / step) * step


@dataclass(frozen=True, eq=False)
class WeightQuantParams:
    """weight = step * level, with one float32 step for each output channel."""

    scales: Array
    bits: int = 8


def without_marks(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {key: setting for key, setting in attrs.items() if key not in _MARKS}


def qparams_of(value: Value) -> QuantParams | None:
    """The grid of a value that comes straight from a Quantize."""
    return quantize["qparams"] if (quantize := value.made_by("Quantize")) else None


def constant_qparams(data: Array, like: QuantParams) -> QuantParams:
    """The grid for a constant operand of an integer node: one that holds it exactly, if there is any."""
    bits, symmetric = 8 * like.dtype.itemsize, like.low == -like.high
    values = np.unique(data)
    counts = np.arange(255, 0, -1) if bits == 8 and values.size <= 256 else np.array([255])
    grids = (
        QuantParams.covering(float(values[0] * 255 / n), float(values[-1] * 255 / n), bits, symmetric) for n in counts
    )
    finest = next(grids)
    for grid in (finest, *grids):
        if np.abs(grid.fake_quantize(values) - values).max() < 1e-3 * finest.scale:
            return grid
    return finest


def weight_position(node: Node) -> int:
    return 0 if node.op == "Gather" else 1


def channel_axis(node: Node) -> int:
    """The axis of the node's weights along which their steps lie."""
    return _CHANNEL_AXES[node.op]


def quantize_weights(node: Node) -> Array:
    """The weights of a node marked `weights` as int8, in their own shape."""
    weight = node.inputs[weight_position(node)]
    steps = node["weights"].scales.reshape(with_item((1,) * weight.rank, channel_axis(node), -1))
    return np.rint(weight.data / steps).astype(np.int8)


def quantize_bias(node: Node, grid: QuantParams) -> tuple[Array, Array]:
    """An integer layer's bias in the units of its sums, and their steps. `grid` is that of its input."""
    steps = node["weights"].scales * FLOAT.type(grid.scale)
    limit = np.iinfo(INT32).max
    return np.clip(np.rint(node.inputs[2].data / steps.astype(np.float64)), -limit, limit).astype(INT32), steps
