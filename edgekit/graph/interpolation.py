"""Where each output position of a resize reads its input, and with what weights."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from edgekit.tensors import Array


class Axis(NamedTuple):
    before: int
    after: int
    scale: float
    crop: tuple[float, ...] = (0.0, 1.0)

    # Float32 throughout, as in ONNX Runtime: a position that falls on a tie must fall the same way.
    @property
    def positions(self) -> Array:
        return np.arange(self.after, dtype=np.float32)

    def unscaled(self, offset: float) -> Array:
        return (self.positions + offset) / np.float32(self.scale)


def _crop_coordinates(axis: Axis) -> Array:
    start, end = map(np.float32, axis.crop)
    if axis.after == 1:
        return np.array([0.5 * (start + end) * (axis.before - 1)])
    return start * (axis.before - 1) + axis.positions * (end - start) * (axis.before - 1) / (axis.after - 1)


def _symmetric_coordinates(axis: Axis) -> Array:
    return axis.before / 2 * (1 - axis.after / (float(axis.scale) * axis.before)) + axis.unscaled(0.5) - 0.5


COORDINATES: dict[str, Callable[[Axis], Array]] = {
    "half_pixel": lambda axis: axis.unscaled(0.5) - 0.5,
    "half_pixel_symmetric": _symmetric_coordinates,
    "pytorch_half_pixel": lambda axis: (axis.unscaled(0.5) - 0.5) * (axis.after > 1),
    "tf_half_pixel_for_nn": lambda axis: axis.unscaled(0.5),
    "asymmetric": lambda axis: axis.unscaled(0),
    "align_corners": lambda axis: axis.positions * (axis.before - 1) / max(axis.after - 1, 1),
    "tf_crop_and_resize": _crop_coordinates,
}
NEAREST: dict[str, Callable[[Array, Axis], Array]] = {
    "round_prefer_floor": lambda source, _: np.ceil(source - 0.5),
    "round_prefer_ceil": lambda source, _: np.floor(source + 0.5),
    "floor": lambda source, _: np.floor(source),
    "ceil": lambda source, _: np.ceil(source),
    "by_direction": lambda source, axis: np.ceil(source) if axis.scale < 1 else np.floor(source),  # before opset 11
}


def interpolation_matrix(
    axis: Axis, coordinates: str, cubic_a: float | None = None, antialias: bool = False, exclude_outside: bool = False
) -> Array:
    """Weights as [before, after], for a linear filter or, given its coefficient, a cubic one."""
    source = COORDINATES[coordinates](axis).astype(np.float64)
    stretch = min(float(axis.scale), 1.0) if antialias else 1.0
    reach = int(np.ceil((1 if cubic_a is None else 2) / stretch))
    taps = np.floor(source).astype(int) + np.arange(1 - reach, reach + 1)[:, None]
    distance = np.abs(taps - source) * stretch
    if cubic_a is None:
        weights = np.maximum(1 - distance, 0)
    else:
        near = ((cubic_a + 2) * distance - (cubic_a + 3)) * distance**2 + 1
        far = cubic_a * (((distance - 5) * distance + 8) * distance - 4)
        weights = np.select([distance <= 1, distance < 2], [near, far])
    if exclude_outside:
        weights *= (taps >= 0) & (taps < axis.before)
    totals = weights.sum(axis=0)
    matrix = np.zeros((axis.before, axis.after))
    np.add.at(matrix, (taps.clip(0, axis.before - 1), np.arange(axis.after)), weights / np.where(totals, totals, 1))
    return matrix
