from collections.abc import Sequence
from pathlib import Path

from edgekit.converters.base import Candidate, Entry, Format, UnlikeSizesError, numbered
from edgekit.converters.coreml import elementwise, images, movement, reductions  # noqa: F401 - they register
from edgekit.converters.coreml.decompositions import DECOMPOSITIONS, scaled_sum_as_mean
from edgekit.converters.coreml.deployment import IOS_17, IOS_18, deployment_target
from edgekit.converters.coreml.element_types import check_edges, int32_throughout, with_plain_inputs, with_plain_outputs
from edgekit.converters.coreml.emitter import SUPPORT, Emitter
from edgekit.converters.coreml.program import edge_names
from edgekit.converters.coreml.scheme import scheme
from edgekit.converters.coreml.vendor import write_package
from edgekit.graph.ir import Graph
from edgekit.graph.passes.edges import with_pixels_as_floats
from edgekit.graph.rules.canonical import transpose_as_reshape
from edgekit.graph.rules.decompose import boxes_by_centres, one_class_at_a_time
from edgekit.graph.support import legalise
from edgekit.isolation import isolated
from edgekit.quantization.fp16.placement import fp16_nodes

_PACKAGE = "model.mlpackage"


def _lower(graph: Graph, candidate: Candidate) -> Graph:
    graph = with_pixels_as_floats(graph)  # a cast from int32 would stay on the CPU
    graph = with_plain_outputs(int32_throughout(graph))
    return legalise(graph, SUPPORT, (scaled_sum_as_mean,), (*DECOMPOSITIONS, boxes_by_centres, one_class_at_a_time))


def _finish(graph: Graph, candidate: Candidate) -> Graph:
    # Only now, because a transpose left to the caller applies to an input in its original shape.
    return legalise(with_plain_inputs(graph), SUPPORT, (transpose_as_reshape,), DECOMPOSITIONS)


def _write(graphs: Sequence[Graph], candidate: Candidate, folder: Path) -> list[Entry]:
    version, system = deployment_target(candidate)
    if len(graphs) > 1 and version < IOS_18:
        raise UnlikeSizesError(f"on {system} a package holds only one size; raise the profile's `os_version`")
    functions, fp32_ops = {}, ["LSTM"] if version < IOS_17 else []  # `lstm` had no fp16 form at first
    for index, graph in enumerate(graphs):
        check_edges(graph)
        in_fp16 = set() if candidate.precision == "fp32" else fp16_nodes(graph, fp32_ops)
        functions[numbered("size", index) if index else "main"] = Emitter(graph, in_fp16, version).program()
    isolated(write_package, functions, version, folder / _PACKAGE)
    return [((_PACKAGE,), name) for name in functions]


FORMAT = Format(
    SUPPORT,
    lambda _: ("fp32", "fp16", "int8", "w8", "w4"),
    _lower,
    _write,
    _finish,
    oldest_runtime=lambda _, candidate: deployment_target(candidate).name,
    edge_names=edge_names,
    scheme=scheme,
    mixes_in_fp32=lambda _: True,
)
