"""Fits a graph's constants to the arithmetic that a candidate's device computes in."""

from edgekit.converters.base import Options, format_of
from edgekit.graph.ir import Graph
from edgekit.planning.candidates import arithmetic
from edgekit.quantization.guards import guarding_nodes, with_raised_guards
from edgekit.quantization.half import with_wide
from edgekit.quantization.masks import with_small_masks


def fitted_to_arithmetic(graph: Graph, options: Options) -> Graph:
    """With no mask or guard that fp16 would lose. An ARM CPU may compute an fp16 model in fp16 too."""
    if "fp16" not in (arithmetic(options), options.precision):
        return graph
    graph = with_small_masks(graph)
    if format_of(options.target).keeps_wide(options):
        return with_wide(graph, guarding_nodes(graph))
    return with_raised_guards(graph) if arithmetic(options) == "fp16" else graph
