"""Guards: the tiny constants that keep a logarithm or a division from zero. fp16 and integers round them away.

Samples may never reach the zero that a guard is there for, so guards are found in the graph.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from edgekit.graph.builder import Builder
from edgekit.graph.ir import Graph, Node, Value
from edgekit.graph.rewriting import copy
from edgekit.quantization.scheme import LAYERS

SMALLEST_NORMAL, _SMALLEST = 2.0**-14, 2.0**-24  # of fp16; many accelerators flush what lies between to zero
_PASSES = ("Reshape", "Transpose", "Slice", "Expand", "Abs", "Sqrt")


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
        while move := operand.made_by(*_PASSES):
            path, operand = [move, *path], move.inputs[0]
        if operand.node and 0 < (least := _least_kept(operand.node)) < SMALLEST_NORMAL:
            guard = Guard(least, (operand.node, *path))
            if least < _SMALLEST or not guard.can_be_raised:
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
    raised = {guard.path[0]: _raised(guard) for guard in tiny_guards(graph) if guard.can_be_raised}

    def rebuild(b: Builder, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node not in raised:
            return b.node(node.op, inputs, node.attrs)
        if node.op == "Clip":
            return b.node(node.op, inputs, node.attrs | {"low": raised[node]})
        inputs = [x if x.data is None else b.constant(np.maximum(x.data, raised[node]), x.dtype) for x in inputs]
        return b.node(node.op, inputs, node.attrs)

    return copy(graph, Builder(), rebuild=rebuild) if raised else graph


def _raised(guard: Guard) -> float:
    """What is added, or has its root taken, would show beside ordinary values."""
    is_harmless = guard.path[0].op != "Add" and all(node.op != "Sqrt" for node in guard.path)
    return SMALLEST_NORMAL if is_harmless else _SMALLEST


def _guarded_operand(node: Node) -> Value | None:
    if not node.output.is_float:
        return None
    inverts = node.op == "Pow" and (node.inputs[1].scalar or 0) < 0
    return node.inputs[1] if node.op == "Div" else node.inputs[0] if node.op == "Log" or inverts else None


def _least_kept(node: Node) -> float:
    """The positive constant that the node adds or clips at. Zero if it has none."""
    if node.op == "Clip":
        return max(float(node["low"]), 0)
    terms = node.inputs[2:] if node.op in LAYERS else node.inputs if node.op in ("Add", "Max") else ()
    constants = [x.data for x in terms if x.data is not None and x.data.min() > 0]
    return float(constants[0].min()) if constants else 0
