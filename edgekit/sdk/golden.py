"""The golden sample as one flat file, which C reads in place."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgekit.bundle.golden import GoldenSample
from edgekit.bundle.signature import Detections, ModelFiles
from edgekit.reference.accuracy import parts
from edgekit.reference.detections import golden_share, golden_view, rows_of, tolerances
from edgekit.tensors import Array

_NO_PART = 255
_MASK, _MILD_MASK = 1e30, -9e3  # as in `judge`
_ALIGNMENT = 8


@dataclass(frozen=True)
class Place:
    offset: int = -1
    groupings: int = 0
    bar: float = 0
    detections: bool = False


class Rows(NamedTuple):
    """`ek_rows`."""

    output: int
    inner: int
    columns: int


@dataclass(frozen=True)
class FlatDetections:
    tables: tuple[Rows, ...]
    count_output: int
    most: int
    tolerances_at: int
    bar: float


@dataclass(frozen=True)
class FlatGolden:
    content: bytes
    inputs: dict[str, Place]
    outputs: dict[str, Place]
    detections: FlatDetections | None = None


class _File(bytearray):
    def add(self, array: Array) -> int:
        self.extend(bytes(-len(self) % _ALIGNMENT))
        offset = len(self)
        self.extend(array.astype(np.dtype(app_dtype(array.dtype.name)).newbyteorder("<")).tobytes())
        return offset


def app_dtype(dtype: str) -> str:
    """C, Kotlin and Swift have no 16-bit float that all their compilers know."""
    return "float32" if dtype == "float16" else dtype


def flattened(sample: GoldenSample, model: ModelFiles, exact: bool) -> FlatGolden:
    """`exact` is for a build that stores and computes in fp32."""
    file, layout, outputs = _File(), model.detections, {}
    inputs = {name: Place(file.add(array)) for name, array in sample.inputs.items()}
    for name, array in sample.outputs.items():
        if layout and name in layout.outputs:
            outputs[name] = Place(file.add(array), detections=True)
        elif name in sample.bars:
            rows = _part_numbers(array, sample.parts.get(name))
            outputs[name] = Place(file.add(array), len(rows), sample.bars[name])
            file.extend(rows.tobytes())
    names = [port.name for port in model.outputs]
    detections = _detections(sample, layout, names, exact, file) if layout else None
    return FlatGolden(bytes(file), inputs, outputs, detections)


def _detections(sample: GoldenSample, layout: Detections, names: list[str], exact: bool, file: _File) -> FlatDetections:
    compared = golden_view(sample.outputs, layout, exact)
    tables = tuple(
        Rows(names.index(name), math.prod(sample.outputs[name].shape[axis + 1 :]), compared[name].size // layout.most)
        for name, axis in layout.axes.items()
    )
    offset = file.add(tolerances(rows_of(compared, layout), exact))
    return FlatDetections(tables, names.index(layout.count), layout.most, offset, golden_share(exact))


def _part_numbers(expected: Array, pieces: Array | None) -> Array:
    """A row for each way in which the check parts an output; none if it is judged whole."""
    if expected.dtype.kind != "f":
        return np.zeros(0, np.uint8)
    values = expected.reshape(1, -1).astype(np.float64)
    values = np.where(np.abs(values) < _MASK, values, 0)
    masked = values[0] < _MILD_MASK
    rows = np.zeros((1 + masked.any(), expected.size), np.uint8)
    for row, view in zip(rows, (values, np.where(masked, 0, values)), strict=False):
        for number, part in enumerate(parts(view, pieces)):
            row[part] = min(number, _NO_PART - 1)
    rows[1:, masked] = _NO_PART
    return rows if rows.any() else rows[:0]
