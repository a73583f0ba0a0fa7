"""Fits a graph's constants to the arithmetic that a candidate's device computes in."""

from edgekit.converters.base import Candidate, arithmetic, format_of
from edgekit.graph.ir import Graph
from edgekit.quantization.guards import guarding_nodes, with_raised_guards
from edgekit.quantization.half import keep_in_fp32
from edgekit.quantization.masks import with_small_masks


def fitted_to_arithmetic(graph: Graph, candidate: Candidate) -> Graph:
    """With no mask or guard that fp16 would lose. An ARM CPU may compute an fp16 model in fp16 too."""
    if "fp16" not in (arithmetic(candidate), candidate.precision):
        return graph
    graph = with_small_masks(graph)
    if format_of(candidate.target).mixes_in_fp32(candidate):
        return keep_in_fp32(graph, guarding_nodes(graph))
    return with_raised_guards(graph) if arithmetic(candidate) == "fp16" else graph
