"""Keeps tensors within fp16's range by scaling them by a power of two, which loses no precision.

Each value gets an exponent, and the graph computes value * 2 ** exponent in its place. Products add exponents, sums
need equal ones, a root halves it and a logarithm subtracts it. Any other operator needs its inputs as they were.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from edgekit.graph.analyses.intervals import MOVES
from edgekit.graph.builder import Builder
from edgekit.graph.ir import FLOAT, Graph, Node, Value
from edgekit.graph.rewriting import copy
from edgekit.quantization.fp16.constants import FP16_MAX, FP16_MIN_NORMAL, tiny_guards
from edgekit.tensors import Tensors

_HIGHEST, _LOWEST = 13, -11  # exponents of two to stay between, which leaves room for other samples
_LARGEST_STEP = 14  # a factor must itself be an fp16 number
_TINY = 1e-37
_MASK = 1e30  # beyond this a number stands for infinity, and has no scale
_LINEAR = (*MOVES, "ResizeLinear", "Abs", "Neg", "LeakyRelu", "PRelu", "MaxPool", "AveragePool", "CumSum")
_PASSING = (*_LINEAR, "ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin")
_JOINING = ("Add", "Sub", "Min", "Max", "Concat", "Where", "Greater", "GreaterOrEqual", "Equal")
# These turn a tiny error in the smallest values of this input into a large one.
_MAGNIFYING = {"Log": 0, "Sqrt": 0, "Div": 1}


class Magnitudes(NamedTuple):
    peak: float
    least: float  # of the values other than zero


def floats_in(graph: Graph) -> list[Value]:
    values = (*graph.inputs.values(), *(value for node in graph.nodes for value in node.outputs))
    return [value for value in values if value.dtype == FLOAT]


def magnitudes_graph(graph: Graph) -> Graph:
    """A graph whose one output has the peak and the least magnitude of each float."""
    b = Builder()

    def figures(value: Value) -> Value:
        x = b.op("Abs", b.reshape(value, (1, -1)))
        peak = b.reduce("ReduceMax", b.where(b.greater(x, _MASK), 0, x), [1])
        return b.concat([peak, b.reduce("ReduceMin", b.where(b.greater(x, _TINY), x, peak), [1])], 1)

    return graph.with_outputs({"figures": b.concat([*map(figures, floats_in(graph))], 0)})


def read_magnitudes(runs: Sequence[Tensors]) -> list[Magnitudes]:
    peaks, leasts = np.nan_to_num([run["figures"] for run in runs]).transpose(2, 0, 1)
    leasts = np.where(leasts > 0, leasts, peaks.max(0))
    return [*map(Magnitudes, peaks.max(0).tolist(), leasts.min(0).tolist())]


def why_out_of_range(graph: Graph, seen: Mapping[Value, Magnitudes], exact: Collection[Node]) -> str | None:
    """A clause that names the first tensor to leave fp16's range where that matters."""
    nodes = [node for node in graph.nodes if node not in exact]
    for node in nodes:
        for x in (*node.inputs, *node.outputs):
            if x in seen and seen[x].peak > FP16_MAX:
                return f"a tensor at {node.origin} reaches {seen[x].peak:.2g}, and fp16 overflows at 65504"
    # The root of a number that became zero is at least finite.
    for node in sorted((node for node in nodes if node.op in _MAGNIFYING), key=lambda node: node.op == "Sqrt"):
        if (found := seen.get(node.inputs[_MAGNIFYING[node.op]])) and 0 < found.least < FP16_MIN_NORMAL:
            span = f"values from {found.least:.2g} to {found.peak:.2g}"
            return f"{node.origin} reads {span}, and fp16 underflows below {FP16_MIN_NORMAL:.1e}"
    return None


def rescale_for_fp16(
    graph: Graph, seen: Mapping[Value, Magnitudes], exact: Collection[Node]
) -> tuple[Graph, list[Node]]:
    """The graph, and the nodes at which a scale begins. `exact` are those that do not compute in fp16."""
    scaler = _Scaler(graph, seen, exact)
    return copy(graph, Builder(), rebuild=scaler.rebuild), scaler.starts


