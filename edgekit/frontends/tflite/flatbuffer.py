"""Unpacks a `.tflite` file into the schema's objects, refuses what is broken or too large, and decodes its tensors."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgekit.errors import InputError
from edgekit.source.flags import Dim
from edgekit.source.limits import check_node_count, check_total_size
from edgekit.tensors import Array, Spec

FLOAT = np.dtype(np.float32)
_OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_TYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
_PACKED_BITS = {"int4": 4, "uint4": 4, "int2": 2}
_NUMBERS = ("bool", "float16", "float32", "float64", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)))


class UntranslatableError(Exception):
    """The operator has no form in ONNX. The text says why."""


class Scales(NamedTuple):
    """value = scale * (integer - zero), with one of each for the whole tensor or for each entry along the axis."""

    scale: Array
    zero: Array
    axis: int

    def dequantize(self, integers: Array) -> Array:
        shape = (-1, *[1] * (integers.ndim - 1 - self.axis)) if self.scale.size > 1 else ()
        return np.asarray((integers - self.zero.reshape(shape)).astype(FLOAT) * self.scale.reshape(shape))

    def quantize(self, values: Array, dtype: np.dtype[Any]) -> Array:
        limits = np.iinfo(dtype)
        return np.asarray(np.clip(np.rint(values / self.scale[0]) + self.zero[0], limits.min, limits.max), dtype)


def unpack(path: Path) -> tuple[Any, bytes]:
    """The model, with every list present and every buffer inside it; and the file's content."""
    check_total_size(path, path.stat().st_size)
    content = path.read_bytes()
    _verify(content)
    root = schema.Model.GetRootAs(content)
    check_node_count(path, sum(root.Subgraphs(index).OperatorsLength() for index in range(root.SubgraphsLength())))
    model = schema.ModelT.InitFromObj(root)
    if model.externalBuffers:
        raise InputError(f"`{path}` keeps weights in other files", "export it with its weights inside")
    for buffer in model.buffers:
        if buffer.offset > 1:  # it lies behind the flatbuffer
            buffer.data, buffer.offset, buffer.size = np.frombuffer(content, np.uint8, buffer.size, buffer.offset), 0, 0
    for graph in model.subgraphs:
        graph.tensors, graph.operators = graph.tensors or [], graph.operators or []
        for holder in (graph, *graph.operators):
            holder.inputs, holder.outputs = _numbers(holder.inputs), _numbers(holder.outputs)
            if not all(-1 <= index < len(graph.tensors) for index in (*holder.inputs, *holder.outputs)):
                raise ValueError("it names a tensor that it does not have")
    return model, content


def _verify(content: bytes) -> None:
    """With LiteRT's verifier, so that the schema's reader follows no stray offset. Other faults are not for here."""
    from ai_edge_litert.interpreter import Interpreter

    try:
        Interpreter(model_content=content)
    except (ValueError, RuntimeError) as error:
        if "valid flatbuffer" in str(error).lower():
            raise ValueError("it is not a valid flatbuffer") from error


def pack(model: Any) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def _numbers(vector: Any) -> list[int]:
    return [] if vector is None else [int(item) for item in vector]


def text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def operator_name(model: Any, operator: Any) -> str:
    code = model.operatorCodes[operator.opcodeIndex]
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    return text(code.customCode) if is_custom(model, operator) else _OPERATORS.get(number, f"operator {number}")


def is_custom(model: Any, operator: Any) -> bool:
    code = model.operatorCodes[operator.opcodeIndex]
    return max(code.builtinCode, code.deprecatedBuiltinCode) == schema.BuiltinOperator.CUSTOM


def new_operator(model: Any, name: str, inputs: list[int], outputs: list[int]) -> Any:
    number = getattr(schema.BuiltinOperator, name)
    model.operatorCodes.append(schema.OperatorCodeT(builtinCode=number, deprecatedBuiltinCode=min(number, 127)))
    return schema.OperatorT(len(model.operatorCodes) - 1, inputs, outputs)


def add_tensor(graph: Any, tensor: Any) -> int:
    graph.tensors.append(tensor)
    return len(graph.tensors) - 1


def add_constant(model: Any, graph: Any, array: Array) -> int:
    model.buffers.append(schema.BufferT(data=np.frombuffer(array.tobytes(), np.uint8)))
    code = getattr(schema.TensorType, array.dtype.name.upper())
    return add_tensor(graph, schema.TensorT(list(array.shape), code, len(model.buffers) - 1))


def type_name(code: int) -> str:
    return _TYPES.get(code, f"type {code}")


