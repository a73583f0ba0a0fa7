"""The golden sample as one flat file, which C reads in place."""

from dataclasses import dataclass

import numpy as np

from edgekit.bundle.golden import GoldenSample
from edgekit.reference.accuracy import parts
from edgekit.tensors import Array

_NO_PART = 255
_MASK, _MILD_MASK = 1e30, -9e3  # as in `judge`
_ALIGNMENT = 8


@dataclass(frozen=True)
class Place:
    offset: int = -1
    groupings: int = 0
    bar: float = 0


@dataclass(frozen=True)
class FlatGolden:
    content: bytes
    inputs: dict[str, Place]
    outputs: dict[str, Place]


def app_dtype(dtype: str) -> str:
    """C, Kotlin and Swift have no 16-bit float that all their compilers know."""
    return "float32" if dtype == "float16" else dtype


def flattened(sample: GoldenSample) -> FlatGolden:
    content = bytearray()

    def placed(array: Array, rows: Array | None = None, bar: float = 0) -> Place:
        content.extend(bytes(-len(content) % _ALIGNMENT))
        place = Place(len(content), 0 if rows is None else len(rows), bar)
        content.extend(array.astype(np.dtype(app_dtype(array.dtype.name)).newbyteorder("<")).tobytes())
        content.extend(b"" if rows is None else rows.tobytes())
        return place

    inputs = {name: placed(array) for name, array in sample.inputs.items()}
    outputs = {
        name: placed(array, _part_numbers(array, sample.parts.get(name)), sample.bars[name])
        for name, array in sample.outputs.items()
        if name in sample.bars
    }
    return FlatGolden(bytes(content), inputs, outputs)


def _part_numbers(expected: Array, pieces: Array | None) -> Array | None:
    """A row for each way in which the check parts an output; None if it is judged whole."""
    if expected.dtype.kind != "f":
        return None
    values = expected.reshape(1, -1).astype(np.float64)
    values = np.where(np.abs(values) < _MASK, values, 0)
    masked = values[0] < _MILD_MASK
    rows = np.zeros((1 + masked.any(), expected.size), np.uint8)
    for row, view in zip(rows, (values, np.where(masked, 0, values)), strict=False):
        for number, part in enumerate(parts(view, pieces)):
            row[part] = min(number, _NO_PART - 1)
    rows[1:, masked] = _NO_PART
    return rows if rows.any() else None
