"""Which weights are worth storing in fp16, and survive it."""

import numpy as np

from edgekit.quantization.fp16.constants import FP16_MAX, FP16_MIN_NORMAL
from edgekit.tensors import Array

_FEWEST_ELEMENTS = 256  # fewer save less than the operator that casts them back
_SMALLEST_PEAK = 2.0**-11  # with a lower peak, much of a tensor is subnormal in fp16 and loses its digits
_LARGEST_OFFSET = 64.0
_MOST_TARGETS = 256


def worth_storing_in_fp16(array: Array) -> bool:
    if array.dtype != np.float32 or array.size < _FEWEST_ELEMENTS:
        return False
    return fits_fp16(array) and bool(max(array.max(), -array.min()) >= _SMALLEST_PEAK)


def fits_fp16(array: Array) -> bool:
    """Not if it overflows, or if it is a row of positive numbers of which some would vanish: those may guard a zero."""
    least, most = array.min(), array.max()
    return bool(max(most, -least) <= FP16_MAX) and not (np.squeeze(array).ndim < 2 and 0 < least < FP16_MIN_NORMAL)


def bias_fits_fp16(weight: Array, bias: Array) -> bool:
    """Nor if it is an offset so large that rounding it would drown what the weights add.

    A dense layer's columns may be targets of any scale. A convolution's faint channels are mostly dead ones.
    """
    is_dense = weight.ndim == 2 and bias.size <= _MOST_TARGETS
    usual_result = np.linalg.norm(weight, axis=0) if is_dense else np.linalg.norm(weight) / np.sqrt(bias.size)
    return fits_fp16(bias) and bool((np.abs(bias) <= _LARGEST_OFFSET * usual_result).all())


def to_fp16_if_safe(array: Array) -> Array | None:
    return array.astype(np.float16) if worth_storing_in_fp16(array) else None
