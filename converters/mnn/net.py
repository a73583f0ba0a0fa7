"""Just enough of MNN's FlatBuffers file to amend a model. Field numbers are those of its `MNN.fbs`.

MNN's wheel has neither the schema nor generated bindings, so tables are read in place, and new ones refer to the old.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from hashlib import sha256
from typing import Any
from uuid import UUID

import flatbuffers
import numpy as np

from edgekit.graph.quant_params import QuantParams
from edgekit.tensors import Array

# A new table, by field number: NumPy scalars, arrays, strings, tables and `OldOffset`, or lists of the last three.
Fields = dict[int, Any]
_NET_DESCRIPTIONS, _NET_OPS, _NET_TENSORS, _NET_SUBGRAPHS, _NET_UUID = 1, 3, 7, 10, 11
_NET_SCALARS = {5: "i1", 6: "i1", 8: "<i4", 9: "i1"}
_SUBGRAPH_OPS = 4
_OP_INPUTS, _OP_PARAMETER_KIND, _OP_PARAMETER, _OP_NAME, _OP_OUTPUTS, _OP_TYPE = range(6)
_OP_SCALARS = {_OP_PARAMETER_KIND: "u1", _OP_TYPE: "<i4", 6: "i1"}
_WEIGHTS_BY_PARAMETER_KIND = {7: 7, 9: 1}  # a Blob's `float32s`, and a Convolution2D's `weight`
_RELU_PARAMETER = 51
_DESCRIPTION_TENSOR, _DESCRIPTION_QUANT_INFO = 1, 4
_FLOAT, _INT8 = 1, 6


@dataclass(frozen=True)
class OldOffset:
    """Whatever starts here in the old file."""

    start: int


@dataclass(frozen=True)
class FlatTable:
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

    def table(self, field: int) -> FlatTable:
        return FlatTable(self.file, self._follow(self._positions()[field]))

    def tables(self, field: int) -> list[FlatTable]:
        first, count = self._items(field)
        return [FlatTable(self.file, self._follow(first + 4 * index)) for index in range(count)]

    def fields(self, scalars: Mapping[int, str]) -> Fields:
        """For a new table like this one. `scalars` has the type of each field that is not a reference."""
        return {
            field: self._view(position, scalars[field])[0] if field in scalars else OldOffset(self._follow(position))
            for field, position in self._positions().items()
        }


def root(file: bytearray) -> FlatTable:
    return FlatTable(file, int.from_bytes(file[:4], "little"))


def with_root(file: bytearray, fields: Fields) -> bytearray:
    """References only point forwards, so the new tables go in front of the whole old file."""
    b = flatbuffers.Builder(len(file) + 1024)
    old_start = b.CreateNumpyVector(np.frombuffer(file, np.uint8)) - 4  # a builder counts from the end

    def write(item: Any) -> int:
        if isinstance(item, OldOffset):
            return old_start - item.start
        if isinstance(item, str):
            return b.CreateString(item)
        if isinstance(item, np.ndarray):
            return b.CreateNumpyVector(item)
        if isinstance(item, list):
            offsets = [write(element) for element in item]
            b.StartVector(4, len(offsets), 4)
            for offset in reversed(offsets):
                b.PrependUOffsetTRelative(offset)
            return b.EndVector()
        references = {field: write(value) for field, value in item.items() if not isinstance(value, np.generic)}
        b.StartObject(max(item) + 1)
        for field, value in item.items():
            if field in references:
                b.PrependUOffsetTRelative(references[field])
            else:
                getattr(b, f"Prepend{value.dtype.name.capitalize()}")(value.item())
            b.Slot(field)
        return b.EndObject()

    b.Finish(write(fields))
    return bytearray(b.Output())


class OpType(IntEnum):
    ABS_VAL = 0
    BINARY = 7
    CONCAT = 10
    CONVOLUTION = 12
    DEPTHWISE = 13
    DECONVOLUTION = 17
    INPUT = 34
    MATMUL = 39
    POOLING = 47
    REDUCTION = 68
    RELU = 69
    CLIP = 70
    RESHAPE = 73
    SHAPE = 80
    SIGMOID = 81
    SQUEEZE = 90
    STRIDED_SLICE = 91
    TANH = 95
    TRANSPOSE = 100
    UNARY = 101
    UNSQUEEZE = 107
    CONVERT_LAYOUT = 129


class NetOp:
    """Its arrays are views into the file. Other changes to it take effect through `rewrite_net`."""

    def __init__(self, table: FlatTable) -> None:
        self._table = table
        self._changes: Fields = {}
        self.stored_type = table.scalar(_OP_TYPE, "<i4")
        self.type: int = self.stored_type.item()
        self.inputs: list[int] = table.vector(_OP_INPUTS, "<i4").tolist()
        self.outputs: list[int] = table.vector(_OP_OUTPUTS, "<i4").tolist()

    @property
    def parameter(self) -> FlatTable:
        return self._table.table(_OP_PARAMETER)

    @property
    def weights(self) -> Array:
        """The float32 values of a constant or of a convolution's kernel, if it has any."""
        field = _WEIGHTS_BY_PARAMETER_KIND.get(self._table.scalar(_OP_PARAMETER_KIND, "u1").item())
        return np.empty(0, "<f4") if field is None else self.parameter.vector(field, "<f4")

    def first_number(self, dtype: str = "<f4") -> float:
        """Of its parameter: a ReLU's slope, or the function of a unary operator."""
        return self.parameter.scalar(0, dtype).item()

    def set_parameter(self, fields: Fields) -> None:
        self._changes[_OP_PARAMETER] = fields

    def as_copy(self, source: int, result: int) -> NetOp:
        """A leaky ReLU of slope 1 under this one's name: a copy that MNN neither removes nor runs in int8."""
        copy = NetOp(self._table)
        copy.type, copy.inputs, copy.outputs = OpType.RELU, [source], [result]
        copy._changes = {_OP_PARAMETER_KIND: np.uint8(_RELU_PARAMETER), _OP_PARAMETER: {0: np.float32(1)}}
        return copy

    def fields(self) -> Fields:
        links = {_OP_INPUTS: np.array(self.inputs, "<i4"), _OP_OUTPUTS: np.array(self.outputs, "<i4")}
        return self._table.fields(_OP_SCALARS) | links | {_OP_TYPE: np.int32(self.type)} | self._changes


