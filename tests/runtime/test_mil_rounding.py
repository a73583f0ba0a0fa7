"""The interpreter's quick rounding to fp16 gives the very bits that NumPy's cast does."""

import numpy as np
import pytest

from edgekit.runtime.mil.rounding import round_to_fp16


def edges():
    """Every fp16 number, the ties between them, and the float32 numbers next to each."""
    numbers = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    points = np.sort([*numbers, *(numbers[:-1] + numbers[1:]) / 2, *np.float32([1e-40, 1e-20, 65520, 1e38])])
    near = np.stack([np.nextafter(points, -np.inf), points, np.nextafter(points, np.inf)], axis=1)
    return np.concatenate([near, -near], axis=1)


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T, lambda x: x[::3], lambda x: x[-5:], lambda x: x[:-4200]])
def test_rounding_equals_a_cast(view):
    values = view(edges())
    with np.errstate(over="ignore"):
        expected = values.astype(np.float16).astype(np.float32)
        assert np.array_equal(round_to_fp16(values).view(np.uint32), expected.view(np.uint32))


def test_nan_and_infinities_stay():
    values = np.tile(np.float32([np.nan, np.inf, -np.inf, 0.5]), 2000)
    assert np.array_equal(round_to_fp16(values.copy()), values, equal_nan=True)
