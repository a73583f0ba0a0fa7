"""The golden sample as one flat file, which C reads in place."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgekit.bundle.golden import PERIOD, GoldenSample
from edgekit.bundle.signature import DetectionOutputs, ModelFiles
from edgekit.reference.detections import golden_share, golden_view, rows_of, tolerances
from edgekit.reference.golden import number_parts
from edgekit.tensors import Array

_MOST_LEVELS = 256
_ALIGNMENT = 8


@dataclass(frozen=True)
class Place:
    offset: int = -1
    groupings: int = 0
    bar: float = 0
    detections: bool = False
    stored: int = 0  # as in `ek_port`
    levels: int = 0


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


def flattened(sample: GoldenSample, model: ModelFiles, exact: bool, packed: bool = False) -> FlatGolden:
    """`exact` is for a build that stores and computes in fp32. `packed` inputs need a heap to be unpacked in."""
    file, layout, outputs = _File(), model.detections, {}
    inputs = {name: _pack(array, file) if packed else Place(file.add(array)) for name, array in sample.inputs.items()}
    for name, array in sample.outputs.items():
        if layout and name in layout.outputs:
            outputs[name] = Place(file.add(array), detections=True)
        elif name in sample.bars:
            rows = number_parts(array, sample.parts.get(name))
            picks = sample.picks.get(name, np.zeros(0))
            outputs[name] = Place(file.add(array), len(rows), sample.bars[name], stored=picks.size)
            file.extend(rows.tobytes() + picks.astype("<u4").tobytes())
    names = [port.name for port in model.outputs]
    detections = _detections(sample, layout, names, exact, file) if layout else None
    return FlatGolden(bytes(file), inputs, outputs, detections)


def _detections(
    sample: GoldenSample, layout: DetectionOutputs, names: list[str], exact: bool, file: _File
) -> FlatDetections:
    compared = golden_view(sample.outputs, layout, exact)
    tables = tuple(
        Rows(names.index(name), math.prod(sample.outputs[name].shape[axis + 1 :]), compared[name].size // layout.most)
        for name, axis in layout.axes.items()
    )
    offset = file.add(tolerances(rows_of(compared, layout), exact))
    return FlatDetections(tables, names.index(layout.count), layout.most, offset, golden_share(exact))


def _pack(array: Array, file: _File) -> Place:
    """A large synthetic input repeats itself, or has few distinct values, or both."""
    flat = array.ravel()
    if flat.size <= PERIOD:
        return Place(file.add(flat))
    period = PERIOD if flat[PERIOD:].tobytes() == flat[:-PERIOD].tobytes() else 0
    flat = flat[: period or None]
    levels, codes = np.unique(flat.view(f"u{flat.itemsize}"), return_inverse=True)  # by bits, which keeps -0 and NaN
    if len(levels) > _MOST_LEVELS or flat.itemsize == 1:
        return Place(file.add(flat), stored=period)
    offset = file.add(levels.view(flat.dtype))
    file.extend(codes.astype(np.uint8).tobytes())
    return Place(offset, stored=period, levels=len(levels))