def operators(file: bytearray) -> list[NetOp]:
    return [NetOp(op) for op in root(file).tables(_NET_OPS)]


def all_operators(file: bytearray) -> list[NetOp]:
    """Also those in loops."""
    loops = root(file).tables(_NET_SUBGRAPHS)
    return operators(file) + [NetOp(op) for loop in loops for op in loop.tables(_SUBGRAPH_OPS)]


def tensor_count(file: bytearray) -> int:
    return len(root(file).tables(_NET_TENSORS))


def rewrite_net(file: bytearray, ops: Sequence[NetOp], qparams_map: Mapping[int, QuantParams | None]) -> bytearray:
    """The model with these operators, and these tensors declared quantized or float. What it replaces stays in the
    file, unused, until the converter packs it again.
    """
    net = root(file)
    names: list[OldOffset | str] = [OldOffset(name.start) for name in net.tables(_NET_TENSORS)]
    names += [f"edgekit/{index}" for index in range(len(names), max(max(op.outputs) for op in ops) + 1)]
    descriptions = [
        {_DESCRIPTION_TENSOR: np.int32(tensor), _DESCRIPTION_QUANT_INFO: _quant_info(qparams)}
        for tensor, qparams in qparams_map.items()
    ]
    changes = {_NET_OPS: [op.fields() for op in ops], _NET_TENSORS: names, _NET_DESCRIPTIONS: descriptions}
    return with_root(file, net.fields(_NET_SCALARS) | changes)


def _quant_info(qparams: QuantParams | None) -> Fields:
    numbers, dtype = (qparams, _INT8) if qparams else ((0, 0, 0, 0), _FLOAT)
    return dict(enumerate((*np.array(numbers, np.float32), np.int32(dtype))))


def derive_uuid(file: bytearray) -> None:
    """Replace the model's random identifier with one that follows from its contents."""
    text = root(file).vector(_NET_UUID, "u1")
    text[:] = 0
    text[:] = list(str(UUID(bytes=sha256(file).digest()[:16], version=4)).encode())
