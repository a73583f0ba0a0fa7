"""Quantizes and dequantizes. The `constexpr` operations run once, as the program loads."""

import numpy as np

from ...tensors import Array
from .kernels import kernel, one_of
from .package import ProgramError

_INTEGERS = {"int8": np.int8, "uint8": np.uint8}


def _along(setting: Array, axis: int | None, like: Array) -> Array:
    """One number, or one for each entry along the axis."""
    if not setting.ndim:
        return setting
    if axis is None or setting.shape != (like.shape[axis],):
        raise ProgramError("a scale or zero point does not fit its axis")
    return setting.reshape(-1, *[1] * (like.ndim - 1 - axis % like.ndim))


@kernel
def quantize(
    input: Array, scale: Array, zero_point: Array | None = None, *, output_dtype: str, axis: int | None = None
) -> Array:
    one_of("output_dtype", output_dtype, *_INTEGERS)
    limits = np.iinfo(_INTEGERS[output_dtype])
    values = np.asarray(input / _along(scale, axis, input))
    np.rint(values, out=values)
    if zero_point is not None:
        values += _along(zero_point, axis, input)
    return np.clip(values, limits.min, limits.max, out=values).astype(limits.dtype)


@kernel
def dequantize(input: Array, scale: Array, zero_point: Array | None = None, *, axis: int | None = None) -> Array:
    values = input.astype(np.float32)
    if zero_point is not None:
        values -= _along(zero_point, axis, input)
    values *= _along(scale, axis, input)
    return values


@kernel
def constexpr_affine_dequantize(quantized_data: Array, zero_point: Array, scale: Array, *, axis: int) -> Array:
    return dequantize(quantized_data, scale, zero_point, axis=axis)


@kernel
def constexpr_blockwise_shift_scale(data: Array, scale: Array, offset: Array | None = None) -> Array:
    split = [size for whole, count in zip(data.shape, scale.shape, strict=True) for size in (count, whole // count)]
    by_block = [size for count in scale.shape for size in (count, 1)]
    values = data.astype(np.float32).reshape(split)
    values = values if offset is None else values - offset.reshape(by_block)
    return (values * scale.reshape(by_block)).reshape(data.shape)