def holds_numbers(tensor: Any) -> bool:
    return type_name(tensor.type) in (*_NUMBERS, *_PACKED_BITS)


def dtype_of(tensor: Any) -> np.dtype[Any]:
    """Integers of a few bits count as int8."""
    if not holds_numbers(tensor):
        raise UntranslatableError(f"it works on a tensor of type {type_name(tensor.type)}")
    return np.dtype("int8" if type_name(tensor.type) in _PACKED_BITS else type_name(tensor.type))


def shape_of(tensor: Any) -> tuple[int, ...]:
    """An open axis is mostly 1 here."""
    return tuple(_numbers(tensor.shape))


def dims_of(tensor: Any) -> tuple[Dim, ...]:
    return tuple(size if size >= 0 else None for size in _numbers(tensor.shapeSignature) or shape_of(tensor))


def is_constant(model: Any, tensor: Any) -> bool:
    data = model.buffers[tensor.buffer].data if tensor.buffer else None
    return data is not None and len(data) > 0 and not tensor.isVariable


def scales_of(tensor: Any) -> Scales | None:
    """Old converters leave scales of zero on plain integers, and one axis on a bias and its weights alike."""
    own = tensor.quantization
    if "int" not in type_name(tensor.type) or not own or own.scale is None or not np.any(own.scale):
        return None
    scale = np.asarray(own.scale, FLOAT)
    zero = np.broadcast_to(_numbers(own.zeroPoint) or 0, scale.shape)
    return Scales(scale, zero, own.quantizedDimension if len(shape_of(tensor)) > 1 else 0)


def is_quantized(tensor: Any) -> bool:
    return bool(scales_of(tensor) or (tensor.quantization and tensor.quantization.details))


def stored_array(model: Any, tensor: Any) -> Array:
    """A constant's own numbers, with none left out and none packed."""
    raw, spec = model.buffers[tensor.buffer].data, Spec(dtype_of(tensor), shape_of(tensor))
    spec.check_size(f"the weight `{text(tensor.name)}`")
    name = type_name(tensor.type)
    if bits := _PACKED_BITS.get(name):
        fields = raw[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        signed = fields.view(np.int8) if name.startswith("int") else fields
        values = (signed >> (8 - bits)).astype(np.int8).ravel()
    else:
        values = np.frombuffer(raw, spec.dtype)
    if tensor.sparsity:
        return _densify(values, spec, tensor.sparsity)
    return values[: math.prod(spec.shape)].reshape(spec.shape)


def _densify(values: Array, spec: Spec, sparsity: Any) -> Array:
    """Each level of the traversal lists, for every entry of the level above, which of its own entries are stored."""
    order, levels = _numbers(sparsity.traversalOrder), sparsity.dimMetadata
    paths = np.zeros((1, 0), np.int64)
    for level in levels:
        if level.format == schema.DimensionType.DENSE:
            Spec(paths.dtype, (len(paths), level.denseSize)).check_size("a sparse weight")
            counts, entries = np.full(len(paths), level.denseSize), np.tile(np.arange(level.denseSize), len(paths))
        else:
            counts, entries = np.diff(np.asarray(level.arraySegments.values, np.int64)), level.arrayIndices.values
        paths = np.column_stack([paths.repeat(counts, 0), np.asarray(_numbers(entries), np.int64)])
    places = [paths[:, order.index(axis)] for axis in range(len(spec.shape))]
    for block, axis in enumerate(_numbers(sparsity.blockMap), len(spec.shape)):
        level = order.index(block)
        places[axis] = places[axis] * levels[level].denseSize + paths[:, level]
    dense = np.zeros(spec.shape, spec.dtype)
    dense[tuple(places)] = values[: len(paths)]
    return dense


def real_array(model: Any, graph: Any, tensor: Any) -> Array:
    """What a constant stands for."""
    array, details = stored_array(model, tensor), tensor.quantization and tensor.quantization.details
    if isinstance(details, schema.BlockwiseQuantizationT) and not _numbers(details.blockShape):
        blocks = array.reshape(-1, details.blockSize).astype(FLOAT)
        if details.zeroPoints >= 0:
            blocks -= stored_array(model, graph.tensors[details.zeroPoints]).reshape(-1, 1)
        return (blocks * stored_array(model, graph.tensors[details.scales]).reshape(-1, 1)).reshape(array.shape)
    if details:
        raise UntranslatableError("edgekit does not know how its weights are quantized")
    if scales := scales_of(tensor):
        return scales.dequantize(array)
    return array.astype(FLOAT) if array.dtype == np.float16 else array
