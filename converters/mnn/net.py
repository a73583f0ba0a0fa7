"""Just enough of MNN's FlatBuffers file to amend a model. Field numbers are those of its `MNN.fbs`.

MNN's wheel has neither the schema nor generated bindings, so tables are read in place, and new ones refer to the old.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import IntEnum
from hashlib import sha256
from uuid import UUID

import numpy as np

from edgekit.flat_tables import Fields, FlatTable, OldOffset, root, with_root
from edgekit.graph.quant_params import QuantParams
from edgekit.tensors import Array

_NET_DESCRIPTIONS, _NET_OPS, _NET_TENSORS, _NET_SUBGRAPHS, _NET_UUID = 1, 3, 7, 10, 11
_NET_SCALARS = {5: "i1", 6: "i1", 8: "<i4", 9: "i1"}
_SUBGRAPH_OPS = 4
_OP_INPUTS, _OP_PARAMETER_KIND, _OP_PARAMETER, _OP_NAME, _OP_OUTPUTS, _OP_TYPE = range(6)
_OP_SCALARS = {_OP_PARAMETER_KIND: "u1", _OP_TYPE: "<i4", 6: "i1"}
_WEIGHTS_BY_PARAMETER_KIND = {7: 7, 9: 1}  # a Blob's `float32s`, and a Convolution2D's `weight`
_RELU_PARAMETER = 51
_DESCRIPTION_TENSOR, _DESCRIPTION_QUANT_INFO = 1, 4
_FLOAT, _INT8 = 1, 6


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
