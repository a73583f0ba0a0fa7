"""Which nodes of an fp16 model stay in fp32."""

from typing import Any

import numpy as np

from edgekit.converters.coreml.deployment import IOS_17
from edgekit.graph.ir import FLOAT, Graph, Node
from edgekit.graph.ops import REDUCTIONS
from edgekit.quantization.fp16.constants import (
    CARRIES_MASKS,
    FP16,
    FP16_MAX,
    FP16_MIN_NORMAL,
    FP16_MIN_SUBNORMAL,
    LEAST_MASK,
    only_into_softmax,
)
from edgekit.quantization.scheme import LAYERS
from edgekit.tensors import Array

_SCALE_ERROR = 2.0**-9  # that a layer's scales may have in fp16: well below what rounding to 8 bits costs

_KEEPS_SCALE = (*CARRIES_MASKS, *REDUCTIONS, "Abs", "LeakyRelu", "PRelu", "MaxPool", "AveragePool", "CumSum")


class Precisions:
    def __init__(self, graph: Graph, half: bool, specification: int) -> None:
        self._masking = only_into_softmax(graph) if half else set()
        self._in_fp16: set[Node] = set()
        # Casts and coordinates need all their digits, and `lstm` had no fp16 form at first.
        always_full = ("Cast", "GridSample", "Suppress", *(("LSTM",) if specification < IOS_17 else ()))
        extreme: set[Node | None] = set()  # their results may lie outside fp16
        for node in graph.nodes if half else ():
            reads_extreme = any(value.node in extreme for value in node.inputs)
            if self._has_extreme_constant(node) or (reads_extreme and node.op in _KEEPS_SCALE):
                extreme.add(node)
            elif not reads_extreme and node.op not in always_full and not node.attrs.get("fp32") and _scales_fit(node):
                self._in_fp16.add(node)

    def of(self, node: Node) -> np.dtype[Any]:
        """The type in which the node reads and writes its floats."""
        return FP16 if node in self._in_fp16 else FLOAT

    def _has_extreme_constant(self, node: Node) -> bool:
        for position, constant in enumerate(_constants(node)):
            if constant is None:
                continue
            sizes = np.abs(constant)
            peak = sizes.max(initial=0, where=sizes < (LEAST_MASK if node in self._masking else np.inf))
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
