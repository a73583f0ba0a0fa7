"""Walks a lowered graph and has each node's function add its ncnn layers.

Every blob holds floats, whatever the value's type: a boolean is 0 or 1. A value has no one shape here. Each layer asks
for the shape that it needs, and a Reshape is added only if the value is not yet held so.
Floats stand in for integers too, and `graph/analyses/overflow.py` proves for which values they can.
"""

from collections.abc import Callable, Sequence

import numpy as np

from edgekit.converters.lowering import Lowerings
from edgekit.converters.ncnn.network import Blob, Layer, Network, Params, Weight, size_params
from edgekit.converters.ncnn.vulkan import with_fp32_arithmetic
from edgekit.graph.axes import with_rank
from edgekit.graph.ir import FLOAT, Graph, Node, Value
from edgekit.graph.support import only_if
from edgekit.quantization.fp16.weights import to_fp16_if_safe
from edgekit.quantization.integer_tensors import find_integer_tensors, sole_reader
from edgekit.quantization.scheme import Scheme
from edgekit.tensors import Array, Shape

_OVERFLOWS = ("Add", "Sub", "Mul", "Neg", "Abs", "ReduceSum", "ReduceProd", "CumSum", "MatMul")
Lowering = Callable[["Emitter", Node], None]

MAX_RANK = 4
ONE_BATCH = only_if(lambda node: node.output.shape[0] == 1, "its batch is above 1")


def why_inexact_as_floats(node: Node) -> str | None:
    """its integers of 8 or 16 bits could wrap around"""
    result = node.output
    if node.op in _OVERFLOWS and result.dtype.kind in "iu" and result.dtype.itemsize < 4:
        return f"its {result.dtype} result would not wrap around, since ncnn computes in floats"
    return None


_LOWERINGS = Lowerings[Lowering](MAX_RANK, why_inexact_as_floats)
SUPPORT, lowers = _LOWERINGS.support, _LOWERINGS.register


def edge_names(graph: Graph) -> tuple[dict[str, str], dict[str, str]]:
    """ncnn's customary names, since its parser cannot read every name that ONNX allows."""
    inputs = {name: f"in{index}" for index, name in enumerate(graph.inputs)}
    return inputs, {name: f"out{index}" for index, name in enumerate(graph.outputs)}


def data_of(value: Value) -> Array:
    """The data of a value that the lowering's limits require to be constant."""
    assert value.data is not None
    return value.data.astype(FLOAT, copy=False)


