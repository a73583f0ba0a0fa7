"""Brings a graph to Core ML's types. MIL computes on one integer type, int32.

A model's inputs and outputs are arrays of float32 or int32, with one to five axes.
"""

import math
from typing import Any

import numpy as np

from edgekit.converters.coreml.emitter import MAX_RANK
from edgekit.converters.lowering import wrap_around
from edgekit.errors import RefusedError
from edgekit.graph.analyses.overflow import INT32_WIDTH
from edgekit.graph.builder import Builder
from edgekit.graph.ir import FLOAT, INT32, Graph, Node, Value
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
    return (wrap_around(b, result, node.output.dtype) if _may_overflow(node) else result, *others)


def int32_throughout(graph: Graph) -> Graph:
    """The graph with int32 for every integer, edges too. Results of 8 and 16 bits still wrap round."""
    graph, b = with_small_remainders(graph, INT32_WIDTH), Builder(SIMPLIFY)
    inputs = {name: Value(INT32, x.shape) if _is_short(x.dtype) else x for name, x in graph.inputs.items()}
    swapped = {graph.inputs[name]: value for name, value in inputs.items()}
    swapped |= {value: b.constant(value.data, INT32) for value in graph.constants if _is_short(value.dtype)}
    return narrow_integers(copy(graph, b, swapped, _in_int32).with_inputs(inputs))


def _at_the_edge(value: Value) -> Spec:
    merged = max(value.rank - MAX_RANK, 0) + 1
    return Spec(FLOAT if value.is_float else INT32, (math.prod(value.shape[:merged]), *value.shape[merged:]))


def _convert(b: Builder, value: Value, spec: Spec) -> Value:
    return b.reshape(b.cast(value, spec.dtype), spec.shape)


def with_plain_inputs(graph: Graph) -> Graph:
    b = Builder(SIMPLIFY)
    inputs = {name: Value(*_at_the_edge(value)) for name, value in graph.inputs.items()}
    swapped = {value: _convert(b, inputs[name], value.spec) for name, value in graph.inputs.items()}
    return copy(graph, b, swapped).with_inputs(inputs)


def with_plain_outputs(graph: Graph) -> Graph:
    b = Builder(SIMPLIFY)
    outputs = {}
    for name, value in graph.outputs.items():
        b.origins = value.node.origins if value.node else ()
        outputs[name] = _convert(b, value, _at_the_edge(value))
    return graph.with_outputs(outputs)


def check_edges(graph: Graph) -> None:
    if not graph.inputs:
        raise RefusedError("Core ML needs a model to have an input")
    if empty := [f"`{name}`" for name, value in (*graph.inputs.items(), *graph.outputs.items()) if not value.size]:
        raise RefusedError(f"Core ML cannot take or give a tensor with no elements: {', '.join(empty)}")
