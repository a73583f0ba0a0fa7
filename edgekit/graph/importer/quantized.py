"""Models that arrive quantized, as the float arithmetic that their operators stand for."""

import ml_dtypes
import numpy as np

from edgekit.graph.axes import positive_axis, replaced
from edgekit.graph.builder import Builder
from edgekit.graph.importer.registry import UnsupportedError, core_dtype, imports
from edgekit.graph.ir import FLOAT, Value


def _spread(b: Builder, parameter: Value | None, x: Value, axis: int, block_size: int) -> Value:
    """A scale or zero point as floats that broadcast over `x`."""
    if parameter is None or parameter.size == 1:
        return b.reshape(b.cast(parameter or b.constant(0), FLOAT), ())
    axis, parameter = positive_axis(axis, x.rank), b.cast(parameter, FLOAT)
    if block_size:
        return b.take(parameter, axis, np.arange(x.shape[axis]) // block_size)
    return b.reshape(parameter, replaced((1,) * x.rank, axis, -1))


@imports("QuantizeLinear")
def quantize(
    b: Builder,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    dtype = zero_point.dtype if zero_point else core_dtype(output_dtype or np.dtype(np.uint8))
    if "int" not in dtype.name:
        raise UnsupportedError(f"it quantizes to {dtype}")
    steps = b.op("Round", b.div(b.cast(x, FLOAT), _spread(b, scale, x, axis, block_size)))
    limits = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    levels = b.clip(b.add(steps, _spread(b, zero_point, x, axis, block_size)), limits.min, limits.max)
    return b.cast(levels, dtype if limits.bits >= 8 else np.dtype(np.int8))


@imports("DequantizeLinear")
def dequantize(
    b: Builder,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    narrowing = x.made_by("Cast")
    # Straight from QuantizeLinear the floats are already whole and in range, and need not pass through integers.
    levels = narrowing.inputs[0] if narrowing and narrowing.origin.op == "QuantizeLinear" else b.cast(x, FLOAT)
    return b.mul(b.sub(levels, _spread(b, zero_point, x, axis, block_size)), _spread(b, scale, x, axis, block_size))
