"""Reads the program and the weights out of an `.mlpackage`."""

import functools
import json
import math
import struct
import sys
from importlib import util
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...tensors import Array, Spec

INT4, _INT4_BLOB = 25, 8  # two a byte in the file, and int8 once read
FP16 = 10
_TYPES = {  # by MIL's codes
    **{1: np.bool_, 2: np.str_, FP16: np.float16, 11: np.float32},
    **{21: np.int8, 23: np.int32, INT4: np.int8, 31: np.uint8},
}
EDGE_TYPES = {0x10010: np.float16, 0x10020: np.float32, 0x20020: np.int32}  # by MLMultiArray's
_BLOB_TYPES = {1: np.float16, 2: np.float32, 3: np.uint8, 4: np.int8, 14: np.int32}
_BLOB_HEADER = struct.Struct("<IIQQ")  # a mark, the type, the length in bytes, and where the data starts
_BLOB_MARK = 0xDEADBEEF


class ProgramError(Exception):
    """The program is not valid MIL, or uses a part of MIL that the interpreter lacks."""


class Operation(NamedTuple):
    type: str
    arguments: dict[str, list[str]]  # the names that each parameter is bound to
    results: dict[str, Spec]


class Program(NamedTuple):
    inputs: dict[str, Spec]
    constants: dict[str, Array]
    operations: list[Operation]
    outputs: dict[str, Spec]


def read_specification(package: Path) -> tuple[Path, Any]:
    """The file that holds the model, and that model as Core ML's protobuf message."""
    manifest = json.loads((package / "Manifest.json").read_bytes())
    file = _within(package, package / "Data" / manifest["itemInfoEntries"][manifest["rootModelIdentifier"]]["path"])
    return file, _schema().Model_pb2.Model.FromString(file.read_bytes())


def read_package(package: Path, entry: str = "main") -> Program:
    file, model = read_specification(package)
    if entry not in model.mlProgram.functions:
        raise ProgramError("the package holds no ML Program")
    function = model.mlProgram.functions[entry]
    block = function.block_specializations[function.opset]

    described = next((own for own in model.description.functions if own.name == entry), model.description)
    inputs, outputs = _features(described.input), _features(described.output)
    if inputs != _specs_of(function.inputs) or list(outputs) != list(block.outputs):
        raise ProgramError("the model's description and its program differ in their inputs or outputs")
    constants, operations, names = {}, [], set(inputs)
    for operation in block.operations:
        results = _specs_of(operation.outputs)
        if repeated := names.intersection(results):
            raise ProgramError(f"`{repeated.pop()}` is defined twice")
        names.update(results)
        if operation.type == "const":
            constants[operation.outputs[0].name] = _constant(operation.attributes["val"], file.parent)
        else:
            arguments, inline = _arguments(operation)
            constants |= {name: _constant(value, file.parent) for name, value in inline.items()}
            operations.append(Operation(operation.type, arguments, results))
    return Program(inputs, constants, operations, outputs)


def _arguments(operation: Any) -> tuple[dict[str, list[str]], dict[str, Any]]:
    """A `constexpr` operation holds its constants itself, as attributes before iOS 18. They are given names here."""
    bound = {key: [item.name or item.value for item in given.arguments] for key, given in operation.inputs.items()}
    bound |= {key: [value] for key, value in operation.attributes.items() if key != "name"}
    arguments: dict[str, list[str]] = {key: [] for key in bound}
    inline = {}
    for key, items in bound.items():
        for position, item in enumerate(items):
            name = item if isinstance(item, str) else f"{operation.outputs[0].name}/{key}/{position}"
            arguments[key].append(name)
            if not isinstance(item, str):
                inline[name] = item
    return arguments, inline


@functools.cache
def _schema() -> Any:
    """coremltools' protobuf classes, loaded apart from the rest of it, whose import takes seconds."""
    if not (found := util.find_spec("coremltools")) or not found.origin:
        raise ModuleNotFoundError("No module named 'coremltools'")
    spec = util.spec_from_file_location("coreml_schema", Path(found.origin).parent / "proto" / "__init__.py")
    assert spec and spec.loader
    sys.modules[spec.name] = schema = util.module_from_spec(spec)
    spec.loader.exec_module(schema)
    return schema


def _within(folder: Path, file: Path) -> Path:
    if not file.resolve().is_relative_to(folder.resolve()):
        raise ProgramError("the package names a file outside itself")
    return file


def _dtype(known: dict[int, Any], code: int) -> np.dtype[Any]:
    if code not in known:
        raise ProgramError(f"the interpreter lacks the element type {code}")
    return np.dtype(known[code])


def _features(features: Any) -> dict[str, Spec]:
    arrays = {feature.name: feature.type.multiArrayType for feature in features}
    return {name: Spec(_dtype(EDGE_TYPES, array.dataType), tuple(array.shape)) for name, array in arrays.items()}


def _spec(tensor: Any) -> Spec:
    return Spec(_dtype(_TYPES, tensor.dataType), tuple(axis.constant.size for axis in tensor.dimensions))


def _specs_of(values: Any) -> dict[str, Spec]:
    return {value.name: _spec(value.type.tensorType) for value in values}


def _constant(value: Any, folder: Path) -> Array:
    spec = _spec(value.type.tensorType)
    if value.type.tensorType.dataType != INT4:
        return _read_array(value, folder, spec, _BLOB_TYPES)
    count = math.prod(spec.shape)
    pairs = _read_array(value, folder, Spec(spec.dtype, (-(-count // 2),)), {_INT4_BLOB: np.int8})
    return (np.stack([pairs << 4, pairs], axis=1) >> 4).ravel()[:count].reshape(spec.shape)


def _read_array(value: Any, folder: Path, spec: Spec, blob_types: dict[int, Any]) -> Array:
    if value.HasField("blobFileValue"):
        file = folder / value.blobFileValue.fileName.removeprefix("@model_path/")
        return _blob(_within(folder, file), value.blobFileValue.offset, spec, blob_types)
    tensor = value.immediateValue.tensor
    items = getattr(tensor, tensor.WhichOneof("value")).values
    array = np.frombuffer(items, spec.dtype) if isinstance(items, bytes) else np.array(list(items), spec.dtype)
    return array.reshape(spec.shape)


def _blob(file: Path, offset: int, spec: Spec, blob_types: dict[int, Any]) -> Array:
    if offset + _BLOB_HEADER.size <= (size := file.stat().st_size):
        header = np.fromfile(file, np.uint8, _BLOB_HEADER.size, offset=offset).tobytes()
        mark, code, length, start = _BLOB_HEADER.unpack(header)
        as_declared = (mark, blob_types.get(code), length) == (_BLOB_MARK, spec.dtype.type, spec.nbytes)
        if as_declared and start + length <= size:
            return np.fromfile(file, spec.dtype, math.prod(spec.shape), offset=start).reshape(spec.shape)
    raise ProgramError(f"`{file.name}` does not hold {spec} at {offset}")
