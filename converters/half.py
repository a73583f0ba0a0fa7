"""Which weights are worth storing in fp16, and survive it."""

import numpy as np

from edgekit.tensors import Array

_FEWEST_ELEMENTS = 256  # fewer save less than the operator that widens them again
_SMALLEST_PEAK = 2.0**-11  # with a lower peak, much of a tensor is subnormal in fp16 and loses its digits
_LARGEST_OFFSET = 64.0
_MOST_TARGETS = 256


def worth_halving(array: Array) -> bool:
    if array.dtype != np.float32 or array.size < _FEWEST_ELEMENTS:
        return False
    return survives_halving(array) and bool(max(array.max(), -array.min()) >= _SMALLEST_PEAK)


def survives_halving(array: Array) -> bool:
    """Not if it overflows, or if it is a row of positive numbers of which some would vanish: those may guard a zero."""
    least, most, half = array.min(), array.max(), np.finfo(np.float16)
    return bool(max(most, -least) <= half.max) and not (np.squeeze(array).ndim < 2 and 0 < least < half.smallest_normal)


def bias_survives_halving(weight: Array, bias: Array) -> bool:
    """Nor if it is an offset so large that rounding it would drown what the weights add.

    A dense layer's columns may be targets of any scale. A convolution's faint channels are mostly dead ones.
    """
    is_dense = weight.ndim == 2 and bias.size <= _MOST_TARGETS
    usual_result = np.linalg.norm(weight, axis=0) if is_dense else np.linalg.norm(weight) / np.sqrt(bias.size)
    return survives_halving(bias) and bool((np.abs(bias) <= _LARGEST_OFFSET * usual_result).all())


def halved(array: Array) -> Array | None:
    return array.astype(np.float16) if worth_halving(array) else None
