"""Which weights are worth storing in fp16, and survive it."""

import numpy as np

from edgekit.tensors import Array

_FEWEST_ELEMENTS = 256  # fewer save less than the operator that widens them again
_SMALLEST_PEAK = 2.0**-11  # with a lower peak, much of a tensor is subnormal in fp16 and loses its digits


def worth_halving(array: Array) -> bool:
    if array.dtype != np.float32 or array.size < _FEWEST_ELEMENTS:
        return False
    return bool(_SMALLEST_PEAK <= max(array.max(), -array.min()) <= np.finfo(np.float16).max)


def halved(array: Array) -> Array | None:
    return array.astype(np.float16) if worth_halving(array) else None
