"""Finds the levels and steps behind the float weights of a model that arrived quantized."""

from collections.abc import Iterable, Mapping

import numpy as np

from edgekit.graph.ir import FLOAT, INT32, Node
from edgekit.graph.quant_params import QuantParams, WeightQuantParams, channel_axis, weight_position
from edgekit.quantization.rounding import Rounded
from edgekit.tensors import Array

_FURTHEST = 255  # levels from zero, in an asymmetric grid
_PEAKS = np.r_[127:0:-1, 128 : _FURTHEST + 1]  # the levels that a channel's largest weight may have, likeliest first
_SLACK = 1e-3  # of a step, for the rounding of floats


def own_weights(node: Node, known: Iterable[Array], readers: Mapping[Node, QuantParams]) -> tuple[Rounded, int] | None:
    """The node's weights as levels, and how many channels had to be rounded again. None if they lie on no grid.

    `known` are the model's steps. `readers` are the layers that multiply levels by these weights, with their grids.
    """
    data, axis = node.inputs[weight_position(node)].data, channel_axis(node)
    assert data is not None
    channels = np.moveaxis(data, axis, 0)
    rows = channels.reshape(len(channels), -1)
    fitting = (np.broadcast_to(steps, len(rows)) for steps in known if _holds(steps, rows))
    steps = max(fitting, key=np.mean, default=None)
    if steps is None and (steps := _deduced(rows)) is None:
        return None

    least = np.zeros(len(rows))  # for each bias to fit the kernel's sums
    for layer, grid in readers.items():
        least = np.maximum(least, np.abs(np.asarray(layer.inputs[2].data)) / grid.scale / np.iinfo(INT32).max)
    levels = np.rint(rows / steps[:, None])
    misfits = (levels.min(1) < -128) | (levels.max(1) > 127) | (steps < least)
    steps = np.where(misfits, np.maximum(np.abs(rows).max(1) / 127, 2 * least), steps).astype(FLOAT)
    levels = np.moveaxis(np.rint(rows / steps[:, None]).reshape(channels.shape), 0, axis)
    return Rounded(np.ascontiguousarray(levels, np.int8), WeightQuantParams(steps)), int(misfits.sum())


def _holds(steps: Array, rows: Array) -> bool:
    if steps.size not in (1, len(rows)) or not (steps > 0).all():
        return False
    for part in (rows[:, :2], rows):  # most steps are another layer's, and fail at once
        levels = np.rint(part / steps[:, None])
        if not (levels * steps[:, None] == part).all() or np.abs(levels).max() > _FURTHEST:
            return False
    return True


def _deduced(rows: Array) -> Array | None:
    """The steps of weights that a scale was folded into, as a batch norm's is."""
    steps = np.zeros(len(rows), FLOAT)
    for channel, row in enumerate(rows):
        sizes = np.unique(np.abs(row))
        if sizes.size > _FURTHEST + 1:
            return None
        if sizes[-1]:
            levels = np.outer(_PEAKS, sizes / sizes[-1])
            if not (whole := np.abs(levels - np.rint(levels)).max(1) < _SLACK).any():
                return None
            steps[channel] = sizes[-1] / _PEAKS[whole.argmax()]
    return np.where(steps > 0, steps, steps.max()) if steps.any() else None
