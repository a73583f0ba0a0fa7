"""The values of an input that an SDK accepts."""

import math

import numpy as np

from edgekit.bundle.signature import Port, with_slack
from edgekit.tensors import ValueRange


def accepted_range(port: Port) -> ValueRange:
    """`valid_range`, in numbers that the port's type holds."""
    assert port.valid_range
    dtype = port.spec.dtype
    low, high = with_slack(port.valid_range, dtype)
    if dtype.kind == "f":
        return max(low, -float(np.finfo(dtype).max)), min(high, float(np.finfo(dtype).max))
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return max(math.ceil(low), least), min(math.floor(high), most)


def describe_range_error(port: Port) -> str:
    assert port.valid_range
    low, high = port.valid_range
    return f"`{port.name}` holds a value outside {low}..{high}, the range in which this model is right"
