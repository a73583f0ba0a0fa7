"""Collects tensors and operators, and packs them as a `.tflite` file."""

import copy
import hashlib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from edgekit.graph.quant_params import QuantParams
from edgekit.tensors import Array, Spec

_ALIGNMENT = 16
_CPU_CALL = {"name": "odml.cpu_call", "compositeAttributes": list(flexbuffers.Dumps({})), "version": 1}
_OVERHEAD_PER_TENSOR = 512
# The version of each operator that first took int8, and int16. Runtimes accept one that is too low.
_AT_8_AND_16_BITS = {
    "ADD": (2, 4),
    "BATCH_MATMUL": (2, 3),
    "CONCATENATION": (2, 3),
    "CONV_2D": (3, 4),
    "DEPTHWISE_CONV_2D": (3, 5),
    "DEPTH_TO_SPACE": (2, 2),
    "FULLY_CONNECTED": (4, 7),
    "LEAKY_RELU": (1, 2),
    "LOGISTIC": (2, 3),
    "MAX_POOL_2D": (2, 3),
    "MEAN": (2, 3),
    "MUL": (2, 4),
    "PAD": (2, 3),
    "RELU": (2, 3),
    "RELU6": (2, 3),
    "RESIZE_NEAREST_NEIGHBOR": (2, 4),
    "SLICE": (2, 4),
    "SOFTMAX": (2, 3),
    "STRIDED_SLICE": (2, 2),
    "SUB": (2, 5),
    "TANH": (2, 3),
    "TRANSPOSE": (2, 5),
    "TRANSPOSE_CONV": (2, 3),
}


class _AlignedBuffer(schema.BufferT):  # type: ignore[misc]
    """The generated packer ignores the schema's alignment, which ARM kernels rely on."""

    def Pack(self, builder: Any) -> int:
        raw = np.ascontiguousarray(self.data).tobytes()
        builder.Prep(_ALIGNMENT, len(raw))
        vector = builder.CreateByteVector(raw)
        schema.BufferStart(builder)
        schema.BufferAddData(builder, vector)
        return schema.BufferEnd(builder)


class TensorScales(NamedTuple):
    """How a tensor's integers stand for floats: one scale for all, or one for each entry along an axis."""

    scales: Array
    zero_point: int = 0
    axis: int = 0
    bits: int | None = None  # where its type does not say

    @classmethod
    def of(cls, qparams: QuantParams) -> "TensorScales":
        return cls(np.array([qparams.scale], np.float32), qparams.zero_point)


class _Builder(flatbuffers.Builder):  # type: ignore[misc]
    """Each channel needs a scale and a zero point of eight bytes, so tensors share their lists of them."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self._vectors: dict[object, int] = {}

    def shared_vector(self, array: Array) -> int:
        if (key := (array.dtype, array.tobytes())) not in self._vectors:
            self._vectors[key] = self.CreateNumpyVector(array)
        return self._vectors[key]


class _Quantization(NamedTuple):
    scales: TensorScales

    def Pack(self, builder: _Builder) -> int:
        values, zero_point, axis, _ = self.scales
        zeros = builder.shared_vector(np.full(len(values), zero_point, np.int64))
        scales = builder.shared_vector(np.asarray(values, np.float32))
        schema.QuantizationParametersStart(builder)
        schema.QuantizationParametersAddScale(builder, scales)
        schema.QuantizationParametersAddZeroPoint(builder, zeros)
        schema.QuantizationParametersAddQuantizedDimension(builder, axis)
        return schema.QuantizationParametersEnd(builder)


def _pack_nibbles(integers: Array) -> Array:
    nibbles = np.pad(integers.reshape(-1), (0, integers.size % 2)).view(np.uint8) & 15
    return nibbles[::2] | nibbles[1::2] << 4


def tensor_type(dtype: np.dtype[Any]) -> int:
    return getattr(schema.TensorType, dtype.name.upper())


def options(kind: str, **fields: Any) -> Any:
    return getattr(schema, f"{kind}OptionsT")(**fields)


class Flatbuffer:
    def __init__(self) -> None:
        self.tensors: list[Any] = []
        self.buffers: list[Any] = [schema.BufferT()]  # the first is always empty
        self.operators: list[Any] = []
        self.inputs: dict[str, int] = {}  # the signature: tensors by name
        self.outputs: dict[str, int] = {}
        self.codes: dict[tuple[str, int], int] = {}
        self.cpu_call: Flatbuffer | None = None  # the body of its last operator

    def tensor(self, name: str, spec: Spec, data: Array | None = None, scales: TensorScales | None = None) -> int:
        tensor = schema.TensorT(name=name, type=tensor_type(spec.dtype), shape=list(spec.shape), hasRank=True)
        if scales:
            tensor.quantization = _Quantization(scales)
            if scales.bits == 4:
                tensor.type, data = schema.TensorType.INT4, None if data is None else _pack_nibbles(data)
        if data is not None:
            tensor.buffer = len(self.buffers)
            self.buffers.append(_AlignedBuffer(data=data))
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def set_scales(self, index: int, scales: TensorScales) -> None:
        self.tensors[index].quantization = _Quantization(scales)

    def operator(self, code: str, version: int, inputs: Sequence[int], outputs: Sequence[int], table: Any) -> None:
        operator = schema.OperatorT(inputs=list(inputs), outputs=list(outputs))
        operator.opcodeIndex = self.codes.setdefault((code, version), len(self.codes))
        if table is not None:
            operator.builtinOptions = table
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(table).__name__.removesuffix("T"))
        self.operators.append(operator)

    def keep_on_cpu(self, starts: Collection[int]) -> None:
        """Moves these operators, and all that follow from them, into a call that no NPU's plugin is offered."""
        moved, kept, made = list[Any](), list[Any](), set[int]()
        for index, operator in enumerate(self.operators):
            is_moved = index in starts or not made.isdisjoint(operator.inputs)
            (moved if is_moved else kept).append(operator)
            made.update(operator.outputs if is_moved else ())
        used = dict.fromkeys(index for operator in moved for index in (*operator.inputs, *operator.outputs))
        given = [index for index in used if index not in made and not self.tensors[index].buffer]
        results = [index for index in self.outputs.values() if index in made]
        self.cpu_call = call = Flatbuffer()
        places = {index: place for place, index in enumerate(used)}
        call.tensors, call.buffers = [copy.copy(self.tensors[index]) for index in used], self.buffers
        call.operators, call.codes = moved, self.codes
        for operator in moved:
            operator.inputs, operator.outputs = (
                [places[x] for x in side] for side in (operator.inputs, operator.outputs)
            )
        call.inputs, call.outputs = ({str(index): places[index] for index in side} for side in (given, results))
        for index in given:  # LiteRT 2.3 crashes after inlining a call, and inlines none whose types differ
            call.tensors[places[index]].shapeSignature = [-1] * len(self.tensors[index].shape)
        self.operators = kept
        self.operator("STABLEHLO_COMPOSITE", 1, given, results, None)


