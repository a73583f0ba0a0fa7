"""Just enough of MNN's file format to amend a model in place. Field numbers are those of its `MNN.fbs`."""

from __future__ import annotations

from dataclasses import dataclass
from hashlib import sha256
from uuid import UUID

import numpy as np

from edgekit.tensors import Array

_NET_OPS, _NET_SUBGRAPHS, _NET_UUID = 3, 10, 11
_SUBGRAPH_OPS = 4
_OP_PARAMETER_KIND, _OP_PARAMETER, _OP_TYPE = 1, 2, 5
_WEIGHTS_BY_PARAMETER_KIND = {7: 7, 9: 1}  # a Blob's `float32s`, and a Convolution2D's `weight`


@dataclass(frozen=True)
class _Table:
    """The arrays that it returns are views: writing to them changes the file."""

    file: bytearray
    start: int

    def _view(self, position: int, dtype: str, count: int = 1) -> Array:
        return np.frombuffer(self.file, dtype, count, position)

    def _number(self, position: int, dtype: str) -> int:
        return int(self._view(position, dtype)[0])

    def _follow(self, position: int) -> int:
        return position + self._number(position, "<u4")

    def _position(self, field: int) -> int | None:
        vtable, entry = self.start - self._number(self.start, "<i4"), 4 + 2 * field
        offset = self._number(vtable + entry, "<u2") if entry < self._number(vtable, "<u2") else 0
        return self.start + offset if offset else None

    def _items(self, field: int) -> tuple[int, int]:
        """Where a vector's items start, and their count."""
        if (position := self._position(field)) is None:
            return 0, 0
        vector = self._follow(position)
        return vector + 4, self._number(vector, "<u4")

    def scalar(self, field: int, dtype: str) -> Array:
        position = self._position(field)
        assert position is not None  # the converter writes defaults too
        return self._view(position, dtype)

    def vector(self, field: int, dtype: str) -> Array:
        first, count = self._items(field)
        return self._view(first, dtype, count)

    def table(self, field: int) -> _Table:
        position = self._position(field)
        assert position is not None
        return _Table(self.file, self._follow(position))

    def tables(self, field: int) -> list[_Table]:
        first, count = self._items(field)
        return [_Table(self.file, self._follow(first + 4 * index)) for index in range(count)]


@dataclass(frozen=True)
class Operator:
    """Views into the file."""

    type: Array  # one number
    weights: Array  # the float32 values of a constant or of a convolution's kernel, if it has any


def _net(file: bytearray) -> _Table:
    return _Table(file, int.from_bytes(file[:4], "little"))


def _operator(op: _Table) -> Operator:
    field = _WEIGHTS_BY_PARAMETER_KIND.get(op.scalar(_OP_PARAMETER_KIND, "u1").item())
    weights = np.empty(0, "<f4") if field is None else op.table(_OP_PARAMETER).vector(field, "<f4")
    return Operator(op.scalar(_OP_TYPE, "<i4"), weights)


def operators(file: bytearray) -> list[Operator]:
    net = _net(file)
    in_loops = [op for subgraph in net.tables(_NET_SUBGRAPHS) for op in subgraph.tables(_SUBGRAPH_OPS)]
    return [_operator(op) for op in net.tables(_NET_OPS) + in_loops]


def derive_uuid(file: bytearray) -> None:
    """Replace the model's random identifier with one that follows from its contents."""
    text = _net(file).vector(_NET_UUID, "u1")
    text[:] = 0
    text[:] = list(str(UUID(bytes=sha256(file).digest()[:16], version=4)).encode())
