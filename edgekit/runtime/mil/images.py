"""Convolutions, pools and resampling, on (batch, channels, *sizes)."""

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...tensors import Array
from .kernels import kernel, one_of
from .movement import on_last_axes

_MOST_PATCH_ELEMENTS = 2**22  # a convolution copies its input once for each tap, so it works in bands


def _padding(pad_type: str, pad: list[int], rank: int) -> list[tuple[int, int]]:
    one_of("pad_type", pad_type, "valid", "custom")
    return on_last_axes(pad if pad_type == "custom" else [], rank)


def _spans(sizes: Sequence[int], dilations: Sequence[int]) -> list[int]:
    return [(size - 1) * dilation + 1 for size, dilation in zip(sizes, dilations, strict=True)]


def _windows(x: Array, spans: Sequence[int], steps: Sequence[int]) -> Array:
    """A view as (batch, channels, *positions, *taps). The steps are those between positions, then between taps."""
    view = sliding_window_view(x, tuple(spans), tuple(range(2, x.ndim)))
    return view[:, :, *(slice(None, None, step) for step in steps)]


def _add_bias(result: Array, bias: Array) -> Array:
    result += bias.reshape(-1, *[1] * (result.ndim - 2))
    return result


@kernel
def conv(
    x: Array,
    weight: Array,
    bias: Array,
    *,
    strides: list[int],
    pad_type: str,
    pad: list[int],
    dilations: list[int],
    groups: int,
) -> Array:
    padding = _padding(pad_type, pad, x.ndim)
    padded = np.pad(x, padding) if any(map(any, padding)) else x
    windows = _windows(padded, _spans(weight.shape[2:], dilations), [*strides, *dilations])
    patches = windows.transpose(0, 1, *range(x.ndim, windows.ndim), *range(2, x.ndim))  # taps before positions
    filters = weight.reshape(groups, len(weight) // groups, -1)
    rows, *row_shape = windows.shape[2 : x.ndim]
    result = np.empty((len(x), *filters.shape[:2], rows * math.prod(row_shape)), x.dtype)
    count = 1 if patches.flags.c_contiguous else math.ceil(patches.size / _MOST_PATCH_ELEMENTS)
    start = 0
    for band in np.array_split(patches, min(count, rows), axis=x.ndim):
        columns = np.ascontiguousarray(band).reshape(len(x), groups, filters.shape[2], -1)
        np.matmul(filters, columns, out=result[..., start : (start := start + columns.shape[-1])])
    return _add_bias(result.reshape(len(x), len(weight), rows, *row_shape), bias)


@kernel
def conv_transpose(
    x: Array,
    weight: Array,
    bias: Array,
    *,
    strides: list[int],
    pad_type: str,
    pad: list[int],
    dilations: list[int],
    groups: int,
    output_shape: list[int] | None = None,
) -> Array:
    batch, _, *sizes = x.shape
    reaches = _spans(sizes, strides)
    full = [reach + span - 1 for reach, span in zip(reaches, _spans(weight.shape[2:], dilations), strict=True)]
    result = np.zeros((batch, weight.shape[1] * groups, *full), x.dtype)
    grouped = x.reshape(batch, groups, -1, math.prod(sizes))
    for tap in np.ndindex(weight.shape[2:]):
        filters = np.ascontiguousarray(weight[:, :, *tap]).reshape(groups, -1, weight.shape[1])
        axes = zip(np.multiply(tap, dilations), reaches, strides, strict=True)
        touched = [slice(start, start + reach, stride) for start, reach, stride in axes]
        result[:, :, *touched] += (filters.mT @ grouped).reshape(batch, -1, *sizes)
    crops = zip(_padding(pad_type, pad, x.ndim), result.shape, strict=True)
    result = result[*(slice(before, size - after) for (before, after), size in crops)]
    one_of("output_shape", output_shape, None, list(result.shape))
    return _add_bias(result, bias)


def _taps(padded: Array, kernel_sizes: list[int], strides: list[int]) -> Iterator[Array]:
    windows = _windows(padded, kernel_sizes, strides)
    return (windows[..., *tap] for tap in np.ndindex(*kernel_sizes))


@kernel
def max_pool(
    x: Array, *, kernel_sizes: list[int], strides: list[int], pad_type: str, pad: list[int], ceil_mode: bool
) -> Array:
    one_of("ceil_mode", ceil_mode, False)
    padded = np.pad(x, _padding(pad_type, pad, x.ndim), constant_values=-np.inf)
    return functools.reduce(np.maximum, _taps(padded, kernel_sizes, strides))


@kernel
def avg_pool(
    x: Array,
    *,
    kernel_sizes: list[int],
    strides: list[int],
    pad_type: str,
    pad: list[int],
    ceil_mode: bool,
    exclude_padding_from_average: bool,
) -> Array:
    one_of("ceil_mode", ceil_mode, False)

    def sums(array: Array) -> Array:
        return functools.reduce(np.add, _taps(np.pad(array, _padding(pad_type, pad, x.ndim)), kernel_sizes, strides))

    return sums(x) / (sums(np.ones_like(x[:1, :1])) if exclude_padding_from_average else math.prod(kernel_sizes))


def _whole_factors(height: float, width: float) -> dict[int, int]:
    one_of("scale_factor_height", height, int(height))
    one_of("scale_factor_width", width, int(width))
    return {-2: int(height), -1: int(width)}


@kernel
def upsample_nearest_neighbor(x: Array, *, scale_factor_height: float, scale_factor_width: float) -> Array:
    for axis, factor in _whole_factors(scale_factor_height, scale_factor_width).items():
        x = x.repeat(factor, axis)
    return x


@kernel
def upsample_bilinear(x: Array, *, scale_factor_height: float, scale_factor_width: float, align_corners: bool) -> Array:
    for axis, factor in _whole_factors(scale_factor_height, scale_factor_width).items():
        last, count = x.shape[axis] - 1, x.shape[axis] * factor
        centres = ((np.arange(count) + 0.5) / factor - 0.5).clip(0, last)
        points = np.linspace(0, last, count) if align_corners else centres
        below = points.astype(np.intp)
        share = (points - below).astype(x.dtype).reshape(-1, *[1] * (-1 - axis))
        x = x.take(below, axis) * (1 - share) + x.take(np.minimum(below + 1, last), axis) * share
    return x


def _neighbours(coordinate: Array, size: int, padding_mode: str, align_corners: bool) -> Iterator[tuple[Array, Array]]:
    """The two pixels around each point, each with its weight. One in constant padding has no weight."""
    point = (coordinate + 1) / 2 * (size - 1) if align_corners else ((coordinate + 1) * size - 1) / 2
    below = np.floor(point)
    for pixel, weight in ((below, 1 - (point - below)), (below + 1, point - below)):
        if padding_mode == "constant":
            weight = weight * ((pixel >= 0) & (pixel < size))
        elif padding_mode == "reflection":
            period = max(2 * size - 2, 1)
            pixel = np.minimum(pixel % period, -pixel % period)
        elif padding_mode == "symmetric":
            pixel = np.minimum(pixel % (2 * size), (-1 - pixel) % (2 * size))
        yield np.nan_to_num(pixel).clip(0, size - 1).astype(np.intp), weight


@kernel
def resample(
    x: Array,
    coordinates: Array,
    *,
    sampling_mode: str,
    padding_mode: str,
    padding_value: float,
    coordinates_mode: str,
    align_corners: bool,
) -> Array:
    one_of("sampling_mode", sampling_mode, "bilinear")
    one_of("padding_mode", padding_mode, "constant", "border", "reflection", "symmetric")
    one_of("padding_value", padding_value, 0)
    one_of("coordinates_mode", coordinates_mode, "normalized_minus_one_to_one")
    image = np.arange(len(x)).reshape(-1, 1, 1)
    terms = (
        x[image, :, row, column] * (row_weight * column_weight)[..., None]
        for row, row_weight in _neighbours(coordinates[..., 1], x.shape[2], padding_mode, align_corners)
        for column, column_weight in _neighbours(coordinates[..., 0], x.shape[3], padding_mode, align_corners)
    )
    return functools.reduce(np.add, terms).transpose(0, 3, 1, 2)
