"""Reductions, rankings, norms, matrix products and recurrence."""

from collections.abc import Callable, Sequence

import numpy as np

from ...tensors import Array
from .elementwise import sigmoid
from .kernels import KERNELS, kernel, one_of


def _reduction(function: Callable[..., Array]) -> Callable[..., Array]:
    def reduce(x: Array, *, axes: list[int], keep_dims: bool) -> Array:
        return function(x, axis=tuple(axes), keepdims=keep_dims).astype(x.dtype)

    return reduce


def _position(function: Callable[..., Array]) -> Callable[..., Array]:
    def find(x: Array, *, axis: int, keep_dims: bool, output_dtype: str = "int32") -> Array:
        one_of("output_dtype", output_dtype, "int32")
        return function(x, axis=axis, keepdims=keep_dims).astype(np.int32)

    return find


for _name in ("sum", "mean", "max", "min", "prod"):
    KERNELS[f"reduce_{_name}"] = _reduction(getattr(np, _name))
for _name in ("argmax", "argmin"):
    KERNELS[f"reduce_{_name}"] = _position(getattr(np, _name))


@kernel
def topk(
    x: Array,
    *,
    k: int,
    axis: int,
    ascending: bool,
    sort: bool = True,
    return_indices: bool = True,
    output_indices_dtype: str = "int32",
) -> tuple[Array, Array]:
    one_of("ascending", ascending, False)
    one_of("sort", sort, True)
    one_of("return_indices", return_indices, True)
    one_of("output_indices_dtype", output_indices_dtype, "int32")
    indices = np.argsort(-x.astype(np.float64), axis, kind="stable").take(range(k), axis)
    return np.take_along_axis(x, indices, axis), indices.astype(np.int32)


@kernel
def non_maximum_suppression(
    boxes: Array,
    scores: Array,
    *,
    iou_threshold: float,
    max_boxes: int,
    per_class_suppression: bool,
    score_threshold: float | None = None,
) -> tuple[Array, ...]:
    """From iOS 17 it has no threshold on scores and no count, and the boxes lie along the last axis."""
    one_of("per_class_suppression", per_class_suppression, False)
    one_of("the batch", len(boxes), 1)
    is_old = score_threshold is not None
    by_box, by_class = (array[0] if is_old else array[0].T for array in (boxes, scores))
    low, high, best = by_box[:, :2] - by_box[:, 2:] / 2, by_box[:, :2] + by_box[:, 2:] / 2, by_class.max(axis=1)
    areas, left = by_box[:, 2:].prod(axis=1), np.argsort(-best, kind="stable")
    left, kept = left[best[left] >= (-np.inf if score_threshold is None else score_threshold)], list[int]()
    while left.size and len(kept) < max_boxes:
        kept.append(top := left[0])
        shared = np.maximum(np.minimum(high[left], high[top]) - np.maximum(low[left], low[top]), 0).prod(axis=1)
        left = left[1:][~(shared > iou_threshold * (areas[left] + areas[top] - shared))[1:]]
    padding = (0, max_boxes - len(kept))
    picked = [np.pad(array[kept], (padding, (0, 0))) for array in (by_box, by_class)]
    indices = np.pad(np.array(kept, np.int32), padding, constant_values=-1)[None]
    results = (*((array if is_old else array.T)[None] for array in picked), indices)
    return (*results, np.array([len(kept)], np.int32)) if is_old else results


@kernel
def cumsum(x: Array, *, axis: int, exclusive: bool, reverse: bool) -> Array:
    one_of("exclusive", exclusive, False)
    one_of("reverse", reverse, False)
    return x.cumsum(axis, x.dtype)


@kernel
def softmax(x: Array, *, axis: int) -> Array:
    weights = x - x.max(axis, keepdims=True)
    np.exp(weights, out=weights)
    weights /= weights.sum(axis, keepdims=True)
    return weights


def _standardise(x: Array, axes: Sequence[int], epsilon: Array) -> Array:
    centred = x - x.mean(tuple(axes), keepdims=True)
    return centred / np.sqrt(np.square(centred).mean(tuple(axes), keepdims=True) + epsilon)


@kernel
def layer_norm(x: Array, gamma: Array, beta: Array, epsilon: Array, *, axes: list[int]) -> Array:
    shape = [size if axis in axes or axis - x.ndim in axes else 1 for axis, size in enumerate(x.shape)]
    return _standardise(x, axes, epsilon) * gamma.reshape(shape) + beta.reshape(shape)


@kernel
def instance_norm(x: Array, gamma: Array, beta: Array, epsilon: Array) -> Array:
    shape = (-1, *[1] * (x.ndim - 2))
    return _standardise(x, range(2, x.ndim), epsilon) * gamma.reshape(shape) + beta.reshape(shape)


@kernel
def linear(x: Array, weight: Array, bias: Array) -> Array:
    return (x.reshape(-1, x.shape[-1]) @ weight.T + bias).reshape(*x.shape[:-1], -1)


@kernel
def matmul(x: Array, y: Array, *, transpose_x: bool, transpose_y: bool) -> Array:
    # NumPy hands only evenly laid out matrices to BLAS.
    x, y = np.ascontiguousarray(x), np.ascontiguousarray(y)
    return (x.mT if transpose_x else x) @ (y.mT if transpose_y else y)


@kernel
def lstm(
    x: Array,
    initial_h: Array,
    initial_c: Array,
    weight_ih: Array,
    weight_hh: Array,
    bias: Array,
    *,
    direction: str,
    output_sequence: bool,
    recurrent_activation: str,
    cell_activation: str,
    activation: str,
) -> tuple[Array, Array, Array]:
    one_of("direction", direction, "forward")
    one_of("output_sequence", output_sequence, True)
    one_of("recurrent_activation", recurrent_activation, "sigmoid")
    one_of("cell_activation", cell_activation, "tanh")
    one_of("activation", activation, "tanh")
    hidden, cell, sequence = initial_h, initial_c, []
    for from_input in linear(x, weight_ih, bias):
        admit, forget, show, candidate = np.split(from_input + hidden @ weight_hh.T, 4, axis=1)
        cell = sigmoid(forget) * cell + sigmoid(admit) * np.tanh(candidate)
        hidden = sigmoid(show) * np.tanh(cell)
        sequence.append(hidden)
    return np.stack(sequence), hidden, cell
