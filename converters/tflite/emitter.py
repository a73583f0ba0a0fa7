"""Walks a lowered graph and has each node's function emit its TFLite operators, for the file or for a listing."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgekit.converters.listing import (
    MOST_KEPT,
    QUANTIZED,
    Listing,
    Operator,
    Tensor,
    fold_constants,
    is_reshape,
    readers_of,
)
from edgekit.converters.lowering import Lowerings
from edgekit.converters.tflite.flatbuffer import Flatbuffer, TensorScales, integer_version, options
from edgekit.converters.tflite.integer_edges import find_integer_edges
from edgekit.converters.tflite.tensors import TensorTable
from edgekit.graph.axes import Perm, permute
from edgekit.graph.ir import INT32, INT64, Graph, Node, Value
from edgekit.graph.quant_params import QuantParams, channel_axis, constant_qparams, quantize_bias, quantize_weights
from edgekit.graph.rules.rank import SAFE_RANK
from edgekit.quantization.fp16.weights import bias_fits_fp16, worth_storing_in_fp16
from edgekit.quantization.integer_tensors import find_integer_tensors, quantizer_of, sole_reader
from edgekit.quantization.scheme import Scheme
from edgekit.tensors import Array, Spec

Operand = Value | Array | int  # a value of the graph, a constant, or a tensor that is already written
# Where weights are fp16: a table stays in fp32, or is widened on loading, or only the rows that are read are widened.
Tables = Literal["fp32", "fp16", "fp16 rows"]
Lowering = Callable[["Emitter", Node], None]

_LOWERINGS = Lowerings[Lowering](SAFE_RANK)  # old runtimes and the GPU delegate stop there
SUPPORT, lowers = _LOWERINGS.support, _LOWERINGS.register
MAX_RANK = 8  # for the operators that ignore shapes
FUSED_CLIPS = {(0, np.inf): ("RELU", 1), (-1, 1): ("RELU_N1_TO_1", 2), (0, 6): ("RELU6", 3)}  # operator, fused code
_TYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}


def int32(items: Any) -> Array:
    return np.array(items, INT32)


class Emitter:
    def __init__(
        self, graph: Graph, half: bool, scheme: Scheme | None, edge_qparams: dict[Value, QuantParams], tables: Tables
    ) -> None:
        self.graph, self.scheme, self.tables = graph, scheme or Scheme(), tables
        self._half = half
        self.tensors = TensorTable(graph, half, edge_qparams)
        self.qparams: QuantParams | None = None  # of the current node's result, if it runs in integers
        self.made_by: dict[int, Node] = {}  # by the operator's place in the file
        self._quantized = find_integer_tensors(graph, self.scheme)
        self.integer_edges = find_integer_edges(graph, self._quantized.qparams)
        self._absorbed = {node for edge in self.integer_edges.values() for node in edge.steps}
        self._clipped: dict[Node, Node] = {}  # a Clip between an integer node and its Quantize, with that Quantize
        self._quantize_results: dict[Value, Value] = {}
        self._edge_qparams = edge_qparams
        self.tensors.qparams = self._quantized.qparams | edge_qparams

    def fill(self) -> Flatbuffer:
        file = self.tensors.file
        file.inputs = {name: self.tensors.edge(value) for name, value in self.graph.inputs.items()}
        for node in self.graph.nodes:
            if node not in self._absorbed:
                self.tensors.stem, first = node.origin.name, len(file.operators)
                self.tensors.half = self._half and not node.attrs.get("fp32")
                self._begin(node)
                _LOWERINGS[node.op](self, node)
                self.made_by |= dict.fromkeys(range(first, len(file.operators)), node)
        file.outputs = {name: self._output(name, value) for name, value in self.graph.outputs.items()}
        return file

    def _begin(self, node: Node) -> None:
        """An integer node does the work of the Quantize after it, and writes that one's result."""
        quantize = quantizer_of(self.graph, node) if node in self._quantized.integer else self._clipped.get(node)
        self.qparams = self._quantized.qparams.get((quantize or node).output)
        self._quantize_results = {quantize.inputs[0]: quantize.output} if quantize else {}
        self._absorbed.update([quantize] if quantize else [])
        if quantize and self.qparams and (clip := quantize.inputs[0].node) and clip is not node:
            # If the operator cannot fuse the Clip, that then runs in integers, with the same qparams.
            self._clipped[clip], self.tensors.qparams[node.output] = quantize, self.qparams

    def _output(self, name: str, value: Value) -> int:
        self.tensors.stem, self.qparams = name, self._edge_qparams.get(value)
        if self.tensors.is_named(value, name):
            return self.tensors.edge(value)
        # A copy, of an input, a constant or another output.
        copy = self.tensors.temporary(value.spec, self.qparams, self.tensors.names.outputs[name])
        self.reshape(value, value.shape, copy)
        return copy

    def emit(
        self, code: str, inputs: list[Operand], *outputs: Value | int, table: Any = None, version: int = 1
    ) -> None:
        if self.qparams:
            version = max(version, integer_version(code, self.qparams))
        self.tensors.file.operator(code, version, [*map(self._index, inputs)], [*map(self._index, outputs)], table)

    def reshape(self, x: Operand, shape: tuple[int, ...], output: Value | int) -> None:
        self.emit("RESHAPE", [x, int32(shape)], output, table=options("Reshape", newShape=list(shape)))

    def absorb_reader(self, value: Value, accept: Callable[[Node], object]) -> Node | None:
        """The value's only reader, if the current operator can do its work too. It is then not emitted."""
        if (reader := sole_reader(self.graph, value)) and accept(reader):
            self._absorbed.add(reader)
            return reader
        return None

    def fuse_activation(self, node: Node) -> tuple[Value, int]:
        """The value to write, and the code of the activation fused on the way."""
        if node.output in self._quantized.qparams:  # it only moves integers
            return node.output, 0
        clip = self.absorb_reader(node.output, lambda n: n.op == "Clip" and (n["low"], n["high"]) in FUSED_CLIPS)
        return (clip.output, FUSED_CLIPS[clip["low"], clip["high"]][1]) if clip else (node.output, 0)

    def _index(self, operand: Operand) -> int:
        if isinstance(operand, int):
            return operand
        if not isinstance(operand, Value):
            return self.tensors.setting(operand)
        if not self.qparams:
            return self.tensors.plain(operand)
        if operand.data is not None:
            return self.tensors.setting(operand.data, constant_qparams(operand.data, self.qparams))
        return self.tensors.quantized(self._quantize_results.get(operand, operand))


