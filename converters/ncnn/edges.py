"""A graph's inputs and outputs as ncnn can hold them: floats of rank 1 to 4, with no batch axis."""

import math

from edgekit.converters.ncnn.emitter import MAX_RANK
from edgekit.errors import RefusedError
from edgekit.graph.builder import Builder
from edgekit.graph.ir import BOOL, FLOAT, Graph, Value
from edgekit.graph.rewriting import copy
from edgekit.graph.rules.simplify import SIMPLIFY
from edgekit.tensors import Shape


def _blob_shape(shape: Shape) -> Shape:
    shape = shape[1:] if shape[:1] == (1,) else shape
    if len(shape) > MAX_RANK:
        return (math.prod(shape[: 1 - MAX_RANK]), *shape[1 - MAX_RANK :])
    return shape or (1,)


def with_blob_inputs(graph: Graph) -> Graph:
    b = Builder(SIMPLIFY)
    inputs = {name: Value(FLOAT, _blob_shape(value.shape)) for name, value in graph.inputs.items()}
    swapped = {}
    for name, old in graph.inputs.items():
        typed = b.greater(inputs[name], 0) if old.dtype == BOOL else b.cast(inputs[name], old.dtype)
        swapped[old] = b.reshape(typed, old.shape)
    return copy(graph, b, swapped).with_inputs(inputs)


def with_blob_outputs(graph: Graph) -> Graph:
    if empty := [f"`{name}`" for name, value in graph.outputs.items() if not value.size]:
        raise RefusedError(f"ncnn cannot express {', '.join(empty)}: it has no tensors without elements")
    b = Builder(SIMPLIFY)
    outputs = {name: b.reshape(b.cast(x, FLOAT), _blob_shape(x.shape)) for name, x in graph.outputs.items()}
    return graph.with_outputs(outputs)
