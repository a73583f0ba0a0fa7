"""A quantized graph as ONNX, with QuantizeLinear and DequantizeLinear around each operator that works on levels."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import replace

import ml_dtypes
import numpy as np
import onnx

from edgekit.graph.export import Writer
from edgekit.graph.ir import FLOAT, Graph, Node, Value
from edgekit.graph.quant_params import (
    QuantParams,
    channel_axis,
    constant_qparams,
    quantize_bias,
    quantize_weights,
    weight_position,
)
from edgekit.tensors import Array

_MORE_TYPES_OPSET = 21  # the first with levels of 4 and 16 bits


class QdqWriter(Writer):
    """`grids` has the values held as levels. `fused` has the nodes for integer kernels, with any result's grid.

    Any other layer gives floats, and computes on levels wherever its runtime finds them in both operands.
    """

    signed = False  # activations' levels, which are otherwise shifted to start at zero

    def __init__(
        self,
        graph: Graph,
        grids: Mapping[Value, QuantParams],
        fused: Mapping[Node, QuantParams | None],
        halve: Callable[[Array], Array | None],
    ) -> None:
        super().__init__(graph, halve)
        self.grids, self.fused = grids, fused
        self._snapped: dict[str, QuantParams] = {}
        self._shared: dict[object, str] = {}

    def results(self, node: Node) -> str | list[str]:
        if node.op == "Quantize":
            return self.snap(self.name(node.inputs[0]), node["qparams"])
        if node.op == "Gather" and "weights" in node.attrs:
            return self.rows(node)
        if node in self.fused:
            return self._on_levels(node, self.fused[node])
        if node.op == "Clip" and (grid := self._snapped.get(x := self.name(node.inputs[0]))) and _within(grid, node):
            return x
        result = self.reading(node, {1: self.weights(node)} if "weights" in node.attrs else {})
        return self.snap(result, self.grids[node.output]) if node.output in self.grids else result

    def reading(self, node: Node, names: Mapping[int, str]) -> str | list[str]:
        """Write the node with these tensors in place of some of its inputs."""
        inputs = list(node.inputs)
        for position, name in names.items():
            inputs[position] = Value(*inputs[position].spec)
            self.written[inputs[position]] = name
        return super().results(replace(node, inputs=tuple(inputs)))

    def _on_levels(self, node: Node, grid: QuantParams | None) -> str:
        """The result is snapped at once, even if a Clip comes first: it clips levels just as well."""

        def given(result: str | list[str]) -> str:
            assert isinstance(result, str)
            return self.snap(result, grid) if grid else result

        like = next(self.grids[x] for x in node.inputs if x.data is None)
        if "weights" not in node.attrs:
            constants = {at: self._constant(x.data, like) for at, x in enumerate(node.inputs) if x.data is not None}
            return given(self.reading(node, constants))
        x = node.inputs[0]
        sums, steps = quantize_bias(node, like)
        weights, bias = self.weights(node), self.emit("DequantizeLinear", self.store(sums), self.store(steps), axis=0)
        if node.op != "Dense" or x.rank == 2:
            return given(self.reading(node, {1: weights, 2: bias}))
        rows = self.snap(self.reshape(x, (-1, x.shape[-1])), like)  # only Gemm adds a bias to its sums
        return given(self.reshape(given(self.emit("Gemm", rows, weights, bias)), node.output.shape))

    def snap(self, x: str | list[str], grid: QuantParams) -> str:
        assert isinstance(x, str)
        if self._snapped.get(x) != grid:
            x = self.rounding(x, grid)
            self._snapped[x] = grid
        return x

    def rounding(self, x: str, grid: QuantParams) -> str:
        scale = self._scale(grid)
        return self.emit("DequantizeLinear", self.emit("QuantizeLinear", x, *scale), *scale)

    def _constant(self, data: Array, like: QuantParams) -> str:
        grid = constant_qparams(data, like)
        return self.emit(
            "DequantizeLinear", self.store(self._typed(grid.quantize(data), self.signed)), *self._scale(grid)
        )

    def _scale(self, grid: QuantParams) -> tuple[str, str]:
        zero = self._typed(np.array(grid.zero_point, grid.dtype), self.signed)
        return self.once("step", np.array(grid.scale, FLOAT)), self.once("zero", zero)

    def once(self, name: str, array: Array) -> str:
        if (key := (array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest())) not in self._shared:
            self._shared[key] = self.store(array, name)
        return self._shared[key]

    def _typed(self, levels: Array, signed: bool) -> Array:
        if levels.dtype != np.int8:
            self.opset = max(self.opset, _MORE_TYPES_OPSET)
        if signed:
            return levels
        return np.asarray(levels.astype(np.int32) - np.iinfo(levels.dtype).min, f"u{levels.itemsize}")

    def signed_weights(self, node: Node) -> bool:
        return True

    def levels(self, node: Node, packed: bool = True) -> str:
        """A marked node's weights, stored once for all the nodes that share them."""
        nibbles, signed = packed and node["weights"].bits == 4, self.signed_weights(node)
        if (key := (node.inputs[weight_position(node)], node["weights"], nibbles, signed)) not in self._shared:
            levels = quantize_weights(node)
            self._shared[key] = self.store(self._typed(levels.astype(ml_dtypes.int4) if nibbles else levels, signed))
        return self._shared[key]

    def weights(self, node: Node) -> str:
        steps, zeros = node["weights"].scales, []
        if node in self.fused:  # integer kernels need them spelt out
            zeros = [self.once("zeros", self._typed(np.zeros(steps.size, np.int8), self.signed_weights(node)))]
        return self.emit("DequantizeLinear", self.levels(node), self.store(steps), *zeros, axis=channel_axis(node))

    def rows(self, node: Node) -> str:
        """Only the rows that are looked up are widened."""
        steps = self.emit("Gather", self.store(node["weights"].scales.reshape(-1, 1)), node.inputs[1])
        return self.emit("Mul", self.row_levels(node), steps)

    def row_levels(self, node: Node) -> str:
        """As floats."""
        levels = self.emit("Gather", self.levels(node, packed=False), node.inputs[1])
        return self.emit("Cast", levels, to=onnx.TensorProto.FLOAT)


def _within(grid: QuantParams, clip: Node) -> bool:
    """Whether the grid's own range leaves the Clip nothing to do."""
    least, most = grid.bounds
    return bool(clip["low"] <= least and most <= clip["high"])
