"""Decides which nodes run in integers, and so which activations must be quantized."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from edgekit.graph.ir import Graph, Node, Value
from edgekit.quantization.integer_tensors import sole_reader
from edgekit.quantization.scheme import FIXED_RANGES, LAYERS, Scheme

PRODUCTS = (*LAYERS, "MatMul")


@dataclass(frozen=True)
class Sites:
    results: dict[Node, Value]  # each integer node in running order, with its result: after a Clip, if one is fused
    activations: dict[Value, list[Node]]  # each value that takes a Quantize, with the integer nodes that need it

    def integer_results(self, scheme: Scheme) -> set[Value]:
        return {result for node, result in self.results.items() if scheme.gives_integers(node)}


class SiteFinder:
    def __init__(self, graph: Graph, scheme: Scheme) -> None:
        self.graph, self.scheme = graph, scheme
        capable = {node for node in graph.nodes if scheme.computes(node)}
        self._passthrough = {node for node in graph.nodes if scheme.integer_results and scheme.passes_through(node)}
        self._results: dict[Node, Value] = {}
        for node in graph.nodes:
            if node in capable and node not in self._passthrough:
                self._results[node] = node.output
                can_fuse = scheme.gives_integers(node) and node.op not in ("Clip", *FIXED_RANGES)
                if can_fuse and (reader := sole_reader(graph, node.output, "Clip")):
                    self._results[node] = reader.output
                    capable.discard(reader)

    def find(self, floats: Collection[Node] = ()) -> Sites:
        """Every product but `floats`, and the other operators that join two products with no float operator between."""
        allowed = {node: result for node, result in self._results.items() if node not in floats}
        joining = self._between_products(allowed) if self.scheme.integer_results else set()
        results = {node: result for node, result in allowed.items() if node.op in PRODUCTS or node in joining}
        activations: dict[Value, list[Node]] = defaultdict(list)
        for node, result in results.items():
            for value in node.inputs:
                if value.data is None:
                    source = self.source(value)
                    is_integer = source in activations and results.get(activations[source][0]) is source
                    activations[source if is_integer else value].append(node)
            if self.scheme.gives_integers(node):
                activations[result].append(node)
        return Sites(results, dict(activations))

    def source(self, value: Value) -> Value:
        """The value whose integers reach this one through pass-through operators."""
        while value.node in self._passthrough:
            assert value.node
            value = value.node.inputs[0]
        return value

    def _between_products(self, allowed: dict[Node, Value]) -> set[Node]:
        after: set[Value] = set()
        for node, result in allowed.items():
            follows = node.op in PRODUCTS or any(self.source(value) in after for value in node.inputs)
            if follows and self.scheme.gives_integers(node):
                after.add(result)
        before: set[Value] = set()
        for node, result in reversed(allowed.items()):
            if node.op in PRODUCTS or result in before:
                before.update(map(self.source, node.inputs))
        return {node for node, result in allowed.items() if result in after and result in before}
