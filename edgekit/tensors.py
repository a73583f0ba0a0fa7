"""Tensor types, shapes and sizes, and how they are printed."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .errors import InputError

Array = NDArray[Any]
Shape = tuple[int, ...]
Tensors = dict[str, Array]
ValueRange = tuple[int | float, int | float]  # the least and the greatest, both included

MAX_TENSOR_BYTES = 2_000_000_000  # the formats hold sizes in 32 signed bits


class Spec(NamedTuple):
    """A tensor's element type and shape."""

    dtype: np.dtype[Any]
    shape: Shape

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype} {shape_text(self.shape)}"

    def check_size(self, what: str) -> None:
        if self.nbytes > MAX_TENSOR_BYTES:
            raise InputError(
                f"{what} is {self}, which takes {size_text(self.nbytes)}; "
                f"the limit for one tensor is {size_text(MAX_TENSOR_BYTES)}",
                "use a smaller input shape, or a smaller model",
            )


def shape_text(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "scalar"


def shapes_text(shapes: Mapping[str, Shape]) -> str:
    """As `--shape` takes them."""
    return " ".join(f"{name}={shape_text(shape)}" for name, shape in shapes.items())


def dims_text(dims: Iterable[int | str | None] | None) -> str:
    """A declared shape, whose open axes may have names."""
    return "any shape" if dims is None else f"[{', '.join('?' if dim is None else str(dim) for dim in dims)}]"


def size_text(nbytes: float) -> str:
    """A size in decimal units, as app stores count."""
    if nbytes < 1e3:
        return f"{nbytes:.0f} B"
    if nbytes < 1e6:
        return f"{nbytes / 1e3:.1f} kB"
    return f"{nbytes / 1e6:,.2f}".rstrip("0").rstrip(".") + " MB"


def count_text(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def cast_exactly(array: Array, dtype: np.dtype[Any]) -> Array | None:
    """The array in another type, or None if that would do more than round a float."""
    if array.dtype == dtype:
        return array
    if array.dtype.kind not in "biuf":
        return None
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
        if dtype.kind == array.dtype.kind == "f":
            return cast if np.array_equal(np.isfinite(cast), np.isfinite(array)) else None
        return cast if np.array_equal(cast, array) and np.array_equal(cast.astype(array.dtype), array) else None


def has_nan(tensors: Tensors) -> bool:
    return any(array.dtype.kind == "f" and np.isnan(array).any() for array in tensors.values())
