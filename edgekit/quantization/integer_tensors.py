"""Finds which values of a quantized graph are stored as integers, and which nodes compute in integers.

Lowering may move or split what the plan marked. A node whose marks no longer fit simply computes in floats.
"""

from dataclasses import dataclass

from edgekit.graph.ir import Graph, Node, Value
from edgekit.graph.quant_params import QuantParams, weight_position
from edgekit.quantization.scheme import LAYERS, Scheme


@dataclass(frozen=True)
class IntegerTensors:
    qparams: dict[Value, QuantParams]  # results of a Quantize, and of the operators that pass those through
    integer: set[Node]  # the nodes that compute in integers


def find_integer_tensors(graph: Graph, scheme: Scheme | None) -> IntegerTensors:
    found = IntegerTensors({}, set())
    if not scheme:
        return found
    for node in graph.nodes:
        if node.op == "Quantize":
            found.qparams[node.output] = node["qparams"]
        elif scheme.passes_through(node) and node.inputs[0] in found.qparams:
            found.qparams[node.output] = found.qparams[node.inputs[0]]
        elif node.op == "Concat" and node.op in scheme.passthrough_ops and (shared := _common(node, found.qparams)):
            found.qparams[node.output] = shared
        elif node.attrs.get("integer") and scheme.computes(node) and (node.op not in LAYERS or "weights" in node.attrs):
            reads_integers = all(value in found.qparams for value in node.inputs if value.data is None)
            if reads_integers and (not scheme.gives_integers(node) or quantizer_of(graph, node)):
                found.integer.add(node)
    return found


def _common(node: Node, qparams_map: dict[Value, QuantParams]) -> QuantParams | None:
    qparams, *others = {qparams_map.get(part) for part in node.inputs if part.data is None}
    constants = (part.data for part in node.inputs if part.data is not None)
    is_exact = qparams and all((qparams.fake_quantize(data) == data).all() for data in constants)
    return qparams if is_exact and not others else None


def edge_qparams(graph: Graph, scheme: Scheme) -> dict[Value, QuantParams]:
    """The outputs that are computed in integers, and the inputs whose only reader is a Quantize."""
    qparams_map = find_integer_tensors(graph, scheme).qparams
    found = {value: qparams_map[value] for value in graph.outputs.values() if value in qparams_map}
    for value in graph.inputs.values():
        if reader := sole_reader(graph, value, "Quantize"):
            found[value] = reader["qparams"]
    return found


def bytes_per_element(graph: Graph, scheme: Scheme) -> dict[Value, float]:
    """The bytes that an element takes in memory, for each value that is never held as floats."""
    quantized = find_integer_tensors(graph, scheme)
    widths: dict[Value, float] = {value: qparams.dtype.itemsize for value, qparams in quantized.qparams.items()}
    for node in graph.nodes:
        if "weights" in node.attrs and (node in quantized.integer or node.op in scheme.compressed_ops):
            widths[node.inputs[weight_position(node)]] = node["weights"].bits / 8
        if node in quantized.integer and scheme.gives_integers(node) and (quantize := quantizer_of(graph, node)):
            widths |= dict.fromkeys((node.output, quantize.inputs[0]), 0)  # it writes integers directly
    return widths


def quantizer_of(graph: Graph, node: Node) -> Node | None:
    """The Quantize that alone takes the node's result, at most a Clip later."""
    clip = sole_reader(graph, node.output, "Clip")
    return sole_reader(graph, (clip or node).output, "Quantize")


def sole_reader(graph: Graph, value: Value, *ops: str) -> Node | None:
    """The node that is the value's only use, if it is one of `ops` or none is given."""
    readers = graph.readers[value]
    return readers[0] if readers and graph.uses(value) == 1 and (not ops or readers[0].op in ops) else None
