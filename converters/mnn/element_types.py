"""MNN takes and gives float32, int32 and uint8, and computes in the first two."""

from typing import Any

import numpy as np

from edgekit.graph.builder import Builder, Replacement, rewrites
from edgekit.graph.ir import BOOL, FLOAT, INT32, Graph, Node, Value
from edgekit.graph.rewriting import copy, rewrite
from edgekit.graph.rules.element_types import narrow_integers
from edgekit.tensors import Spec


def _held_as(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype in (FLOAT, "uint8") else INT32


@rewrites("Foreign")
def _results_as_held(b: Builder, node: Node) -> Replacement:
    """An operator that ONNX defines to give int64 gives int32 in MNN."""
    results = tuple(Spec(INT32, spec.shape) if spec.dtype.itemsize > 4 else spec for spec in node["results"])
    if results == node["results"]:
        return None
    held = b.node(node.op, node.inputs, node.attrs | {"results": results})
    return [b.cast(value, output.dtype) for value, output in zip(held, node.outputs, strict=True)]


def with_mnn_types(graph: Graph) -> Graph:
    """The graph without 64-bit integers, and with its inputs and outputs in the types that MNN has."""
    graph = narrow_integers(rewrite(graph, [_results_as_held]))
    b = Builder()
    inputs = {name: Value(_held_as(value.dtype), value.shape) for name, value in graph.inputs.items()}
    graph = copy(graph, b, {old: b.cast(inputs[name], old.dtype) for name, old in graph.inputs.items()})
    outputs = {name: b.cast(value, _held_as(value.dtype)) for name, value in graph.outputs.items()}
    return Graph(inputs, outputs, graph.tensors)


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
