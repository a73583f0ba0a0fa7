"""Core ML takes and gives arrays of float32 or int32, with one to five axes."""

import math

from edgekit.converters.coreml.emitter import MOST_AXES
from edgekit.errors import RefusedError
from edgekit.graph.builder import Builder
from edgekit.graph.ir import FLOAT, INT32, Graph, Value
from edgekit.graph.rewriting import copy
from edgekit.graph.rules.simplify import SIMPLIFY
from edgekit.tensors import Spec


def _at_the_edge(value: Value) -> Spec:
    merged = max(value.rank - MOST_AXES, 0) + 1
    return Spec(FLOAT if value.is_float else INT32, (math.prod(value.shape[:merged]), *value.shape[merged:]))


def _converted(b: Builder, value: Value, spec: Spec) -> Value:
    return b.reshape(b.cast(value, spec.dtype), spec.shape)


def with_plain_inputs(graph: Graph) -> Graph:
    b = Builder(SIMPLIFY)
    inputs = {name: Value(*_at_the_edge(value)) for name, value in graph.inputs.items()}
    swapped = {value: _converted(b, inputs[name], value.spec) for name, value in graph.inputs.items()}
    return copy(graph, b, swapped).with_inputs(inputs)


def with_plain_outputs(graph: Graph) -> Graph:
    b = Builder(SIMPLIFY)
    outputs = {}
    for name, value in graph.outputs.items():
        b.origins = value.node.origins if value.node else ()
        outputs[name] = _converted(b, value, _at_the_edge(value))
    return graph.with_outputs(outputs)


def check_edges(graph: Graph) -> None:
    if not graph.inputs:
        raise RefusedError("Core ML needs a model to have an input")
    if empty := [f"`{name}`" for name, value in (*graph.inputs.items(), *graph.outputs.items()) if not value.size]:
        raise RefusedError(f"Core ML cannot take or give a tensor with no elements: {', '.join(empty)}")
