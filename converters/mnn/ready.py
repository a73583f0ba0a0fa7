"""Reads the signature of any `.mnn` file. Field numbers are those of `MNN.fbs`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgekit.converters.ready import FileInfo, FileTensor, Reader, lowest_precision
from edgekit.errors import InputError
from edgekit.flat_tables import FlatTable, root
from edgekit.vocabulary import Precision

_DESCRIPTIONS, _OPS, _OUTPUTS, _TENSORS = 1, 3, 4, 7
_OP_INPUTS, _PARAMETER_KIND, _PARAMETER, _OP_OUTPUTS = 0, 1, 2, 4
_BLOB, _CONVOLUTION, _INPUT = 7, 9, 21  # kinds of parameter
_BLOB_TYPE, _BLOB_EXTERNAL, _QUANTIZED_WEIGHTS, _INTEGER_KERNEL, _EXTERNAL, _QUANT_INFO = 2, 9, 3, 4, 6, 4
_STORAGE, _BITS, _IN_FP16, _HALF = 2, 7, 3, 19
_TYPES = {1: "float32", 3: "int32", 4: "uint8", 9: "int32", 10: "int32"}  # it holds int64 and booleans as int32


def _texts(table: FlatTable, field: int) -> list[str]:
    def read(start: int) -> str:
        return table.file[start + 4 : start + 4 + int.from_bytes(table.file[start : start + 4], "little")].decode()

    return [read(item.start) for item in table.tables(field)]


def _describe_input(name: str, parameter: FlatTable) -> FileTensor:
    if not (kind := _TYPES.get(parameter.number(1, "<i4") or 1)):
        raise InputError(f"`{name}` has a type that edgekit cannot give to MNN", "use float32, int32 or uint8")
    dims = tuple(size if size > 0 else None for size in parameter.vector(0, "<i4").tolist())
    return FileTensor(name, np.dtype(kind), dims)


def _find_precision(net: FlatTable, layers: Sequence[FlatTable], constants: Sequence[FlatTable]) -> Precision:
    stored = [layer.table(_QUANTIZED_WEIGHTS) for layer in layers if layer.has(_QUANTIZED_WEIGHTS)]
    bits = [each.number(_BITS, "<i4") for each in stored if each.number(_STORAGE, "<i4") != _IN_FP16]
    scaled = (each.table(_QUANT_INFO) for each in net.tables(_DESCRIPTIONS) if each.has(_QUANT_INFO))
    return lowest_precision(
        {
            "int8": any(each.number(0, "<f4") for each in scaled) or any(x.has(_INTEGER_KERNEL) for x in layers),
            "w4": any(0 < each <= 4 for each in bits),
            "w8": bits,
            "fp16": stored or any(constant.number(_BLOB_TYPE, "<i4") == _HALF for constant in constants),
        }
    )


def _describe(files: Sequence[Path], signature: str | None) -> FileInfo:
    net = root(files[0].read_bytes())
    ops, names = net.tables(_OPS), _texts(net, _TENSORS)
    kinds = [(op.number(_PARAMETER_KIND, "u1"), op) for op in ops]
    layers, constants = ([op.table(_PARAMETER) for own, op in kinds if own == kind] for kind in (_CONVOLUTION, _BLOB))
    if any(x.vector(_EXTERNAL, "<i8").size for x in layers) or any(
        x.vector(_BLOB_EXTERNAL, "<i8").size for x in constants
    ):
        hint = "convert it again without `--saveExternalData`, since MNN cannot load such a model from memory"
        raise InputError("the file keeps its weights in another file", hint)
    fed = [(names[op.vector(_OP_OUTPUTS, "<i4")[0]], op.table(_PARAMETER)) for own, op in kinds if own == _INPUT]
    read = {index for op in ops for index in op.vector(_OP_INPUTS, "<i4").tolist()}
    written = (index for own, op in kinds if own != _INPUT for index in op.vector(_OP_OUTPUTS, "<i4").tolist())
    outputs = _texts(net, _OUTPUTS) or [names[index] for index in written if index not in read]
    return FileInfo(
        tuple(_describe_input(*each) for each in fed),
        tuple(FileTensor(name, None, None) for name in dict.fromkeys(outputs)),
        _find_precision(net, layers, constants),
        Counter({"": len(ops) - len(fed)}),  # the wheel has no names for their types
    )


READER = Reader(_describe)
