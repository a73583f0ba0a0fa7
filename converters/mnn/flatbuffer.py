"""FlatBuffers without a schema: reads a file's tables, and writes new ones that refer to them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np

from edgekit.tensors import Array

# A new table, by field number: NumPy scalars, arrays, strings, tables and `Kept`, or lists of the last three.
Fields = dict[int, Any]


@dataclass(frozen=True)
class Kept:
    """Whatever starts here in the old file."""

    start: int


@dataclass(frozen=True)
class Table:
    """The arrays that it returns are views: writing to them changes the file."""

    file: bytearray
    start: int

    def _view(self, position: int, dtype: str, count: int = 1) -> Array:
        return np.frombuffer(self.file, dtype, count, position)

    def _number(self, position: int, dtype: str) -> int:
        return int(self._view(position, dtype)[0])

    def _follow(self, position: int) -> int:
        return position + self._number(position, "<u4")

    def _positions(self) -> dict[int, int]:
        vtable = self.start - self._number(self.start, "<i4")
        offsets = self._view(vtable + 4, "<u2", self._number(vtable, "<u2") // 2 - 2).tolist()
        return {field: self.start + offset for field, offset in enumerate(offsets) if offset}

    def _items(self, field: int) -> tuple[int, int]:
        """Where a vector's items start, and their count."""
        if (position := self._positions().get(field)) is None:
            return 0, 0
        vector = self._follow(position)
        return vector + 4, self._number(vector, "<u4")

    def scalar(self, field: int, dtype: str) -> Array:
        return self._view(self._positions()[field], dtype)  # MNN's converter writes defaults too

    def vector(self, field: int, dtype: str) -> Array:
        first, count = self._items(field)
        return self._view(first, dtype, count)

    def table(self, field: int) -> Table:
        return Table(self.file, self._follow(self._positions()[field]))

    def tables(self, field: int) -> list[Table]:
        first, count = self._items(field)
        return [Table(self.file, self._follow(first + 4 * index)) for index in range(count)]

    def fields(self, scalars: Mapping[int, str]) -> Fields:
        """For a new table like this one. `scalars` has the type of each field that is not a reference."""
        return {
            field: self._view(position, scalars[field])[0] if field in scalars else Kept(self._follow(position))
            for field, position in self._positions().items()
        }


def root(file: bytearray) -> Table:
    return Table(file, int.from_bytes(file[:4], "little"))


def with_root(file: bytearray, fields: Fields) -> bytearray:
    """References only point forwards, so the new tables go in front of the whole old file."""
    b = flatbuffers.Builder(len(file) + 1024)
    old_start = b.CreateNumpyVector(np.frombuffer(file, np.uint8)) - 4  # a builder counts from the end

    def written(item: Any) -> int:
        if isinstance(item, Kept):
            return old_start - item.start
        if isinstance(item, str):
            return b.CreateString(item)
        if isinstance(item, np.ndarray):
            return b.CreateNumpyVector(item)
        if isinstance(item, list):
            offsets = [written(element) for element in item]
            b.StartVector(4, len(offsets), 4)
            for offset in reversed(offsets):
                b.PrependUOffsetTRelative(offset)
            return b.EndVector()
        references = {field: written(value) for field, value in item.items() if not isinstance(value, np.generic)}
        b.StartObject(max(item) + 1)
        for field, value in item.items():
            if field in references:
                b.PrependUOffsetTRelative(references[field])
            else:
                getattr(b, f"Prepend{value.dtype.name.capitalize()}")(value.item())
            b.Slot(field)
        return b.EndObject()

    b.Finish(written(fields))
    return bytearray(b.Output())
