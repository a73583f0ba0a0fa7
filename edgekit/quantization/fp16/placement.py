"""Which nodes can compute in fp16, judged by their constants alone, for formats that type every tensor."""

from collections.abc import Collection

import numpy as np

from edgekit.graph.ir import Graph, Node
from edgekit.graph.ops import REDUCTIONS
from edgekit.quantization.fp16 import constants
from edgekit.quantization.fp16.constants import FP16, FP16_MAX, FP16_MIN_NORMAL, FP16_MIN_SUBNORMAL
from edgekit.quantization.scheme import LAYERS
from edgekit.tensors import Array

_SCALE_ERROR = 2.0**-9  # that a layer's scales may have in fp16: well below what rounding to 8 bits costs

_NEED_ALL_DIGITS = ("Cast", "GridSample", "Suppress")  # casts and coordinates
_KEEPS_SCALE = (*REDUCTIONS, "Abs", "LeakyRelu", "PRelu", "MaxPool", "AveragePool", "CumSum")


def fp16_nodes(graph: Graph, fp32_ops: Collection[str] = ()) -> set[Node]:
    """`fp32_ops` are the operators of which the format has no fp16 form."""
    masking, in_fp16 = constants.only_into_softmax(graph), set()
    extreme: set[Node | None] = set()  # their results may lie outside fp16
    for node in graph.nodes:
        reads_extreme = any(value.node in extreme for value in node.inputs)
        keeps_scale = node.op in (*constants.CARRIES_MASKS, *_KEEPS_SCALE)
        if _has_extreme_constant(node, node in masking) or (reads_extreme and keeps_scale):
            extreme.add(node)
        elif not (reads_extreme or node.op in (*_NEED_ALL_DIGITS, *fp32_ops) or node.attrs.get("fp32")):
            in_fp16.add(node)
    return set(filter(_scales_fit, in_fp16))


def _has_extreme_constant(node: Node, is_masking: bool) -> bool:
    for position, constant in enumerate(_constants(node)):
        if constant is not None:
            sizes = np.abs(constant)
            peak = sizes.max(initial=0, where=sizes < (constants.LEAST_MASK if is_masking else np.inf))
            if peak > FP16_MAX or 0 < peak < _least_peak(node, position):
                return True
    return False


def _constants(node: Node) -> list[Array | None]:
    if node.op == "Clip":  # a bound that fp16 cannot reach is no bound, but a tiny one guards a division
        return [np.array(max(node["low"], -FP16_MAX)), np.array(min(node["high"], FP16_MAX))]
    if node.op == "Quantize":
        return [np.array(node["qparams"].scale), np.array(node["qparams"].bounds)]
    settings = [np.array(node["value"])] if node.op == "Pad" else []
    return [*(value.data if value.is_float else None for value in node.inputs), *settings]


def _least_peak(node: Node, position: int) -> float:
    """A factor must keep its digits, an epsilon must not vanish, and a bias may."""
    if node.op in LAYERS:
        return FP16_MIN_NORMAL if position < 2 else 0
    return FP16_MIN_NORMAL if node.op in ("Mul", "Div", "MatMul", "Quantize") else FP16_MIN_SUBNORMAL


def _scales_fit(node: Node) -> bool:
    """Scales have the type of the weights that they give, and are far smaller, so they turn subnormal sooner."""
    if "weights" not in node.attrs:
        return True
    scales = node["weights"].scales
    return bool(np.linalg.norm(scales.astype(FP16) - scales) <= _SCALE_ERROR * np.linalg.norm(scales))
