"""Walks a lowered graph and has each node's function emit its TFLite operators."""

from collections.abc import Callable
from typing import Any

import numpy as np

from edgekit.converters.half import worth_halving
from edgekit.converters.tflite.flatbuffer import Flatbuffer, options
from edgekit.graph.ir import FLOAT, INT32, Graph, Node, Value
from edgekit.graph.naming import Names
from edgekit.graph.rules.rank import SAFE_RANK
from edgekit.graph.support import Limit, rank_at_most
from edgekit.tensors import Array, Spec

Operand = Value | Array | int  # a value of the graph, a constant, or a tensor that is already written
Lowering = Callable[["Emitter", Node], None]

SUPPORT: dict[str, tuple[Limit, ...]] = {}
_LOWERINGS: dict[str, Lowering] = {}
FUSED_CLIPS = {(0, np.inf): ("RELU", 1), (-1, 1): ("RELU_N1_TO_1", 2), (0, 6): ("RELU6", 3)}  # operator, fused code


def lowers(op: str, *limits: Limit, rank: int = SAFE_RANK) -> Callable[[Lowering], Lowering]:
    """Register a lowering with the limits of what it takes. Old runtimes and the GPU delegate stop at rank 4."""

    def register(lowering: Lowering) -> Lowering:
        SUPPORT[op], _LOWERINGS[op] = (rank_at_most(rank), *limits), lowering
        return lowering

    return register


def int32(items: Any) -> Array:
    return np.array(items, INT32)


class Emitter:
    def __init__(self, graph: Graph, half: bool) -> None:
        self.graph = graph
        self._half = half
        self._file = Flatbuffer()
        self._names = Names(graph)
        self._stem = ""
        self._written: dict[object, int] = {}
        self._absorbed: set[Node] = set()
        self._output_names = {value: name for name, value in reversed(graph.outputs.items()) if value.node}

    def write(self) -> memoryview:
        inputs = {name: self._file.tensor(name, value.spec) for name, value in self.graph.inputs.items()}
        self._written |= {value: inputs[name] for name, value in self.graph.inputs.items()}
        for node in self.graph.nodes:
            if node not in self._absorbed:
                self._stem = node.origin.name
                _LOWERINGS[node.op](self, node)
        outputs = {name: self._output(name, value) for name, value in self.graph.outputs.items()}
        return self._file.pack(inputs, outputs)

    def _output(self, name: str, value: Value) -> int:
        if self._output_names.get(value) == name:
            return self._written[value]
        self._stem = name
        copy = self._file.tensor(self._names.outputs[name], value.spec)  # of an input, a constant or another output
        self.reshape(value, value.shape, copy)
        return copy

    def emit(
        self, code: str, inputs: list[Operand], *outputs: Value | int, table: Any = None, version: int = 1
    ) -> None:
        self._file.operator(code, version, [*map(self._index, inputs)], [*map(self._index, outputs)], table)

    def reshape(self, x: Operand, shape: tuple[int, ...], output: Value | int) -> None:
        self.emit("RESHAPE", [x, int32(shape)], output, table=options("Reshape", newShape=list(shape)))

    def temporary(self, spec: Spec) -> int:
        return self._file.tensor(self._names.fresh(self._stem), spec)

    def weight_and_bias(self, node: Node, perm: tuple[int, ...]) -> tuple[int, int]:
        """A layer's parameters, the weight in the order that its operator wants.

        Both are fp16 or neither is: LiteRT 1.2's XNNPACK reads the bias as the weight's type, and gives garbage.
        """
        _, weight, bias = node.inputs
        half = self._half and weight.data is not None and worth_halving(weight.data)
        half = half and bias.data is not None and bool(np.abs(bias.data).max() <= np.finfo(np.float16).max)
        return self._parameter(weight, perm, half), self._parameter(bias, (0,), half)

    def _parameter(self, x: Value, perm: tuple[int, ...], half: bool) -> int:
        key = (x, perm, half)  # written once however many layers share it
        if key not in self._written:
            if x.data is not None:
                self._written[key] = self._constant(x.data.transpose(perm), half)
            elif x.rank == 1:
                self._written[key] = self._index(x)
            else:
                self._written[key] = self.temporary(Spec(x.dtype, tuple(x.shape[axis] for axis in perm)))
                self.emit("TRANSPOSE", [x, int32(perm)], self._written[key])
        return self._written[key]

    def absorb_reader(self, value: Value, accept: Callable[[Node], object]) -> Node | None:
        """The value's only reader, if the current operator can do its work too. It is then not emitted."""
        readers = self.graph.readers[value]
        if self.graph.uses(value) == 1 and readers and accept(readers[0]):
            self._absorbed.add(readers[0])
            return readers[0]
        return None

    def fuse_activation(self, node: Node) -> tuple[Value, int]:
        """The value to write, and the code of the activation fused on the way."""
        clip = self.absorb_reader(node.output, lambda n: n.op == "Clip" and (n["low"], n["high"]) in FUSED_CLIPS)
        return (clip.output, FUSED_CLIPS[clip["low"], clip["high"]][1]) if clip else (node.output, 0)

    def _index(self, operand: Operand) -> int:
        if isinstance(operand, int):
            return operand
        if not isinstance(operand, Value):  # a setting: small, and often repeated
            key = (operand.dtype, operand.shape, operand.tobytes())
            if key not in self._written:
                self._written[key] = self._constant(operand, half=False)
            return self._written[key]
        if operand not in self._written:
            if operand.data is not None:
                self._written[operand] = self._constant(operand.data, self._half and worth_halving(operand.data))
            elif name := self._output_names.get(operand):
                self._written[operand] = self._file.tensor(self._names.outputs[name], operand.spec)
            else:
                self._written[operand] = self.temporary(operand.spec)
        return self._written[operand]

    def _constant(self, data: Array, half: bool) -> int:
        name = self._names.fresh(f"{self._stem}/constant")
        if not half:
            return self._file.tensor(name, Spec(data.dtype, data.shape), data)
        widened = self._file.tensor(self._names.fresh(name), Spec(FLOAT, data.shape))
        stored = data.astype(np.float16)
        self.emit("DEQUANTIZE", [self._file.tensor(name, Spec(stored.dtype, stored.shape), stored)], widened, version=3)
        return widened
