"""A graph's inputs and outputs as ncnn can hold them: floats of rank 1 to 4, with no batch axis."""

import math

from edgekit.converters.ncnn.emitter import MAX_RANK
from edgekit.graph.builder import Builder
from edgekit.graph.ir import BOOL, FLOAT, Graph, Origin, Value
from edgekit.graph.rewriting import copy
from edgekit.graph.rules.simplify import SIMPLIFY
from edgekit.tensors import Shape, Spec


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
    b = Builder(SIMPLIFY)
    outputs = {}
    for name, x in graph.outputs.items():
        b.origins = (Origin(name, "output"),)
        if x.size:
            outputs[name] = b.reshape(b.cast(x, FLOAT), _blob_shape(x.shape))
        else:  # a node, so that it is refused along with any others
            reason = f"`{name}` has no elements, and ncnn takes an empty result for a failure"
            outputs[name] = b.op("Foreign", results=(Spec(FLOAT, (1,)),), reason=reason)
    return graph.with_outputs(outputs)
