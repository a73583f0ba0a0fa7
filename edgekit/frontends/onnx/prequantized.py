"""Recovers a prequantized model's scales and zero points from the arithmetic that its operators became."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from edgekit.graph.builder import Builder, Replacement, rewrites
from edgekit.graph.imported import Prequantized
from edgekit.graph.ir import FLOAT, INT32, Graph, Node, Value
from edgekit.graph.lengths.values import Padded
from edgekit.graph.ops import SELECTIONS
from edgekit.graph.quant_params import QuantParams, without_marks
from edgekit.graph.rewriting import copy, replace_nodes, rewrite
from edgekit.graph.rules.simplify import SIMPLIFY
from edgekit.tensors import Array

# Where an operator has its integer weights. The scales come next.
_SCALED = {"DequantizeLinear": 0, "QLinearConv": 3, "QLinearMatMul": 3, "QGemm": 3}
# These multiply the integers themselves, and scale the sums.
_UNSCALED = ("MatMulInteger", "ConvInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul", "QAttention")
_OTHERS = ("MatMulBnb4", "DynamicQuantizeLSTM", "QEmbedLayerNormalization")  # with weights that no format holds


def split_off_quantization(
    graph: Graph, nodes: Iterable[onnx.NodeProto], values: Mapping[str, Any]
) -> tuple[Graph, Prequantized | None]:
    """The graph in plain floats, and its quantization if it has quantized weights. `values` has its tensors by name."""
    nodes = list(nodes)
    ops = {node.op_type for node in nodes}
    scales = [scale for node in nodes if (scale := _weight_scales(node, values)) is not None]
    if not scales and ops.isdisjoint(_OTHERS) and not any("weights" in node.attrs for node in graph.nodes):
        return graph, None
    graph = rewrite(graph, (*SIMPLIFY, _sums_stay_floats))
    marked = {node for node in graph.nodes if "weights" in node.attrs}
    floats = replace_nodes(graph, marked, lambda b, node, inputs: b.node(node.op, inputs, without_marks(node.attrs)))
    is_dynamic = any(op.startswith("DynamicQuantize") for op in ops)
    return floats, Prequantized(_with_quantize_nodes(graph), scales, is_dynamic)


def _weight_scales(node: onnx.NodeProto, values: Mapping[str, Any]) -> Array | None:
    if (position := _SCALED.get(node.op_type, 1 if node.op_type in _UNSCALED else None)) is None:
        return None
    integers, scale, *_ = (*(values.get(name) for name in node.input[position:]), None)
    if not isinstance(integers, Value):
        return None
    lookup = (integers.inner if isinstance(integers, Padded) else integers).made_by("Gather")
    weight = lookup.inputs[0] if lookup else integers
    if weight.data is None or weight.rank < 2:
        return None
    if lookup or node.op_type in _UNSCALED:
        return np.ones(1, FLOAT)
    return scale.data.astype(FLOAT).ravel() if scale and scale.data is not None else None


@rewrites("Cast")
def _sums_stay_floats(b: Builder, node: Node) -> Replacement:
    """An integer product is computed in floats, so a cast to floats only undoes the cast to int32."""
    inner = node.inputs[0].made_by("Cast")
    is_sum = inner and inner.origin.op in _UNSCALED and inner.output.dtype == INT32
    return inner.inputs[0] if inner and is_sum and node.output.dtype == inner.inputs[0].dtype else None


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
            floats = find_quantize(*dequantized) or from_input(*dequantized)
            return [floats or b.op("Quantize", results[0], qparams=dequantized[1])]
        return results

    def from_input(integers: Value, qparams: QuantParams) -> Value | None:
        """Straight from an input's integers, or the shorter matches on the way would each stay a Quantize."""
        if not (cast := integers.made_by("Cast")) or cast.inputs[0].node:
            return None
        zero = qparams.zero_point - qparams.low + np.iinfo(cast.inputs[0].dtype).min
        return b.op("Quantize", b.mul(b.sub(b.like(cast, new[cast.inputs[0]]), zero), qparams.scale), qparams=qparams)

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
