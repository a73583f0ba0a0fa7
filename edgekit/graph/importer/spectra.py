"""Fourier transforms as products with their basis. The last axis holds a real part, or a real and an imaginary one."""

import numpy as np

from edgekit.graph.axes import positive_axis, replaced
from edgekit.graph.builder import Builder
from edgekit.graph.importer.registry import Setting, UnsupportedError, imports, number
from edgekit.graph.importer.windows import conv
from edgekit.graph.ir import Value
from edgekit.tensors import Array

_LONGEST = 4096  # the basis grows with the square of the length


def _basis(length: int, parts: int, onesided: int, inverse: int = 0) -> Array:
    """As [sample, its part, frequency, its part]."""
    if length > _LONGEST:
        raise UnsupportedError(f"it transforms {length} points, and edgekit rewrites up to {_LONGEST}")
    waves = (np.fft.ifft if inverse else np.fft.fft)(np.eye(length))[:, : length // 2 + 1 if onesided else None]
    by_part = np.stack([waves, 1j * waves][:parts], 1)
    return np.stack([by_part.real, by_part.imag], -1)


@imports("DFT")
def fourier(
    b: Builder,
    x: Value,
    length: Value | None = None,
    axis: Setting | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    opset: int,
) -> Value:
    if inverse and onesided:
        raise UnsupportedError("it is the inverse of a one-sided transform")
    along = positive_axis((-2 if opset >= 20 else 1) if axis is None else number(axis), x.rank)
    points = number(length) if length else x.shape[along]
    basis = _basis(points, x.shape[-1], onesided, inverse)
    matrix = b.constant(basis.reshape(points * x.shape[-1], -1), x.dtype)

    def transform(signal: Value) -> Value:
        return b.reshape(b.matmul(b.reshape(signal, (-1, matrix.shape[0])), matrix), (*signal.shape[:-2], -1, 2))

    order = (*(other for other in range(x.rank - 1) if other != along), along, x.rank - 1)
    return b.in_order(b.pad(x, replaced([(0, 0)] * x.rank, along, (0, points - x.shape[along]))), order, transform)


@imports("STFT")
def short_time_fourier(
    b: Builder, x: Value, step: Value, window: Value | None = None, length: Value | None = None, *, onesided: int = 1
) -> Value:
    window = window or b.constant(np.ones(number(length or x.shape[1]), x.dtype))
    x = b.reshape(x, (*x.shape[:2], -1))
    basis = _basis(window.size, x.shape[2], onesided).transpose(2, 3, 1, 0).reshape(-1, x.shape[2], window.size)
    spectra = conv(b, b.transpose(x, (0, 2, 1)), b.mul(basis, window), strides=[number(step)])
    return b.reshape(b.transpose(spectra, (0, 2, 1)), (x.shape[0], spectra.shape[2], -1, 2))
