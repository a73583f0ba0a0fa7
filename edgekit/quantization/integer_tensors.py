"""Reads a planned graph as a format must: which values are held as levels, and which nodes compute on them.

Lowering may move or split what the plan marked. A node whose marks no longer fit simply computes in floats.
"""

from dataclasses import dataclass

from edgekit.graph.ir import Graph, Node, Value
from edgekit.graph.quant_params import QuantParams, weight_position
from edgekit.quantization.scheme import LAYERS, Scheme


@dataclass(frozen=True)
class IntegerTensors:
    grids: dict[Value, QuantParams]  # results of a Quantize, and of the operators that carry those
    integer: set[Node]  # the nodes that compute on levels


def find_integer_tensors(graph: Graph, scheme: Scheme) -> IntegerTensors:
    found = IntegerTensors({}, set())
    for node in graph.nodes:
        if node.op == "Quantize":
            found.grids[node.output] = node["qparams"]
        elif scheme.carries(node) and node.inputs[0] in found.grids:
            found.grids[node.output] = found.grids[node.inputs[0]]
        elif node.op == "Concat" and node.op in scheme.carried and (grid := _shared_grid(node, found.grids)):
            found.grids[node.output] = grid
        elif node.attrs.get("integer") and scheme.computes(node) and (node.op not in LAYERS or "weights" in node.attrs):
            reads_levels = all(value in found.grids for value in node.inputs if value.data is None)
            if reads_levels and (not scheme.gives_integers(node) or quantizer_of(graph, node)):
                found.integer.add(node)
    return found


def _shared_grid(node: Node, grids: dict[Value, QuantParams]) -> QuantParams | None:
    grid, *others = {grids.get(part) for part in node.inputs if part.data is None}
    constants = (part.data for part in node.inputs if part.data is not None)
    return grid if grid and not others and all((grid.fake_quantize(data) == data).all() for data in constants) else None


def edge_qparams(graph: Graph, scheme: Scheme) -> dict[Value, QuantParams]:
    """The outputs that are computed as levels, and the inputs that are only ever snapped to one grid."""
    grids = find_integer_tensors(graph, scheme).grids
    found = {value: grids[value] for value in graph.outputs.values() if value in grids}
    for value in graph.inputs.values():
        if (reader := sole_reader(graph, value)) and reader.op == "Quantize":
            found[value] = reader["qparams"]
    return found


def narrow_values(graph: Graph, scheme: Scheme) -> dict[Value, float]:
    """The bytes that an element takes in memory, for each value that is never held as floats."""
    levels = find_integer_tensors(graph, scheme)
    widths: dict[Value, float] = {value: grid.dtype.itemsize for value, grid in levels.grids.items()}
    for node in graph.nodes:
        if "weights" in node.attrs and (node in levels.integer or node.op in scheme.kept_narrow):
            widths[node.inputs[weight_position(node)]] = node["weights"].bits / 8
        if node in levels.integer and scheme.gives_integers(node) and (quantize := quantizer_of(graph, node)):
            widths |= dict.fromkeys((node.output, quantize.inputs[0]), 0)  # it writes the levels at once
    return widths


def quantizer_of(graph: Graph, node: Node) -> Node | None:
    """The Quantize that alone takes the node's result, at most a Clip later."""
    reader = sole_reader(graph, node.output)
    if reader and reader.op == "Clip":
        reader = sole_reader(graph, reader.output)
    return reader if reader and reader.op == "Quantize" else None


def sole_reader(graph: Graph, value: Value) -> Node | None:
    readers = graph.readers[value]
    return readers[0] if readers and graph.uses(value) == 1 else None
