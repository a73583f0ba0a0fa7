"""Walks a lowered graph and has each node's function emit its TFLite operators."""

from collections.abc import Callable
from typing import Any

import numpy as np

from edgekit.converters.tflite.flatbuffer import Flatbuffer, options
from edgekit.converters.tflite.tensors import Tensors
from edgekit.converters.tflite.versions import integer_version
from edgekit.graph.ir import INT32, Graph, Node, Value
from edgekit.graph.quant_params import QuantParams, constant_qparams
from edgekit.graph.rules.rank import SAFE_RANK
from edgekit.graph.support import Limit, rank_at_most
from edgekit.quantization.integer_tensors import find_integer_tensors, quantizer_of, sole_reader
from edgekit.quantization.scheme import Scheme
from edgekit.tensors import Array

Operand = Value | Array | int  # a value of the graph, a constant, or a tensor that is already written
Lowering = Callable[["Emitter", Node], None]

SUPPORT: dict[str, tuple[Limit, ...]] = {}
_LOWERINGS: dict[str, Lowering] = {}
MOST_AXES = 8  # for the operators that ignore shapes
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
    def __init__(
        self,
        graph: Graph,
        half: bool,
        scheme: Scheme | None,
        edge_qparams: dict[Value, QuantParams],
        halves_tables: bool,
    ) -> None:
        self.graph, self.scheme, self.halves_tables = graph, scheme or Scheme(), halves_tables
        self.tensors = Tensors(Flatbuffer(), graph, half, edge_qparams)
        self.grid: QuantParams | None = None  # that of the current node's result, if it works on levels
        self.made_by: dict[int, Node] = {}  # by the operator's place in the file
        self._levels = find_integer_tensors(graph, self.scheme)
        self._absorbed: set[Node] = set()
        self._clipped: dict[Node, Node] = {}  # a Clip between an integer node and its Quantize, with that Quantize
        self._snapped: dict[Value, Value] = {}
        self._edge_grids = edge_qparams
        self.tensors.grids = self._levels.grids | edge_qparams

    def fill(self) -> Flatbuffer:
        file = self.tensors.file
        file.inputs = {name: self.tensors.edge(value) for name, value in self.graph.inputs.items()}
        for node in self.graph.nodes:
            if node not in self._absorbed:
                self.tensors.stem, first = node.origin.name, len(file.operators)
                self._begin(node)
                _LOWERINGS[node.op](self, node)
                self.made_by |= dict.fromkeys(range(first, len(file.operators)), node)
        file.outputs = {name: self._output(name, value) for name, value in self.graph.outputs.items()}
        return file

    def _begin(self, node: Node) -> None:
        """An integer node does the work of the Quantize after it, and writes that one's result."""
        quantize = quantizer_of(self.graph, node) if node in self._levels.integer else self._clipped.get(node)
        self.grid = self._levels.grids.get((quantize or node).output)
        self._snapped = {quantize.inputs[0]: quantize.output} if quantize else {}
        self._absorbed.update([quantize] if quantize else [])
        if quantize and self.grid and (clip := quantize.inputs[0].node) and clip is not node:
            # If the operator cannot fuse the Clip, that then runs on the same levels.
            self._clipped[clip], self.tensors.grids[node.output] = quantize, self.grid

    def _output(self, name: str, value: Value) -> int:
        self.tensors.stem, self.grid = name, self._edge_grids.get(value)
        if self.tensors.is_named(value, name):
            return self.tensors.edge(value)
        # A copy, of an input, a constant or another output.
        copy = self.tensors.temporary(value.spec, self.grid, self.tensors.names.outputs[name])
        self.reshape(value, value.shape, copy)
        return copy

    def emit(
        self, code: str, inputs: list[Operand], *outputs: Value | int, table: Any = None, version: int = 1
    ) -> None:
        if self.grid:
            version = max(version, integer_version(code, self.grid))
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
        if node.output in self._levels.grids:  # it only moves levels
            return node.output, 0
        clip = self.absorb_reader(node.output, lambda n: n.op == "Clip" and (n["low"], n["high"]) in FUSED_CLIPS)
        return (clip.output, FUSED_CLIPS[clip["low"], clip["high"]][1]) if clip else (node.output, 0)

    def _index(self, operand: Operand) -> int:
        if isinstance(operand, int):
            return operand
        if not isinstance(operand, Value):
            return self.tensors.setting(operand)
        if not self.grid:
            return self.tensors.plain(operand)
        if operand.data is not None:
            return self.tensors.setting(operand.data, constant_qparams(operand.data, self.grid))
        return self.tensors.levels(self._snapped.get(operand, operand))