class Emitter:
    def __init__(self, graph: Graph, half: bool, scheme: Scheme | None, on_cpu: bool) -> None:
        self.graph, self.fuses_attention = graph, on_cpu and not scheme
        self.on_vulkan_in_fp16 = half and not on_cpu
        self.quantized = find_integer_tensors(graph, scheme)
        self._half, self._scheme = half, scheme
        self._layers: list[Layer] = []
        self._blobs: dict[Value, dict[Shape, Blob]] = {}
        self._absorbed: set[Node] = set()
        self._stem, self._in_fp32 = "", False  # the current node's
        self._node: Node | None = None

    def network(self) -> Network:
        input_names, output_names = edge_names(self.graph)
        inputs, outputs = {}, {}
        for name, value in self.graph.inputs.items():
            self._stem = name
            inputs[input_names[name]] = self.layer("Input", [], value.shape, size_params(value.shape))
            self.bind(value, inputs[input_names[name]])
        for node in self.graph.nodes:
            if node not in self._absorbed:
                self._stem, self._in_fp32, self._node = node.origin.name, node.attrs.get("fp32", False), node
                _LOWERINGS[node.op](self, node)
        for name, value in self.graph.outputs.items():
            self._stem, self._in_fp32, self._node = name, bool(value.node and value.node.attrs.get("fp32")), None
            outputs[output_names[name]] = self.read(value, value.shape)
        return Network(with_fp32_arithmetic(self._layers) if self.on_vulkan_in_fp16 else self._layers, inputs, outputs)

    def layers(
        self, kind: str, inputs: Sequence[Blob], shapes: Sequence[Shape], params: Params, weights: Sequence[Weight]
    ) -> list[Blob]:
        """Add a layer with several results."""
        outputs = [Blob(shape) for shape in shapes]
        self._layers.append(Layer(kind, self._stem, inputs, outputs, params, weights, self._in_fp32, self._node))
        return outputs

    def layer(
        self, kind: str, inputs: Sequence[Blob], shape: Shape, params: Params, weights: Sequence[Weight] = ()
    ) -> Blob:
        return self.layers(kind, inputs, [shape], params, weights)[0]

    def apply(self, kind: str, x: Blob, params: Params, weights: Sequence[Weight] = ()) -> Blob:
        """Add a layer that keeps its input's shape."""
        return self.layer(kind, [x], x.shape, params, weights)

    def reshape(self, x: Blob, shape: Shape) -> Blob:
        return x if x.shape == shape else self.layer("Reshape", [x], shape, size_params(shape))

    def constant(self, data: Array) -> Blob:
        """Four-byte elements, stored bit for bit."""
        return self.layer("MemoryData", [], data.shape, size_params(data.shape), [Weight(data)])

    def weight(self, data: Array) -> Weight:
        """A tagged array, in fp16 where that was asked for and is safe."""
        half = to_fp16_if_safe(data) if self._half and not self._in_fp32 else None
        if half is None or (np.array_equal(data, np.rint(data)) and not np.array_equal(data, half)):
            return Weight(data, tagged=True)  # whole numbers may be indices or counts, which must stay exact
        return Weight(half, tagged=True)

    def has_quantized_weights(self, node: Node) -> bool:
        return "weights" in node.attrs and self._scheme is not None and self._scheme.stores(node)

    def bind(self, value: Value, blob: Blob) -> None:
        self._blobs[value] = {blob.shape: blob}

    def alias(self, value: Value, same: Value) -> None:
        self._blobs[value] = self._blobs[same]

    def as_written(self, value: Value) -> Blob:
        """A computed value in the shape in which its layer wrote it."""
        return next(iter(self._blobs[value].values()))

    def read(self, value: Value, shape: Shape) -> Blob:
        shape = shape or (1,)
        if value not in self._blobs:
            self.bind(value, self._memory_data(data_of(value).reshape(shape)))
        if shape not in self._blobs[value]:
            self._blobs[value][shape] = self.reshape(self.as_written(value), shape)
        return self._blobs[value][shape]

    def _memory_data(self, data: Array) -> Blob:
        if (weight := self.weight(data)).data.dtype == FLOAT:
            return self.constant(data)
        return self.layer("MemoryData", [], data.shape, {**size_params(data.shape), 21: 0}, [weight])

    def operands(self, node: Node, keep_from: int | None = None) -> tuple[list[Blob], Shape, int]:
        """The inputs at one rank, the result's shape, and how many leading axes of size one all have lost.

        They lose as many as spares a Reshape, or else all those before the axis `keep_from`.
        """
        rank = max(node.output.rank, 1)
        *shapes, result = (with_rank(value.shape, rank) for value in (*node.inputs, node.output))
        last = rank - 1 if keep_from is None else keep_from
        most = next((axis for axis in range(last) if any(shape[axis] != 1 for shape in (*shapes, result))), last)

        def elements_copied(dropped: int) -> int:
            pairs = zip(node.inputs, shapes, strict=True)
            return sum(x.size for x, shape in pairs if x.data is None and shape[dropped:] not in self._blobs[x])

        dropped = min(range(most, -1, -1), key=elements_copied)
        blobs = [self.read(x, shape[dropped:]) for x, shape in zip(node.inputs, shapes, strict=True)]
        return blobs, result[dropped:], dropped

    def absorb(self, *nodes: Node) -> Value:
        """The current layer does these later nodes' work too. Returns the last one's result."""
        self._absorbed.update(nodes)
        self._in_fp32 |= any(node.attrs.get("fp32") for node in nodes)
        return nodes[-1].output

    def fuse_activation(self, node: Node) -> tuple[Value, Params]:
        """The value to bind, and the settings of the activation fused on the way."""
        if not (reader := sole_reader(self.graph, node.output, "Clip", "LeakyRelu", "Sigmoid", "HardSwish")):
            return node.output, {}
        params: Params
        match reader.op:
            case "Clip" if (reader["low"], reader["high"]) == (0, np.inf):
                params = {9: 1}
            case "LeakyRelu":
                params = {9: 2, 10: [float(reader["alpha"])]}
            case "Clip":
                params = {9: 3, 10: [reader["low"], reader["high"]]}
            case "Sigmoid":
                params = {9: 4}
            case _:
                params = {9: 6, 10: [1 / 6, 0.5]}
        return self.absorb(reader), params
