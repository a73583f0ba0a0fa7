"""Float inputs in place of 8-bit ones, for runtimes in which the cast would be missing or slow."""

import numpy as np

from edgekit.graph.builder import Builder
from edgekit.graph.ir import FLOAT, Graph, Node, Value
from edgekit.graph.rewriting import copy


def with_pixels_as_floats(graph: Graph) -> Graph:
    """Applies to each uint8 input that the graph only casts to float. The caller then casts it."""
    inputs, floats = dict(graph.inputs), dict[Node, Value]()
    for name, value in graph.inputs.items():
        casts = [node for node in graph.readers[value] if node.op == "Cast" and node["dtype"] == FLOAT]
        if value.dtype == np.uint8 and casts and len(casts) == graph.uses(value):
            inputs[name] = Value(FLOAT, value.shape)
            floats |= dict.fromkeys(casts, inputs[name])
    if not floats:
        return graph
    return copy(
        graph,
        Builder(),
        rebuild=lambda b, node, new: [floats[node]] if node in floats else b.node(node.op, new, node.attrs),
    ).with_inputs(inputs)