def pack(subgraphs: Mapping[str, Flatbuffer]) -> memoryview:
    """Each becomes a signature of that name. Equal buffers are stored once."""
    model = schema.ModelT(version=3, description="edgekit", subgraphs=[], signatureDefs=[], buffers=[schema.BufferT()])
    codes: dict[tuple[str, int], int] = {}
    places: dict[object, int] = {}
    calls = [own for own in subgraphs.values() if own.cpu_call]
    for index, own in enumerate(calls, len(subgraphs)):
        own.operators[-1].builtinOptions2Type = schema.BuiltinOptions2.StableHLOCompositeOptions
        own.operators[-1].builtinOptions2 = options("StableHLOComposite", **_CPU_CALL, decompositionSubgraphIndex=index)
    bodies = {f"{key}/cpu": own.cpu_call for key, own in subgraphs.items() if own.cpu_call}
    for index, (key, own) in enumerate({**subgraphs, **bodies}.items()):
        sizes = Counter(buffer.data.nbytes for buffer in own.buffers[1:])
        for tensor in filter(lambda tensor: tensor.buffer, own.tensors):
            buffer = own.buffers[tensor.buffer]
            is_rare = len(subgraphs) == 1 and sizes[buffer.data.nbytes] == 1
            content = tensor.buffer if is_rare else hashlib.sha256(np.ascontiguousarray(buffer.data).data).digest()
            if (place := places.setdefault(content, len(model.buffers))) == len(model.buffers):
                model.buffers.append(buffer)
            tensor.buffer = place
        renumbered = [codes.setdefault(code, len(codes)) for code in own.codes]
        for operator in own.operators:
            operator.opcodeIndex = renumbered[operator.opcodeIndex]
        inputs, outputs, name = list(own.inputs.values()), list(own.outputs.values()), key if index else "main"
        model.subgraphs.append(schema.SubGraphT(own.tensors, inputs, outputs, own.operators, name))
        signature = schema.SignatureDefT(_tensor_maps(own.inputs), _tensor_maps(own.outputs), key, index)
        model.signatureDefs += [signature] * (key in subgraphs)
    model.operatorCodes = [_operator_code(*code) for code in codes]

    # Sized at the start, since growing would copy the weights.
    tensors = sum(len(own.tensors) for own in model.subgraphs)
    builder = _Builder(sum(buffer.data.nbytes for buffer in model.buffers[1:]) + _OVERHEAD_PER_TENSOR * tensors)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return memoryview(builder.Bytes)[builder.Head() :]


def _tensor_maps(indices: Mapping[str, int]) -> list[Any]:
    return [schema.TensorMapT(name=name, tensorIndex=index) for name, index in indices.items()]


def _operator_code(name: str, version: int) -> Any:
    code = getattr(schema.BuiltinOperator, name)
    return schema.OperatorCodeT(builtinCode=code, deprecatedBuiltinCode=min(code, 127), version=version)


def integer_version(code: str, qparams: QuantParams) -> int:
    return _AT_8_AND_16_BITS.get(code, (1, 1))[qparams.dtype.itemsize - 1]
