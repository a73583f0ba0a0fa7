"""Recovers a prequantized model's scales and zero points from the arithmetic that `operators/quantized.py` wrote."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from edgekit.graph.builder import Builder
from edgekit.graph.imported import Prequantized
from edgekit.graph.ir import FLOAT, Graph, Node, Value
from edgekit.graph.ops import SELECTIONS
from edgekit.graph.quant_params import QuantParams
from edgekit.graph.rewriting import copy
from edgekit.graph.rules.simplify import SIMPLIFY

_WEIGHT_POSITIONS = {"DequantizeLinear": 0, "QLinearConv": 3, "QLinearMatMul": 3}  # the scales come next


def find_prequantized(graph: Graph, nodes: Iterable[onnx.NodeProto], values: Mapping[str, Any]) -> Prequantized | None:
    """None for a model without quantized weights. `values` has its tensors by name."""
    scales = []
    for node in nodes:
        if (position := _WEIGHT_POSITIONS.get(node.op_type)) is not None:
            integers, scale = (values.get(name) for name in node.input[position : position + 2])
            if integers and scale and integers.data is not None and scale.data is not None and integers.rank > 1:
                scales.append(scale.data.astype(FLOAT).ravel())
    return Prequantized(_with_quantize_nodes(graph), scales) if scales else None


def _with_quantize_nodes(graph: Graph) -> Graph:
    """Matches on the old graph, so the longest match wins: what a shorter one built is left unread."""
    b, new = Builder(SIMPLIFY), dict[Value, Value]()

    def rebuild(b: Builder, node: Node, inputs: list[Value]) -> Sequence[Value]:
        new.update(zip(node.inputs, inputs, strict=True))
        if quantized := _match_quantize(node.output):
            x, qparams, zero = quantized
            floats = b.op("Quantize", new[x], qparams=qparams)
            return [b.add(floats if qparams.scale == 1 else b.op("Round", b.div(floats, qparams.scale)), zero)]
        results = b.node(node.op, inputs, node.attrs)
        if dequantized := _match_dequantize(node.output):
            return [find_quantize(*dequantized) or b.op("Quantize", results[0], qparams=dequantized[1])]
        return results

    def find_quantize(integers: Value, qparams: QuantParams) -> Value | None:
        """What the integers stand for, if they come from quantizing with these very qparams."""
        if quantized := _match_quantize(integers):
            return b.op("Quantize", new[quantized[0]], qparams=qparams) if quantized[1] == qparams else None
        if (cast := integers.made_by("Cast")) and (integers.is_float or cast.inputs[0].is_float):
            return find_quantize(cast.inputs[0], qparams) if integers.dtype.kind != "b" else None
        if (node := integers.made_by(*SELECTIONS)) and (inner := find_quantize(node.inputs[0], qparams)):
            return b.like(node, inner)
        return None

    return copy(graph, b, rebuild=rebuild)


def _match_quantize(integers: Value) -> tuple[Value, QuantParams, float] | None:
    """Clip(Round(x / scale) + zero) as x, its qparams, and that zero point."""
    if not (clip := integers.made_by("Clip")):
        return None
    whole, zero = _strip_scalar_op(clip.inputs[0], "Add", 0)
    if not (rounding := whole.made_by("Round")):
        return None
    x, scale = _strip_scalar_op(rounding.inputs[0], "Div", 1)
    return (x, qparams, zero) if (qparams := _make_qparams(scale, zero, clip["low"], clip["high"])) else None


def _match_dequantize(value: Value) -> tuple[Value, QuantParams] | None:
    """(integers - zero) * scale as the integers and their qparams."""
    centred, scale = _strip_scalar_op(value, "Mul", 1)
    integers, zero = _strip_scalar_op(centred, "Sub", 0)
    if (cast := integers.made_by("Cast")) and integers.is_float and cast.inputs[0].dtype.kind in "iu":
        limits = np.iinfo(cast.inputs[0].dtype)
        qparams = _make_qparams(scale, zero, limits.min, limits.max)
    elif (clip := integers.node) and _match_quantize(integers):
        qparams = _make_qparams(scale, zero, clip["low"], clip["high"])
    else:
        return None
    return (integers, qparams) if qparams else None


def _strip_scalar_op(value: Value, op: str, neutral: float) -> tuple[Value, float]:
    """The value before a last `op` with one number, and that number. A neutral one left no node."""
    node = value.made_by(op)
    if node and (number := node.inputs[1].scalar) is not None and node.inputs[0].shape == value.shape:
        return node.inputs[0], number
    return value, neutral


def _make_qparams(scale: float, zero: float, low: float, high: float) -> QuantParams | None:
    """Unsigned integers are shifted to signed ones."""
    if high - low not in (2**8 - 1, 2**16 - 1) or not 0 < scale < np.inf:
        return None
    if not low <= zero <= high or zero % 1 or low % 1:
        return None
    half = int(high - low + 1) // 2
    return QuantParams(scale, int(zero - low) - half, -half, half - 1)
