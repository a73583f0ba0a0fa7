"""Reads and writes FlatBuffers by field number, for schemas that come with no generated bindings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np

from edgekit.tensors import Array

Buffer = bytes | bytearray
# A new table, by field number: NumPy scalars, arrays, strings, tables and `OldOffset`, or lists of the last three.
Fields = dict[int, Any]
_ALIGNMENT = 16  # the most that a schema asks for


@dataclass(frozen=True)
class OldOffset:
    """Whatever starts here in the old file."""

    start: int


@dataclass(frozen=True)
class FlatTable:
    """The arrays that it returns are views of the file. A reference that leads outside it raises ValueError."""

    file: Buffer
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
        """Of a field that was written, as MNN's converter writes even defaults."""
        return self._view(self._positions()[field], dtype)

    def has(self, field: int) -> bool:
        return field in self._positions()

    def number(self, field: int, dtype: str) -> Any:
        """For a field whose default is 0."""
        return self.scalar(field, dtype).item() if self.has(field) else 0

    def text(self, field: int) -> str:
        return self.vector(field, "u1").tobytes().decode(errors="replace")

    def vector(self, field: int, dtype: str) -> Array:
        first, count = self._items(field)
        return self._view(first, dtype, count)

    def table(self, field: int) -> FlatTable:
        return FlatTable(self.file, self._follow(self._positions()[field]))

    def tables(self, field: int, part: slice = slice(None)) -> list[FlatTable]:
        first, count = self._items(field)
        return [FlatTable(self.file, self._follow(first + 4 * index)) for index in range(count)[part]]

    def fields(self, scalars: Mapping[int, str]) -> Fields:
        """For a new table like this one. `scalars` has the type of each field that is not a reference."""
        return {
            field: self._view(position, scalars[field])[0] if field in scalars else OldOffset(self._follow(position))
            for field, position in self._positions().items()
        }


def root(file: Buffer) -> FlatTable:
    return FlatTable(file, int.from_bytes(file[:4], "little"))


def with_root(file: bytearray, fields: Fields) -> bytearray:
    """References only point forwards, so the new tables go in front of the whole old file."""
    b = flatbuffers.Builder(len(file) + 1024)
    old_start = b.CreateNumpyVector(np.frombuffer(file, np.uint8)) - 4  # a builder counts from the end
    b.Finish(_write(b, fields, old_start))
    return bytearray(b.Output())


def pack_root(fields: Fields, identifier: bytes) -> bytes:
    """A whole file. With an `OldOffset` in it, the old file must follow at once, and then keeps its alignment."""
    b = flatbuffers.Builder()
    b.Prep(_ALIGNMENT, 0)
    b.Finish(_write(b, fields, 0), identifier)
    return bytes(b.Output())


def _write(b: Any, item: Any, old_start: int) -> int:
    if isinstance(item, OldOffset):
        return old_start - item.start
    if isinstance(item, str):
        return b.CreateString(item)
    if isinstance(item, np.ndarray):
        return b.CreateNumpyVector(item)
    if isinstance(item, list):
        offsets = [_write(b, element, old_start) for element in item]
        b.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            b.PrependUOffsetTRelative(offset)
        return b.EndVector()
    references = {field: _write(b, x, old_start) for field, x in item.items() if not isinstance(x, np.generic)}
    b.StartObject(max(item, default=-1) + 1)
    for field, value in item.items():
        if field in references:
            b.PrependUOffsetTRelative(references[field])
        else:
            getattr(b, f"Prepend{value.dtype.name.capitalize()}")(value.item())
        b.Slot(field)
    return b.EndObject()
