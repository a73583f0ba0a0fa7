"""MNN computes in float32 and int32. It also takes uint8, which suits images, but only to cast it."""

import numpy as np

from edgekit.graph.builder import Builder, Replacement, rewrites
from edgekit.graph.ir import BOOL, FLOAT, INT32, Graph, Node, Value
from edgekit.graph.passes.integer_types import narrow_integers
from edgekit.graph.rewriting import copy, rewrite
from edgekit.tensors import Spec

UINT8 = np.dtype(np.uint8)


def _widened(b: Builder, value: Value) -> Value:
    return value if value.dtype in (FLOAT, INT32) else b.cast(value, INT32)


@rewrites("Foreign")
def _foreign_in_int32(b: Builder, node: Node) -> Replacement:
    """Whichever integers ONNX defines an operator on, MNN's works on int32."""
    results = tuple(spec if spec.dtype == FLOAT else Spec(INT32, spec.shape) for spec in node["results"])
    inputs = tuple(_widened(b, value) for value in node.inputs)
    if (inputs, results) == (node.inputs, node["results"]):
        return None
    held = b.node(node.op, inputs, node.attrs | {"results": results})
    return [b.cast(value, output.dtype) for value, output in zip(held, node.outputs, strict=True)]


def with_mnn_types(graph: Graph) -> Graph:
    """The graph without 64-bit integers, and with its inputs and outputs in the types that MNN has."""
    graph = narrow_integers(rewrite(graph, [_foreign_in_int32]))
    b = Builder()
    inputs = {
        name: value if value.dtype in (FLOAT, UINT8) else Value(INT32, value.shape)
        for name, value in graph.inputs.items()
    }
    graph = copy(graph, b, {old: b.cast(inputs[name], old.dtype) for name, old in graph.inputs.items()})
    return Graph(inputs, {name: _widened(b, value) for name, value in graph.outputs.items()}, graph.tensors)


@rewrites("Cast")
def truth_by_comparison(b: Builder, node: Node) -> Replacement:
    """Cast(x, bool) = Not(x == 0). MNN's own cast would truncate 0.5 to false, and leave 2 as 2."""
    return b.op("Not", b.binary("Equal", node.inputs[0], 0)) if node.output.dtype == BOOL else None


@rewrites("Cast")
def narrow_by_wrapping(b: Builder, node: Node) -> Replacement:
    """A cast through a narrow integer type wraps into that type's range."""
    if not (narrowing := node.inputs[0].made_by("Cast")):
        return None
    limits = np.iinfo(narrowing.output.dtype)
    raised = b.sub(b.cast(narrowing.inputs[0], INT32), limits.min)
    return b.cast(b.add(b.binary("Mod", raised, 2**limits.bits), limits.min), node.output.dtype)