def is_depthwise(node: Node) -> bool:
    return bool(node.attrs.get("group") == node.inputs[0].shape[-1] > 1) and "grouped" not in node.attrs


def weight_and_bias(e: Emitter, node: Node, perm: Perm) -> tuple[int, int]:
    x, weight, bias = node.inputs
    if "weights" not in node.attrs:
        # Both are fp16 or neither is: LiteRT 1.2's XNNPACK reads the bias as the weight's type, and gives garbage.
        half = False
        if e.tensors.half and weight.data is not None and bias.data is not None:
            half = worth_storing_in_fp16(weight.data) and bias_fits_fp16(weight.data, bias.data)
        return _floats(e, weight, perm, half), _floats(e, bias, (0,), half)

    scales = TensorScales(node["weights"].scales, axis=perm.index(channel_axis(node)), bits=node["weights"].bits)
    integers = e.tensors.once((weight, perm), lambda: e.tensors.store(quantize_weights(node).transpose(perm), scales))
    if e.qparams:
        sums, sum_scales = quantize_bias(node, e.tensors.qparams[x])
        # At 16 bits a bias of 32 selects much faster kernels, but a depthwise convolution has none.
        needs_64_bits = e.qparams.dtype.itemsize == 2 and is_depthwise(node)
        return integers, e.tensors.store(sums.astype(INT64) if needs_64_bits else sums, TensorScales(sum_scales))
    if node.op not in e.scheme.compressed_ops:
        shape, version = permute(weight.shape, perm), 5 if scales.bits == 8 else 6
        floats = e.tensors.once((integers, "floats"), lambda: e.tensors.dequantize(integers, shape, version))
        return floats, _floats(e, bias)
    return integers, _floats(e, bias)  # the runtime quantizes each row of the input as it runs


def _floats(e: Emitter, x: Value, perm: Perm = (0,), half: bool = False) -> int:
    def write() -> int:
        if x.data is not None:
            return e.tensors.constant(x.data.transpose(perm), half)
        if x.rank == 1:
            return e.tensors.plain(x)
        turned = e.tensors.temporary(Spec(x.dtype, permute(x.shape, perm)))
        e.emit("TRANSPOSE", [x, int32(perm)], turned)
        return turned

    return e.tensors.once((x, perm, half), write)


def listing(emitter: Emitter) -> Listing:
    file = emitter.fill()

    def tensor(entry: Any) -> Tensor:
        data = file.buffers[entry.buffer].data
        kind = QUANTIZED * bool(entry.quantization) + _TYPES[entry.type]
        values = data if data is not None and data.size <= MOST_KEPT else None
        return Tensor(entry.name, kind, tuple(entry.shape), data is not None, values)

    tensors, codes = list(map(tensor, file.tensors)), list(file.codes)
    outputs_at = set(file.outputs.values())

    def operator(index: int, entry: Any) -> Operator:
        kind, version = codes[entry.opcodeIndex]
        attrs = {"version": version, "gives_output": not outputs_at.isdisjoint(entry.outputs)}
        attrs |= vars(entry.builtinOptions) if entry.builtinOptions else {}
        attrs |= _describe_range(file.tensors[entry.outputs[0]])
        inputs, outputs = (tuple(tensors[at] for at in side) for side in (entry.inputs, entry.outputs))
        return Operator(kind, inputs, outputs, attrs, emitter.made_by.get(index), (outputs[0].name,))

    operators = fold_constants((operator(*pair) for pair in enumerate(file.operators)), ["DEQUANTIZE"])
    readers = readers_of(operators)
    return [replace(each, attrs={**each.attrs, **_describe_readers(readers[each])}) for each in operators]


def _describe_range(tensor: Any) -> dict[str, float]:
    if not tensor.quantization or tensor.type == schema.TensorType.INT4:
        return {}
    scales = tensor.quantization.scales
    return {"highest_result": float(scales.scales[0]) * (np.iinfo(_TYPES[tensor.type]).max - scales.zero_point)}


def _describe_readers(readers: list[Operator]) -> dict[str, Any]:
    """What decides the runtime's fusions."""
    broadcast = any(reader.kind == "ADD" and len({x.shape for x in reader.inputs}) > 1 for reader in readers)
    shapes = [reader.outputs[0].shape for reader in readers if is_reshape(reader)]
    return {"read_by": [reader.kind for reader in readers], "added_to_another_shape": broadcast, "reshaped_to": shapes}
