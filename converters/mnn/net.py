"""Just enough of MNN's file format to amend a model. Numbers are those of its `MNN.fbs`."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from hashlib import sha256
from uuid import UUID

import numpy as np

from edgekit.converters.mnn.flatbuffer import Fields, Kept, Table, root, with_root
from edgekit.graph.quant_params import QuantParams
from edgekit.tensors import Array

_NET_DESCRIPTIONS, _NET_OPS, _NET_TENSORS, _NET_SUBGRAPHS, _NET_UUID = 1, 3, 7, 10, 11
_NET_SCALARS = {5: "i1", 6: "i1", 8: "<i4", 9: "i1"}
_SUBGRAPH_OPS = 4
_OP_INPUTS, _OP_PARAMETER_KIND, _OP_PARAMETER, _OP_NAME, _OP_OUTPUTS, _OP_TYPE = range(6)
_OP_SCALARS = {_OP_PARAMETER_KIND: "u1", _OP_TYPE: "<i4", 6: "i1"}
_WEIGHTS_BY_PARAMETER_KIND = {7: 7, 9: 1}  # a Blob's `float32s`, and a Convolution2D's `weight`
_RELU_PARAMETER = 51
_DESCRIPTION_TENSOR, _DESCRIPTION_GRID = 1, 4
_FLOAT, _INT8 = 1, 6


class Type(IntEnum):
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


class Operator:
    """Its arrays are views into the file. Other changes to it take effect through `rewritten`."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._changes: Fields = {}
        self.stored_type = table.scalar(_OP_TYPE, "<i4")
        self.type: int = self.stored_type.item()
        self.inputs: list[int] = table.vector(_OP_INPUTS, "<i4").tolist()
        self.outputs: list[int] = table.vector(_OP_OUTPUTS, "<i4").tolist()

    @property
    def parameter(self) -> Table:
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

    def copying(self, source: int, result: int) -> "Operator":
        """A leaky ReLU of slope 1 under this one's name: a copy that MNN neither removes nor runs on levels."""
        copy = Operator(self._table)
        copy.type, copy.inputs, copy.outputs = Type.RELU, [source], [result]
        copy._changes = {_OP_PARAMETER_KIND: np.uint8(_RELU_PARAMETER), _OP_PARAMETER: {0: np.float32(1)}}
        return copy

    def fields(self) -> Fields:
        links = {_OP_INPUTS: np.array(self.inputs, "<i4"), _OP_OUTPUTS: np.array(self.outputs, "<i4")}
        return self._table.fields(_OP_SCALARS) | links | {_OP_TYPE: np.int32(self.type)} | self._changes


def operators(file: bytearray) -> list[Operator]:
    return [Operator(op) for op in root(file).tables(_NET_OPS)]


def operators_in_loops(file: bytearray) -> list[Operator]:
    return [Operator(op) for subgraph in root(file).tables(_NET_SUBGRAPHS) for op in subgraph.tables(_SUBGRAPH_OPS)]


def tensor_count(file: bytearray) -> int:
    return len(root(file).tables(_NET_TENSORS))


def rewritten(file: bytearray, ops: Sequence[Operator], grids: Mapping[int, QuantParams | None]) -> bytearray:
    """The model with these operators, and these tensors declared as levels or as floats. What it replaces stays in the
    file, unused, until the converter packs it again.
    """
    net = root(file)
    names: list[Kept | str] = [Kept(name.start) for name in net.tables(_NET_TENSORS)]
    names += [f"edgekit/{index}" for index in range(len(names), max(max(op.outputs) for op in ops) + 1)]
    descriptions = [
        {_DESCRIPTION_TENSOR: np.int32(tensor), _DESCRIPTION_GRID: _quant_info(grid)} for tensor, grid in grids.items()
    ]
    changes = {_NET_OPS: [op.fields() for op in ops], _NET_TENSORS: names, _NET_DESCRIPTIONS: descriptions}
    return with_root(file, net.fields(_NET_SCALARS) | changes)


def _quant_info(grid: QuantParams | None) -> Fields:
    numbers = (*np.array(grid, np.float32), np.int32(_INT8)) if grid else (*np.zeros(4, np.float32), np.int32(_FLOAT))
    return dict(enumerate(numbers))


def derive_uuid(file: bytearray) -> None:
    """Replace the model's random identifier with one that follows from its contents."""
    text = root(file).vector(_NET_UUID, "u1")
    text[:] = 0
    text[:] = list(str(UUID(bytes=sha256(file).digest()[:16], version=4)).encode())
