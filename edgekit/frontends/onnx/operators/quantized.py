"""The operators of prequantized models, as the float arithmetic that they stand for."""

from typing import Any

import ml_dtypes
import numpy as np

from edgekit.frontends.onnx.operators.matrices import matmul
from edgekit.frontends.onnx.operators.registry import UnsupportedError, core_dtype, imports
from edgekit.frontends.onnx.operators.windows import conv
from edgekit.graph.axes import positive_axis, with_item
from edgekit.graph.builder import Builder
from edgekit.graph.ir import FLOAT, INT32, Value


def _broadcast(b: Builder, parameter: Value | None, x: Value, axis: int = 1, block_size: int = 0) -> Value:
    """A scale or zero point as floats that broadcast over `x`."""
    if parameter is None or parameter.size == 1:
        return b.reshape(b.cast(parameter or b.constant(0), FLOAT), ())
    axis, parameter = positive_axis(axis, x.rank), b.cast(parameter, FLOAT)
    if block_size:
        return b.take(parameter, axis, np.arange(x.shape[axis]) // block_size)
    return b.reshape(parameter, with_item((1,) * x.rank, axis, -1))


@imports("QuantizeLinear", "com.microsoft.QuantizeLinear", keywords_of=_broadcast, ignores=("precision", "saturate"))
def quantize(
    b: Builder, x: Value, scale: Value, zero_point: Value | None = None, *, output_dtype: int = 0, **along: int
) -> Value:
    dtype = zero_point.dtype if zero_point else core_dtype(output_dtype or np.dtype(np.uint8))
    if "int" not in dtype.name:
        raise UnsupportedError(f"it quantizes to {dtype}")
    scaled = b.op("Round", b.div(b.cast(x, FLOAT), _broadcast(b, scale, x, **along)))
    limits = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    integers = b.clip(b.add(scaled, _broadcast(b, zero_point, x, **along)), limits.min, limits.max)
    return b.cast(integers, dtype if limits.bits >= 8 else np.dtype(np.int8))


@imports("DequantizeLinear", "com.microsoft.DequantizeLinear", keywords_of=_broadcast, ignores=["output_dtype"])
def dequantize(b: Builder, x: Value, scale: Value, zero_point: Value | None = None, **along: int) -> Value:
    narrowing = x.made_by("Cast")
    # Straight from QuantizeLinear the floats are already whole and in range, and need not pass through integers.
    integers = narrowing.inputs[0] if narrowing and narrowing.origin.op == "QuantizeLinear" else b.cast(x, FLOAT)
    return b.mul(b.sub(integers, _broadcast(b, zero_point, x, **along)), _broadcast(b, scale, x, **along))


def _subtract_zero_point(b: Builder, x: Value, zero_point: Value | None, axis: int) -> Value:
    return b.sub(b.cast(x, FLOAT), _broadcast(b, zero_point, x, axis))


@imports("MatMulInteger")
def matmul_integer(b: Builder, x: Value, y: Value, x_zero: Value | None = None, y_zero: Value | None = None) -> Value:
    return b.cast(matmul(b, _subtract_zero_point(b, x, x_zero, -2), _subtract_zero_point(b, y, y_zero, -1)), INT32)


@imports("ConvInteger", keywords_of=conv, ignores=["kernel_shape"])
def conv_integer(
    b: Builder, x: Value, weight: Value, x_zero: Value | None = None, weight_zero: Value | None = None, **window: Any
) -> Value:
    sums = conv(b, _subtract_zero_point(b, x, x_zero, 1), _subtract_zero_point(b, weight, weight_zero, 0), **window)
    return b.cast(b.op("Round", sums), INT32)  # fast convolutions are not exact even on whole numbers


@imports("QLinearMatMul")
def quantized_matmul(b: Builder, *inputs: Value) -> Value:
    product = matmul(b, dequantize(b, *inputs[:3], axis=-2), dequantize(b, *inputs[3:6], axis=-1))
    return quantize(b, product, *inputs[6:])


@imports("QLinearConv", keywords_of=conv, ignores=["kernel_shape"])
def quantized_conv(b: Builder, *inputs: Value, **window: Any) -> Value:
    x, weight, result = inputs[:3], inputs[3:6], inputs[6:8]  # (values, scale, zero point); the result has no values
    bias = [b.mul(b.cast(value, FLOAT), b.mul(x[1], weight[1])) for value in inputs[8:]]
    return quantize(b, conv(b, dequantize(b, *x), dequantize(b, *weight, axis=0), *bias, **window), *result)
