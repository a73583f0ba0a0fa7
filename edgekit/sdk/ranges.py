"""The values of an input that an SDK accepts."""

import math

import numpy as np

from edgekit.bundle.signature import Port
from edgekit.tensors import ValueRange

_ROUNDING = 1e-4  # of a range's width: how far past its ends a float may lie, as in `run`


def accepted_range(port: Port) -> ValueRange:
    """`valid_range`, in numbers that the port's type holds."""
    assert port.valid_range
    dtype, (low, high) = port.spec.dtype, port.valid_range
    if dtype.kind == "f":
        most, slack = float(np.finfo(dtype).max), _ROUNDING * (high - low)
        slack += float(np.finfo(dtype).eps) * max(abs(low), abs(high))
        return max(low - slack, -most), min(high + slack, most)
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return max(math.ceil(low), least), min(math.floor(high), most)


def describe_range_error(port: Port) -> str:
    assert port.valid_range
    low, high = port.valid_range
    return f"`{port.name}` holds a value outside {low}..{high}, the range in which this model is right"
