"""The forms of QDQ that suit each of ONNX Runtime's back ends."""

import numpy as np
from onnx import TensorProto

from edgekit.graph.axes import with_item
from edgekit.graph.ir import FLOAT, INT64, Node
from edgekit.graph.qdq import QdqWriter
from edgekit.graph.quant_params import channel_axis, quantize_weights
from edgekit.quantization.scheme import LAYERS
from edgekit.tensors import Array

_CONTRIB = "com.microsoft"
_BLOCKS = (16, 32, 64, 128, 256)
_NIBBLE_ZERO = 8


def _paired(low: Array, high: Array) -> Array:
    return (low + _NIBBLE_ZERO).astype(np.uint8) | ((high + _NIBBLE_ZERO).astype(np.uint8) << 4)


class _Cpu(QdqWriter):
    """A `.ort` file has no 4-bit type, so such levels are stored two to a byte."""

    def results(self, node: Node) -> str | list[str]:
        weights_alone = node.op == "Dense" and "weights" in node.attrs and node not in self.fused
        return self._in_blocks(node) if weights_alone else super().results(node)

    def _in_blocks(self, node: Node) -> str:
        """Each block repeats its channel's step. Activations stay floats: rounding them costs a transformer dearly."""
        (x, weight, bias), grid = node.inputs, node["weights"]
        depth, width = weight.shape
        block = min(_BLOCKS, key=lambda size: -(-depth // size) * (size * grid.bits + 32))
        levels = np.pad(quantize_weights(node).T, ((0, 0), (0, -depth % block))).reshape(width, -1, block)
        packed = _paired(levels[..., ::2], levels[..., 1::2]) if grid.bits == 4 else levels.view(np.uint8) ^ 128
        stored = self.once("blocks", packed), self.once("steps", np.repeat(grid.scales[:, None], levels.shape[1], 1))
        sizes = {"K": depth, "N": width, "bits": grid.bits, "block_size": block}
        return self.emit("MatMulNBits", x, *stored, "", "", bias, domain=_CONTRIB, accuracy_level=1, **sizes)

    def weights(self, node: Node) -> str:
        weight, grid = node.inputs[1], node["weights"]
        if grid.bits != 4:
            return super().weights(node)
        halves = np.resize(quantize_weights(node), (2, -(-weight.size // 2)))
        pairs = self.once("pairs", _paired(*halves))
        low = self.emit("BitwiseAnd", pairs, self.once("mask", np.array(15, np.uint8)))
        high = self.emit("BitShift", pairs, self.once("shift", np.array(4, np.uint8)), direction="RIGHT")
        levels = self.emit("Concat", low, high, axis=0)
        if weight.size % 2:
            levels = self.emit("Slice", levels, *(np.array([end], INT64) for end in (0, -1)))
        zeros = self.once("zeros", np.full(grid.scales.size, _NIBBLE_ZERO, np.uint8))
        inputs = self.reshape(levels, weight.shape), self.store(grid.scales), zeros
        return self.emit("DequantizeLinear", *inputs, axis=channel_axis(node))

    def rows(self, node: Node) -> str:
        table, indices = node.inputs
        if node["weights"].bits != 4:
            return super().rows(node)
        levels, steps = quantize_weights(node), self.store(node["weights"].scales.reshape(-1, 1))
        pairs = self.once("pairs", _paired(levels[:, ::2], levels[:, 1::2]))
        whole_row = max(1 << (table.shape[1] - 1).bit_length(), _BLOCKS[0])
        return self.emit("GatherBlockQuantized", pairs, indices, steps, domain=_CONTRIB, block_size=whole_row)


class Arm64(_Cpu):
    """Its dot-product instructions take two signed operands."""

    signed = True


class AnyCpu(_Cpu):
    """Unsigned by unsigned is exact everywhere. With signed weights, x86 without VNNI saturates its sums of pairs."""

    def signed_weights(self, node: Node) -> bool:
        # Depthwise kernels add no pairs, and have a faster path for signed weights.
        depthwise = node.op == "Conv" and node.inputs[1].shape[:2] == (node["group"], 1)
        return depthwise or node not in self.fused


class Htp(QdqWriter):
    """Qualcomm's compiler takes a step for each channel only with signed weights."""

    def weights(self, node: Node) -> str:
        if node in self.fused:
            return super().weights(node)
        # It would leave a lone DequantizeLinear to the CPU in every run. These two are folded on loading.
        steps = node["weights"].scales.reshape(with_item((1,) * node.inputs[1].rank, channel_axis(node), -1))
        return self.emit("Mul", self.emit("Cast", self.levels(node), to=TensorProto.FLOAT), self.store(steps))

    def row_levels(self, node: Node) -> str:
        """It gathers no plain int8, only quantized tensors: so the table is one, with a step of 1."""
        unit = self.once("step", np.array(1, FLOAT)), self.once("zero", np.array(0, np.int8))
        rows = self.emit(
            "Gather", self.emit("DequantizeLinear", self.levels(node, packed=False), *unit), node.inputs[1]
        )
        return self.emit("DequantizeLinear", self.emit("QuantizeLinear", rows, *unit), *unit)

    def results(self, node: Node) -> str | list[str]:
        if node.op in LAYERS and node not in self.fused and (grid := self.grids.get(node.inputs[0])):
            # On loading, a float layer that reads levels would have its weights rounded, all to one step.
            # A Max that changes nothing hides them.
            unmarked = {0: self.emit("Max", node.inputs[0], np.array(grid.bounds[0], FLOAT))}
            return self.reading(node, unmarked | ({1: self.weights(node)} if "weights" in node.attrs else {}))
        return super().results(node)
