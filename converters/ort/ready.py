"""Reads the signature of any `.onnx` or `.ort` file."""

import shutil
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from edgekit.converters.frameworks import import_without_frameworks
from edgekit.converters.ready import FileInfo, FileTensor, Reader, lowest_precision
from edgekit.errors import InputError
from edgekit.frontends.onnx import reading

_QUANTIZES = ("QuantizeLinear", "QLinearConv", "QLinearMatMul", "QGemm")
_DYNAMIC = ("MatMulInteger", "MatMulIntegerToFloat", "ConvInteger", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM")
_INTEGER_WEIGHTS = ("DequantizeLinear", "QAttention", *_DYNAMIC)
_NUMPY_NAMES = {"float": "float32", "double": "float64"}
_Type = onnx.TensorProto


def _is_onnx(file: Path) -> bool:
    return file.suffix.lower() == ".onnx"


def _describe(files: Sequence[Path], signature: str | None) -> FileInfo:
    return _describe_onnx(files[0]) if _is_onnx(files[0]) else _describe_ort(files[0])


def _describe_onnx(file: Path) -> FileInfo:
    model = reading.parse_model(file)
    reading.external_files(model, file)  # raises if one is missing, or lies elsewhere
    declared = map(reading.read_declared, reading.fed_inputs(model.graph))
    inputs = [FileTensor(each.name, each.dtype, each.dims) for each in declared]
    outputs = [FileTensor(value.name, None, reading.declared_dims(value)) for value in model.graph.output]
    operators = Counter(node.op_type for node in reading.all_nodes(model))
    return _summarise(inputs, outputs, operators, {tensor.data_type for tensor in reading.all_tensors(model)})


def _describe_ort(file: Path) -> FileInfo:
    import onnxruntime

    import_without_frameworks("onnxruntime.tools")
    from onnxruntime.tools.ort_format_model.ort_model_processor import fbs

    if (content := file.read_bytes())[4:8] != b"ORTM":
        raise ValueError("it does not begin as one")
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    graph = fbs.InferenceSession.InferenceSession.GetRootAs(content).Model().Graph()
    operators = Counter(graph.Nodes(index).OpType().decode() for index in range(graph.NodesLength()))
    stored = {graph.Initializers(index).DataType() for index in range(graph.InitializersLength())}
    inputs, outputs = (map(_describe_argument, side) for side in (session.get_inputs(), session.get_outputs()))
    return _summarise(inputs, outputs, operators, stored)


def _describe_argument(argument: Any) -> FileTensor:
    kind = argument.type.removeprefix("tensor(").removesuffix(")")
    if _NUMPY_NAMES.get(kind, kind) not in np.sctypeDict or kind == "bfloat16":
        raise InputError(f"`{argument.name}` is {argument.type}", "edgekit takes only tensors of numbers or booleans")
    return FileTensor(argument.name, np.dtype(_NUMPY_NAMES.get(kind, kind)), tuple(argument.shape))


def _summarise(
    inputs: Iterable[FileTensor], outputs: Iterable[FileTensor], operators: Counter[str], stored: Collection[int]
) -> FileInfo:
    quantizes = any(operators[name] for name in _QUANTIZES)
    precision = lowest_precision(
        {
            "a16w8": quantizes and (_Type.UINT16 in stored or _Type.INT16 in stored),
            "int8": quantizes,
            "w4": operators["MatMulNBits"] or _Type.INT4 in stored or _Type.UINT4 in stored,
            "w8": any(operators[name] for name in _INTEGER_WEIGHTS),
            "fp16": _Type.FLOAT16 in stored,
        }
    )
    options = {"fuse_qdq": "1"} if operators["DequantizeLinear"] else {}
    return FileInfo(tuple(inputs), tuple(dict.fromkeys(outputs)), precision, operators, cpu_options=options)


def _companions(file: Path) -> list[str]:
    return sorted(reading.external_locations(reading.parse_model(file))) if _is_onnx(file) else []


def _copy(files: Sequence[Path], copies: Sequence[Path]) -> None:
    """External data moves into the model, since the C library loads it from memory."""
    if len(files) == 1:
        shutil.copyfile(files[0], copies[0])
        return
    model = reading.parse_model(files[0])
    for tensor in (tensor for tensor in reading.all_tensors(model) if tensor.data_location == tensor.EXTERNAL):
        tensor.raw_data = reading.external_bytes(tensor, files[0].parent)
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
    copies[0].write_bytes(model.SerializeToString())


READER = Reader(_describe, _companions, _copy)
