"""`--io native`: the transposes at a graph's edges become the caller's to apply, or to avoid."""

from dataclasses import dataclass, field

from edgekit.graph.axes import Perm, inverse, moves_data, permuted
from edgekit.graph.builder import Builder
from edgekit.graph.ir import Graph, Value
from edgekit.graph.ops import ELEMENTWISE
from edgekit.graph.rewriting import copy, rewrite
from edgekit.graph.rules.layout import SINK_TRANSPOSES
from edgekit.graph.rules.simplify import SIMPLIFY

_KEEP_AXES = (*ELEMENTWISE, "Pad", "ReflectPad", "Slice", "Concat")


@dataclass(frozen=True)
class EdgePerms:
    """By tensor name: the transpose to apply to an input on the way in, and to an output on the way out."""

    inputs: dict[str, Perm] = field(default_factory=dict)
    outputs: dict[str, Perm] = field(default_factory=dict)


def drop_edge_transposes(graph: Graph) -> tuple[Graph, EdgePerms]:
    perms = EdgePerms()
    for name in graph.inputs:
        if perm := _first_transpose(graph, graph.inputs[name]):
            turned = _with_input_transposed(graph, name, perm)
            if _elements_moved(_without_output_transposes(turned)[0]) < _elements_moved(
                _without_output_transposes(graph)[0]
            ):
                graph, perms.inputs[name] = turned, perm
    graph, outputs = _without_output_transposes(graph)
    return graph, EdgePerms(perms.inputs, outputs)


def _first_transpose(graph: Graph, start: Value) -> Perm | None:
    """The nearest transpose that the value reaches with its axes unchanged."""
    reached = {start}
    for node in graph.nodes:
        if reached.intersection(node.inputs):
            if node.op == "Transpose" and moves_data(node.inputs[0].shape, node["perm"]):
                return node["perm"]
            if node.op in _KEEP_AXES and node.output.rank == start.rank:
                reached.add(node.output)
    return None


def _with_input_transposed(graph: Graph, name: str, perm: Perm) -> Graph:
    old = graph.inputs[name]
    new = Value(old.dtype, permuted(old.shape, perm))
    b = Builder(SIMPLIFY)
    turned = copy(graph, b, {old: b.transpose(new, inverse(perm))}).with_inputs(graph.inputs | {name: new})
    return rewrite(turned, (*SIMPLIFY, *SINK_TRANSPOSES))


def _without_output_transposes(graph: Graph) -> tuple[Graph, dict[str, Perm]]:
    outputs, perms = dict(graph.outputs), {}
    for name, value in graph.outputs.items():
        # The caller reshapes after transposing, so a reshape behind the transpose goes too.
        last = reshape.inputs[0] if (reshape := value.made_by("Reshape")) else value
        if (transpose := last.made_by("Transpose")) and moves_data(transpose.inputs[0].shape, transpose["perm"]):
            outputs[name], perms[name] = transpose.inputs[0], transpose["perm"]
    return graph.with_outputs(outputs), perms


def _elements_moved(graph: Graph) -> int:
    transposes = (node for node in graph.nodes if node.op == "Transpose")
    return sum(node.output.size for node in transposes if moves_data(node.inputs[0].shape, node["perm"]))
