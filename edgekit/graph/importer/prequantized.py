"""The grids of a model that arrives quantized, read back from the arithmetic that `quantized.py` wrote for them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from edgekit.graph.builder import Builder
from edgekit.graph.ir import FLOAT, Graph, Node, Value
from edgekit.graph.quant_params import QuantParams
from edgekit.graph.rewriting import copy
from edgekit.graph.rules.simplify import SIMPLIFY
from edgekit.tensors import Array

# Each gives some of its first input's elements, so it does the same to levels as to the values that they stand for.
SELECTIONS = ("Reshape", "Transpose", "Slice", "MaxPool", "Upsample", "DepthToSpace")
_WEIGHT_POSITIONS = {"DequantizeLinear": 0, "QLinearConv": 3, "QLinearMatMul": 3}  # the steps come next


@dataclass(frozen=True)
class Prequantized:
    graph: Graph  # with Quantize nodes, and not yet normalised
    weight_steps: list[Array]  # those of every quantized weight, which the graph holds as floats


def prequantized(graph: Graph, nodes: Iterable[onnx.NodeProto], values: Mapping[str, Any]) -> Prequantized | None:
    """None for a model without quantized weights. `values` has its tensors by name."""
    steps = []
    for node in nodes:
        if (position := _WEIGHT_POSITIONS.get(node.op_type)) is not None:
            levels, step = (values.get(name) for name in node.input[position : position + 2])
            if levels and step and levels.data is not None and step.data is not None and levels.rank > 1:
                steps.append(step.data.astype(FLOAT).ravel())
    return Prequantized(copy(graph, Builder(SIMPLIFY), rebuild=_Reader().rebuild), steps) if steps else None


class _Reader:
    """Matches on the old graph, so the longest match wins: what a shorter one built is left unread."""

    def __init__(self) -> None:
        self._new: dict[Value, Value] = {}

    def rebuild(self, b: Builder, node: Node, inputs: list[Value]) -> Sequence[Value]:
        self._new.update(zip(node.inputs, inputs, strict=True))
        if quantized := _quantized(node.output):
            grid, zero = quantized[1:]
            snapped = b.op("Quantize", self._new[quantized[0]], qparams=grid)
            return [b.add(snapped if grid.scale == 1 else b.op("Round", b.div(snapped, grid.scale)), zero)]
        results = b.node(node.op, inputs, node.attrs)
        if dequantized := _dequantized(node.output):
            return [self._snapped(b, *dequantized) or b.op("Quantize", results[0], qparams=dequantized[1])]
        return results

    def _snapped(self, b: Builder, levels: Value, grid: QuantParams) -> Value | None:
        """What the levels stand for, if they come from rounding to this very grid."""
        if quantized := _quantized(levels):
            return b.op("Quantize", self._new[quantized[0]], qparams=grid) if quantized[1] == grid else None
        if (cast := levels.made_by("Cast")) and (levels.is_float or cast.inputs[0].is_float):
            return self._snapped(b, cast.inputs[0], grid) if levels.dtype.kind != "b" else None
        if (node := levels.made_by(*SELECTIONS)) and (inner := self._snapped(b, node.inputs[0], grid)):
            return b.like(node, inner)
        return None


def _quantized(levels: Value) -> tuple[Value, QuantParams, float] | None:
    """Clip(Round(x / step) + zero) as x, its grid, and that zero."""
    if not (clip := levels.made_by("Clip")):
        return None
    whole, zero = _without(clip.inputs[0], "Add", 0)
    if not (rounding := whole.made_by("Round")):
        return None
    x, step = _without(rounding.inputs[0], "Div", 1)
    return (x, grid, zero) if (grid := _grid(step, zero, clip["low"], clip["high"])) else None


def _dequantized(value: Value) -> tuple[Value, QuantParams] | None:
    """(levels - zero) * step as the levels and their grid."""
    centred, step = _without(value, "Mul", 1)
    levels, zero = _without(centred, "Sub", 0)
    if (cast := levels.made_by("Cast")) and levels.is_float and cast.inputs[0].dtype.kind in "iu":
        limits = np.iinfo(cast.inputs[0].dtype)
        grid = _grid(step, zero, limits.min, limits.max)
    else:
        grid = (
            _grid(step, zero, levels.node["low"], levels.node["high"]) if levels.node and _quantized(levels) else None
        )
    return (levels, grid) if grid else None


def _without(value: Value, op: str, neutral: float) -> tuple[Value, float]:
    """The value before a last `op` with one number, and that number. A neutral one left no node."""
    node = value.made_by(op)
    if node and (number := node.inputs[1].scalar) is not None and node.inputs[0].shape == value.shape:
        return node.inputs[0], number
    return value, neutral


def _grid(step: float, zero: float, low: float, high: float) -> QuantParams | None:
    """Unsigned levels are shifted to signed ones."""
    if (
        high - low not in (2**8 - 1, 2**16 - 1)
        or not 0 < step < np.inf
        or not low <= zero <= high
        or zero % 1
        or low % 1
    ):
        return None
    half = int(high - low + 1) // 2
    return QuantParams(step, int(zero - low) - half, -half, half - 1)
