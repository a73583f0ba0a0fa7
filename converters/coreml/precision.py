"""Which nodes of an fp16 model stay in fp32, and which constants are masks that may shrink to fit."""

from typing import Any

import numpy as np

from edgekit.converters.coreml.deployment import IOS_17
from edgekit.graph.ir import FLOAT, Graph, Node
from edgekit.graph.ops import REDUCTIONS
from edgekit.quantization.masks import CARRIES_MASKS, HALF_MASK, LEAST_MASK, only_into_softmax
from edgekit.tensors import Array

HALF = np.dtype(np.float16)
_LARGEST = float(np.finfo(HALF).max)
_SMALLEST_NORMAL = float(np.finfo(HALF).smallest_normal)
_SMALLEST = float(np.finfo(HALF).smallest_subnormal)
_STEP_ERROR = 2.0**-9  # that a layer's steps may take in fp16: well below what rounding to 8 bits costs

_KEEPS_SCALE = (*CARRIES_MASKS, *REDUCTIONS, "Abs", "LeakyRelu", "PRelu", "MaxPool", "AveragePool", "CumSum")
_LAYERS = ("Conv", "ConvTranspose", "Dense")


class Precisions:
    def __init__(self, graph: Graph, half: bool, specification: int) -> None:
        self._masking = only_into_softmax(graph) if half else set()
        self._halved: set[Node] = set()
        # Casts and coordinates need all their digits, and `lstm` had no fp16 form at first.
        always_full = ("Cast", "GridSample", "Suppress", *(("LSTM",) if specification < IOS_17 else ()))
        extreme: set[Node | None] = set()  # their results may lie outside fp16
        for node in graph.nodes if half else ():
            reads_extreme = any(value.node in extreme for value in node.inputs)
            if self._has_extreme_constant(node) or (reads_extreme and node.op in _KEEPS_SCALE):
                extreme.add(node)
            elif not reads_extreme and node.op not in always_full and not node.attrs.get("fp32") and _steps_fit(node):
                self._halved.add(node)

    def of(self, node: Node) -> np.dtype[Any]:
        """The type in which the node reads and writes its floats."""
        return HALF if node in self._halved else FLOAT

    def _has_extreme_constant(self, node: Node) -> bool:
        for position, constant in enumerate(_constants(node)):
            if constant is None:
                continue
            sizes = np.abs(constant)
            peak = sizes.max(initial=0, where=sizes < (LEAST_MASK if node in self._masking else np.inf))
            if peak > _LARGEST or 0 < peak < _least_peak(node, position):
                return True
        return False


def _constants(node: Node) -> list[Array | None]:
    if node.op == "Clip":  # a bound that fp16 cannot reach is no bound, but a tiny one guards a division
        return [np.array(max(node["low"], -_LARGEST)), np.array(min(node["high"], _LARGEST))]
    if node.op == "Quantize":
        return [np.array(node["qparams"].scale), np.array(node["qparams"].bounds)]
    settings = [np.array(node["value"])] if node.op == "Pad" else []
    return [*(value.data if value.is_float else None for value in node.inputs), *settings]


def _least_peak(node: Node, position: int) -> float:
    """A factor must keep its digits, an epsilon must not vanish, and a bias may."""
    if node.op in _LAYERS:
        return _SMALLEST_NORMAL if position < 2 else 0
    return _SMALLEST_NORMAL if node.op in ("Mul", "Div", "MatMul", "Quantize") else _SMALLEST


def _steps_fit(node: Node) -> bool:
    """Steps take the type of the weights that they give, and are far smaller, so they turn subnormal sooner."""
    if "weights" not in node.attrs:
        return True
    steps = node["weights"].scales
    return bool(np.linalg.norm(steps.astype(HALF) - steps) <= _STEP_ERROR * np.linalg.norm(steps))


def rounded(array: Array, dtype: np.dtype[Any]) -> Array:
    """A constant in its reader's type. All that can still be too large for fp16 there is a mask."""
    if dtype == HALF and (masks := np.isfinite(array) & (np.abs(array) > _LARGEST)).any():
        array = np.where(masks, np.copysign(HALF_MASK, array), array)
    return array.astype(dtype, copy=False)
