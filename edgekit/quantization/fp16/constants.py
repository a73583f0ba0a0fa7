"""fp16's range, and the constants that lie outside it.

An attention mask is written as the lowest float32. In fp16 that is infinite, and zero times it is NaN.
A guard is a tiny epsilon that keeps a logarithm or a division away from zero. fp16 and int8 round it to zero. Samples
may never reach the zero that it is there for, so guards are found by reading the graph.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from edgekit.graph.builder import Builder
from edgekit.graph.ir import Graph, Node, Value
from edgekit.graph.rewriting import replace_nodes
from edgekit.quantization.scheme import LAYERS
from edgekit.tensors import Array

FP16, FP16_MAX = np.dtype(np.float16), 65504.0
FP16_MIN_NORMAL, FP16_MIN_SUBNORMAL = 2.0**-14, 2.0**-24  # many accelerators flush what lies between to zero
LEAST_MASK = 1e8  # no model means such a number as anything but infinity
HALF_MASK = 2.0**14  # three of these and a score still add up to a finite number

_MOVES = ("Reshape", "Transpose", "Concat", "Slice", "Expand", "Pad", "ReflectPad", "Gather", "Where")
CARRIES_MASKS = (*_MOVES, "Add", "Sub", "Mul", "Neg", "Min", "Max", "Clip")
_KEEP_ZERO = ("Reshape", "Transpose", "Slice", "Expand", "Abs", "Sqrt")


def only_into_softmax(graph: Graph) -> set[Node]:
    """The nodes whose results end in a softmax and nowhere else, where one huge number does as well as another."""
    results = set(graph.outputs.values())
    found: set[Node] = set()
    for node in reversed(graph.nodes):
        readers_fit = all(reader.op == "Softmax" or reader in found for reader in graph.readers[node.output])
        if node.op in CARRIES_MASKS and readers_fit and node.output not in results:
            found.add(node)
    return found


def _is_mask(value: Value) -> bool:
    return value.data is not None and value.is_float and bool((np.abs(value.data) >= LEAST_MASK).any())


def with_small_masks(graph: Graph) -> Graph:
    masking = {node for node in only_into_softmax(graph) if any(map(_is_mask, node.inputs))}

    def shrink(b: Builder, value: Value) -> Value:
        if value.data is None or not _is_mask(value):
            return value
        small = np.where(np.abs(value.data) >= LEAST_MASK, np.copysign(HALF_MASK, value.data), value.data)
        return b.constant(small, value.dtype)

    return replace_nodes(graph, masking, lambda b, node, inputs: [b.like(node, *(shrink(b, x) for x in inputs))])


def may_be_masked(value: Value, by_an_input: bool = False) -> bool:
    """Whether -infinity or its like can reach it, from a logarithm or from a constant that fp16 cannot hold."""
    pending, seen = [value], {value}
    while pending:
        x = pending.pop()
        is_input = x.data is None and not x.node
        if x.made_by("Log") or (is_input and by_an_input) or (x.data is not None and (np.abs(x.data) > FP16_MAX).any()):
            return True
        if node := x.made_by(*CARRIES_MASKS, "Div"):
            pending += (new := {source for source in node.inputs if source.is_float} - seen)
            seen |= new
    return False


def cast_constant(array: Array, dtype: np.dtype[Any]) -> Array:
    """A constant in its reader's type. All that can still be too large for fp16 there is a mask."""
    if dtype == FP16 and (masks := np.isfinite(array) & (np.abs(array) > FP16_MAX)).any():
        array = np.where(masks, np.copysign(HALF_MASK, array), array)
    return array.astype(dtype, copy=False)


class Guard(NamedTuple):
    least: float
    path: tuple[Node, ...]  # from the node that holds the constant to the logarithm or division

    @property
    def can_be_raised(self) -> bool:
        """Zero divided by any guard is zero. The logarithm of another guard is another number."""
        return self.path[-1].op != "Log" and self.path[0].op not in LAYERS


def tiny_guards(graph: Graph) -> Iterator[Guard]:
    for reader in graph.nodes:
        if not (operand := _guarded_operand(reader)):
            continue
        path = [reader]
        while move := operand.made_by(*_KEEP_ZERO):
            path, operand = [move, *path], move.inputs[0]
        if operand.node and 0 < (least := _guard_value(operand.node)) < FP16_MIN_NORMAL:
            guard = Guard(least, (operand.node, *path))
            if least < FP16_MIN_SUBNORMAL or not guard.can_be_raised:
                yield guard


def guarding_nodes(graph: Graph) -> set[Node]:
    return {node for guard in tiny_guards(graph) for node in guard.path}


def lost_guard(graph: Graph, exact: Collection[Node]) -> str:
    """A clause that names a guard which fp16 would lose. `exact` are the nodes that do not compute in fp16."""
    for guard in tiny_guards(graph):
        if not guard.can_be_raised and any(node not in exact for node in guard.path):
            return f"{guard.path[-1].origin} is guarded from zero by {guard.least:.2g}, which underflows"
    return ""


def with_raised_guards(graph: Graph) -> Graph:
    """Each division's guard at the least that fp16 holds. Only results that fp16 had lost already can change."""
    raised = {guard.path[0]: _safe_value(guard) for guard in tiny_guards(graph) if guard.can_be_raised}

    def rebuild(b: Builder, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op == "Clip":
            return b.node(node.op, inputs, node.attrs | {"low": raised[node]})
        inputs = [x if x.data is None else b.constant(np.maximum(x.data, raised[node]), x.dtype) for x in inputs]
        return b.node(node.op, inputs, node.attrs)

    return replace_nodes(graph, raised, rebuild)


def _safe_value(guard: Guard) -> float:
    """What is added, or has its root taken, would show beside ordinary values."""
    is_harmless = guard.path[0].op != "Add" and all(node.op != "Sqrt" for node in guard.path)
    return FP16_MIN_NORMAL if is_harmless else FP16_MIN_SUBNORMAL


def _guarded_operand(node: Node) -> Value | None:
    if not node.output.is_float:
        return None
    inverts = node.op == "Pow" and (node.inputs[1].scalar or 0) < 0
    return node.inputs[1] if node.op == "Div" else node.inputs[0] if node.op == "Log" or inverts else None


def _guard_value(node: Node) -> float:
    """The positive constant that the node adds or clips at. Zero if it has none."""
    if node.op == "Clip":
        return max(float(node["low"]), 0)
    terms = node.inputs[2:] if node.op in LAYERS else node.inputs if node.op in ("Add", "Max") else ()
    constants = [x.data for x in terms if x.data is not None and x.data.min() > 0]
    return float(constants[0].min()) if constants else 0
