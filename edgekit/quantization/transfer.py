"""A plan for the same model at another input size. The weights are the same levels, so they can be stored once."""

from collections.abc import Collection

from edgekit.errors import RefusedError
from edgekit.graph.ir import Graph, Node
from edgekit.quantization.equalise import with_scales
from edgekit.quantization.plan import QuantizationPlan


def quantized_alike(plan: QuantizationPlan, promoted: Collection[Node], graph: Graph) -> Graph:
    """`graph` is in floats, as the plan's own was before calibration."""
    unlike = RefusedError("its operators differ between the sizes, so one calibration cannot serve them all")
    try:
        graph = with_scales(plan.scheme.prepared(graph), plan.scheme, plan.scales)
    except (IndexError, ValueError):
        raise unlike from None
    if [node.op for node in graph.nodes] != [node.op for node in plan.graph.nodes]:
        raise unlike
    twins = dict(zip(plan.graph.nodes, graph.nodes, strict=True))
    values = dict(zip(plan.graph.inputs.values(), graph.inputs.values(), strict=True))
    values |= {
        own: twin for node, other in twins.items() for own, twin in zip(node.outputs, other.outputs, strict=True)
    }
    alike = QuantizationPlan(
        graph,
        plan.scheme,
        {twins[node]: found for node, found in plan.weights.items()},
        {twins[node]: found for node, found in plan.wider.items()},
        {values[value]: grid for value, grid in plan.grids.items() if value in values},
        frozenset(twins[node] for node in plan.floats),
    )
    return alike.quantized({twins[node] for node in promoted})
