"""MIL computes on one integer type, int32."""

from typing import Any

import numpy as np

from edgekit.graph.analyses.overflow import INT32_WIDTH
from edgekit.graph.builder import Builder
from edgekit.graph.ir import INT32, Graph, Node, Value
from edgekit.graph.passes.integer_types import narrow_integers, with_small_remainders
from edgekit.graph.rewriting import copy
from edgekit.graph.rules.simplify import SIMPLIFY
from edgekit.tensors import Spec

_MAY_OVERFLOW = ("Add", "Sub", "Mul", "Div", "Pow", "Neg", "Abs", "ReduceSum", "ReduceProd", "CumSum", "MatMul", "Cast")


def _is_short(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "iu" and dtype.itemsize < INT32.itemsize


def _may_overflow(node: Node) -> bool:
    if node.op != "Cast":
        return node.op in _MAY_OVERFLOW
    (x,), limits = node.inputs, np.iinfo(node["dtype"])
    if (clip := x.made_by("Clip")) and limits.min <= clip["low"] and clip["high"] <= limits.max:
        return False
    return not np.can_cast(x.dtype, node["dtype"])


def _foreign_in_int32(b: Builder, node: Node, inputs: list[Value]) -> tuple[Value, ...]:
    """It will be refused whatever its types. Its readers must not be refused with it."""
    specs = tuple(Spec(INT32, spec.shape) if spec.dtype.kind in "iu" else spec for spec in node["results"])
    results = zip(b.node(node.op, inputs, node.attrs | {"results": specs}), node.outputs, strict=True)
    return tuple(new if _is_short(old.dtype) else b.cast(new, old.dtype) for new, old in results)


def _in_int32(b: Builder, node: Node, inputs: list[Value]) -> tuple[Value, ...]:
    if node.op == "Foreign":
        return _foreign_in_int32(b, node, inputs)
    if not _is_short(node.output.dtype):
        return b.node(node.op, inputs, node.attrs)
    result, *others = b.node(node.op, inputs, node.attrs | ({"dtype": INT32} if node.op == "Cast" else {}))
    if _may_overflow(node):
        limits = np.iinfo(node.output.dtype)
        result = b.add(b.binary("Mod", b.sub(result, limits.min), 2**limits.bits), limits.min)
    return (result, *others)


def int32_throughout(graph: Graph) -> Graph:
    """The graph with int32 for every integer, edges too. Results of 8 and 16 bits still wrap round."""
    graph, b = with_small_remainders(graph, INT32_WIDTH), Builder(SIMPLIFY)
    inputs = {name: Value(INT32, x.shape) if _is_short(x.dtype) else x for name, x in graph.inputs.items()}
    swapped = {graph.inputs[name]: value for name, value in inputs.items()}
    swapped |= {value: b.constant(value.data, INT32) for value in graph.constants if _is_short(value.dtype)}
    return narrow_integers(copy(graph, b, swapped, _in_int32).with_inputs(inputs))
