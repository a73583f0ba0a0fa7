"""Collects the ONNX nodes that a TFLite operator becomes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgekit.frontends.tflite import flatbuffer
from edgekit.frontends.tflite.entry import Entry
from edgekit.frontends.tflite.flatbuffer import FLOAT, Scales, UntranslatableError
from edgekit.frontends.tflite.variables import Key
from edgekit.graph.ir import Origin
from edgekit.source.flags import Dim
from edgekit.tensors import Array

# A tensor of the file, the name of a result, or a constant: a float is a float32, and integers are int64.
Input: TypeAlias = "Operand | str | Array | float | Sequence[int] | None"


@dataclass(eq=False)
class Operand:
    """A tensor of the file. In ONNX a quantized one holds the floats that it stands for."""

    model: Any
    graph: Any
    tensor: Any
    name: str = ""  # of its present value; a constant gets one when a node first reads it
    integers: str = ""  # the name of those, as floats, where its operator has rounded to them
    variable: Key | None = None  # of which it is the handle

    @property
    def dims(self) -> tuple[Dim, ...]:
        return flatbuffer.dims_of(self.tensor)

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def is_complex(self) -> bool:
        """It then has one more axis in ONNX, for its two parts."""
        return flatbuffer.type_name(self.tensor.type) == "complex64"

    @property
    def scales(self) -> Scales | None:
        return flatbuffer.scales_of(self.tensor)

    @property
    def stored_dtype(self) -> np.dtype[Any]:
        return flatbuffer.dtype_of(self.tensor)

    @property
    def dtype(self) -> np.dtype[Any]:
        return FLOAT if self.is_complex or flatbuffer.is_quantized(self.tensor) else self.stored_dtype

    @cached_property
    def data(self) -> Array | None:
        if 0 in self.dims and not self.name:
            return np.zeros(flatbuffer.shape_of(self.tensor), self.dtype)
        is_constant = flatbuffer.is_constant(self.model, self.tensor)
        return flatbuffer.real_array(self.model, self.graph, self.tensor) if is_constant else None

    def ints(self, what: str) -> list[int]:
        if self.data is None:
            raise UntranslatableError(f"its {what} must be constant")
        return [int(item) for item in self.data.ravel()]

    def size(self, axis: int) -> int:
        if not isinstance(dim := self.dims[axis], int):
            raise UntranslatableError(f"axis {axis} of one of its tensors is open")
        return dim

    def typed(self, values: Any) -> Array:
        return np.asarray(values, self.dtype)


@dataclass
class Writer:
    entry: Entry
    walk: Callable[["Writer", int, Sequence[str]], list[str]]  # translates a subgraph, from its inputs to its outputs
    origin: Origin = field(default=Origin("", ""))
    results: Sequence[Operand] = ()  # of the operator at hand
    nodes: list[onnx.NodeProto] = field(default_factory=list)  # of the graph or body at hand
    shared: list[onnx.NodeProto] = field(default_factory=list)  # they read only constants, so any body may read them
    constants: list[onnx.TensorProto] = field(default_factory=list)
    variables: dict[Key, str] = field(default_factory=dict)
    depth: int = 0  # of calls to subgraphs
    visited: int = 0  # operators

    def call(self, subgraph: int, inputs: Sequence[Input]) -> list[str]:
        origin, results = self.origin, self.results
        self.depth += 1
        try:
            return self.walk(self, subgraph, [*map(self.name_of, inputs)])
        finally:
            self.origin, self.results, self.depth = origin, results, self.depth - 1

    def node(self, op: str, inputs: Sequence[Input], count: int, **attributes: Any) -> list[str]:
        outputs = [self.entry.fresh(f"{self.origin.name}/{op}") for _ in range(count)]
        names = [*map(self.name_of, inputs)]
        self.nodes.append(helper.make_node(op, names, outputs, self.origin.name, self.origin.op, **attributes))
        return outputs

    def op(self, op: str, *inputs: Input, **attributes: Any) -> str:
        return self.node(op, inputs, 1, **attributes)[0]

    def body(self, count: int, build: Callable[..., Sequence[str]]) -> onnx.GraphProto:
        """Of a branch or a loop, with so many inputs."""
        outer, self.nodes = self.nodes, []
        inputs = [self.entry.fresh(f"{self.origin.name}/input") for _ in range(count)]
        try:
            fed, given = ([onnx.ValueInfoProto(name=name) for name in side] for side in (inputs, build(*inputs)))
            return helper.make_graph(self.nodes, "body", fed, given)
        finally:
            self.nodes = outer

    def name_of(self, x: Input) -> str:
        if x is None or isinstance(x, str):
            return x or ""
        if isinstance(x, Operand):
            x.name = x.name or self._add_weight(x)
            return x.name
        array = np.asarray(x, getattr(x, "dtype", FLOAT if isinstance(x, float) else np.int64))
        self.constants.append(numpy_helper.from_array(array, self.entry.fresh("constant")))
        return self.constants[-1].name

    def _add_weight(self, x: Operand) -> str:
        """Quantized weights go through DequantizeLinear, where the importer finds their scales."""
        if (scales := x.scales) and x.stored_dtype.itemsize == 1 and flatbuffer.is_constant(x.model, x.tensor):
            integers, shape = flatbuffer.stored_array(x.model, x.tensor), (-1,) * (scales.scale.size > 1)
            given = integers, scales.scale.reshape(shape), scales.zero.astype(integers.dtype).reshape(shape)
            name = self.op("DequantizeLinear", *given, axis=scales.axis)
            self.shared.append(self.nodes.pop())
            return name
        if x.tensor.isVariable:
            raise UntranslatableError("it keeps a state inside a subgraph")
        if x.data is None:
            raise ValueError(f"{self.origin} reads a tensor that nothing produces")
        return self.name_of(x.data)

    def cast(self, x: Input, dtype: Any) -> str:
        return self.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def int64(self, x: Operand) -> str:
        return self.cast(x, np.int64)

    def transpose(self, x: Input, *perm: int) -> str:
        return self.op("Transpose", x, perm=perm)

    def reshape(self, x: Input, *sizes: str | int) -> str:
        """Each of `sizes` is one number, or a vector of them."""
        return self.op("Reshape", x, self.vector(*sizes))

    def vector(self, *parts: str | int) -> str:
        return self.op("Concat", *(part if isinstance(part, str) else [part] for part in parts), axis=0)

    def size(self, x: Input, axis: int) -> str:
        return self.op("Gather", self.op("Shape", x), [axis])

    def quantize(self, x: Input, like: Operand) -> str:
        """To the integers of a quantized tensor, still as floats. The importer knows this arithmetic."""
        scale, zero = _per_tensor(like)
        limits = np.iinfo(like.stored_dtype)
        shifted = self.op("Add", self.op("Round", self.op("Div", x, scale)), zero)
        return self.op("Clip", shifted, float(limits.min), float(limits.max))

    def dequantize(self, integers: Input, like: Operand) -> str:
        scale, zero = _per_tensor(like)
        return self.op("Mul", self.op("Sub", integers, zero), scale)

    def rounded(self, x: str, like: Operand) -> str:
        """What a tensor holds once `x` is stored in it."""
        return self.dequantize(self.quantize(x, like), like) if like.scales else x


def _per_tensor(x: Operand) -> tuple[float, float]:
    if not x.scales or x.scales.scale.size > 1:
        raise UntranslatableError("it computes a tensor that has several scales")
    return float(x.scales.scale[0]), float(x.scales.zero[0])