class _Scaler:
    def __init__(self, graph: Graph, seen: Mapping[Value, Magnitudes], exact: Collection[Node]) -> None:
        self._graph, self._seen, self._exact = graph, seen, exact
        self._exponents: dict[Value, int] = {}
        self._floors = self._what_must_not_underflow()
        self.starts: list[Node] = []

    def _what_must_not_underflow(self) -> dict[Value, float]:
        """The least magnitude that matters, in each magnified operand and in the terms that add up to it."""
        floors: dict[Value, float] = {}
        guarded = {guard.path[0].output: guard.least for guard in tiny_guards(self._graph) if not guard.can_be_raised}
        for node in reversed(self._graph.nodes):
            if node.output in guarded:
                floors[node.output] = min(guarded[node.output], floors.get(node.output) or math.inf)
            if node.op in _MAGNIFYING and (operand := node.inputs[_MAGNIFYING[node.op]]) in self._seen:
                floors[operand] = self._seen[operand].least
            elif node.output in floors and node.op in (*_PASSING, *_JOINING, "Clip", "Pad"):
                floors |= {x: min(floors[node.output], floors.get(x, math.inf)) for x in node.inputs if x in self._seen}
        return floors

    def _nearest(self, value: Value, exponent: int) -> int:
        """The exponent nearest to this one that keeps the value in range. Overflow is the worse evil."""
        if not (peak := self._seen[value].peak if value in self._seen else 0):
            return exponent
        lowest = math.ceil(_LOWEST - math.log2(self._floors.get(value) or peak))
        return min(max(exponent, lowest), math.floor(_HIGHEST - math.log2(peak)))

    def rebuild(self, b: Builder, node: Node, inputs: list[Value]) -> Sequence[Value]:
        have = [self._exponents.get(x, 0) for x in node.inputs]
        wanted, exponent = self._exponents_for(node, have)
        if exponent and not any(have):
            self.starts.append(node)
        attrs = dict(node.attrs)
        if exponent and node.op in ("Clip", "Pad"):
            attrs |= {key: attrs[key] * 2.0**exponent for key in ("low", "high", "value") if key in attrs}
        if node.op in ("LayerNorm", "InstanceNorm"):
            attrs["epsilon"] *= 4.0 ** wanted[0]
        scaled = [
            x if _is_mask(old) else _times_power(b, x, to - now)
            for old, x, now, to in zip(node.inputs, inputs, have, wanted, strict=True)
        ]
        results = b.node(node.op, scaled, attrs)
        if node.op == "Log" and wanted[0]:
            return [b.add(results[0], -wanted[0] * math.log(2))]
        if self._graph.uses(node.output) > len(self._graph.readers[node.output]):  # an output of the model
            return [_times_power(b, results[0], -exponent), *results[1:]]
        self._exponents[node.output] = exponent
        return results

    def _exponents_for(self, node: Node, have: list[int]) -> tuple[list[int], int]:
        """Those that the inputs must be brought to, and that of the result."""
        plain, first, result = [0] * len(have), node.inputs[0], node.output
        if node in self._exact or not node.inputs[-1 if node.op == "Where" else 0].is_float:
            return plain, 0
        if node.op in _JOINING:
            floats = [x for x in node.inputs if x.is_float]
            common = next((self._exponents[x] for x in floats if self._exponents.get(x)), 0)
            for value in (result, *floats) if result.is_float else floats:
                common = self._nearest(value, common) if value is result else min(common, self._nearest(value, common))
            return [common * x.is_float for x in node.inputs], common * result.is_float
        if node.op in (*_PASSING, "Clip", "Pad"):
            exponent = self._nearest(result, have[0]) if node.op in ("ReduceSum", "CumSum") else have[0]
            return [exponent, *plain[1:]], exponent
        if node.op in ("Mul", "Div", "MatMul"):
            return self._for_product(node, have)
        if node.op in ("Conv", "ConvTranspose", "Dense"):
            exponent = self._nearest(result, 0 if "weights" not in node.attrs else have[0])
            if "weights" in node.attrs or not self._holds(node.inputs[1], exponent - have[0]):
                exponent = self._nearest(result, have[0])
                return [exponent, 0, exponent], exponent
            return [have[0], exponent - have[0], exponent], exponent
        if node.op == "Sqrt":
            return [have[0] // 2 * 2], have[0] // 2
        if node.op in ("LayerNorm", "InstanceNorm"):  # a kernel may square its input in fp16
            most = math.floor(_HIGHEST / 2 - math.log2(self._seen[first].peak or 1))
            return [min(have[0], most), 0, 0], 0
        return (have if node.op in ("Log", "ArgMax", "ArgMin", "Sign") else plain), 0

    def _for_product(self, node: Node, have: list[int]) -> tuple[list[int], int]:
        x, y = node.inputs
        sign = -1 if node.op == "Div" else 1
        natural = have[0] + sign * have[1]
        shift = self._nearest(node.output, natural) - natural
        if x is y:
            return [have[0] + shift // 2] * 2, natural + shift // 2 * 2
        # A constant takes up the change at no cost, and can end a scale that is no longer needed.
        for position, factor in ((1, sign), (0, 1)):
            whole = self._nearest(node.output, 0) - natural
            if self._holds(node.inputs[position], factor * whole):
                return [have[0], factor * whole] if position else [whole, have[1]], natural + whole
        own = self._nearest(x, have[0] + shift) - have[0]
        return [have[0] + own, have[1] + sign * (shift - own)], natural + shift

    @staticmethod
    def _holds(value: Value, exponent: int) -> bool:
        """Whether it is a constant that fp16 still holds well when scaled so."""
        if value.data is None:
            return False
        peak = float(np.abs(value.data).max())
        return not peak or _LOWEST / 2 <= math.log2(peak) + exponent <= _HIGHEST


def _is_mask(value: Value) -> bool:
    return value.data is not None and value.is_float and bool((np.abs(value.data) > _MASK).all())


def _times_power(b: Builder, x: Value, exponent: int) -> Value:
    while exponent:
        step = max(min(exponent, _LARGEST_STEP), -_LARGEST_STEP)
        x, exponent = b.mul(x, 2.0**step), exponent - step
    return x
