"""What calibration settles, and the quantized graph that follows from it for any set of lifted nodes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from edgekit.graph.builder import Builder
from edgekit.graph.ir import Graph, Node, Value
from edgekit.graph.quant_params import QuantParams, weight_position
from edgekit.graph.rewriting import copy
from edgekit.quantization.integer_tensors import sole_reader
from edgekit.quantization.masks import only_into_softmax
from edgekit.quantization.rounding import Rounded, rounded
from edgekit.quantization.scheme import FIXED_RANGES, Scheme
from edgekit.quantization.sites import SiteFinder, Sites
from edgekit.tensors import Array


@dataclass(frozen=True)
class QuantizationPlan:
    graph: Graph  # in floats
    scheme: Scheme
    weights: dict[Node, Rounded]
    wider: dict[Node, Rounded] = field(default_factory=dict)  # what a lifted node holds instead, if not floats
    grids: dict[Value, QuantParams] = field(default_factory=dict)
    floats: frozenset[Node] = frozenset()  # nodes that touch a value which no grid holds
    scales: dict[int, Array] = field(default_factory=dict)  # that have equalised `graph`

    @classmethod
    def uncalibrated(cls, graph: Graph, scheme: Scheme) -> "QuantizationPlan":
        """Weights rounded to the nearest level, which needs no samples."""
        graph = scheme.prepared(graph)
        weights = {
            node: found
            for sharers in sharing_weights(graph, scheme)
            for found in [rounded(sharers[0], scheme.weight_bits, scheme.highest_weight)]
            for node in sharers
        }
        return cls(graph, scheme, weights)

    @classmethod
    def sketch(cls, graph: Graph, scheme: Scheme) -> "QuantizationPlan":
        """The operators that calibration would choose, on made-up ranges: to be looked at, never to be shipped."""
        plan = cls.uncalibrated(graph, scheme)
        values = (*plan.graph.inputs.values(), *(value for node in plan.graph.nodes for value in node.outputs))
        grids = dict.fromkeys(values, QuantParams.covering(-8, 8, scheme.activation_bits, scheme.symmetric))
        fixed = {node.output: fixed_grid(node, scheme) for node in plan.graph.nodes if node.op in FIXED_RANGES}
        masking = frozenset(only_into_softmax(plan.graph))
        return replace(plan, grids=grids | fixed, floats=masking)

    def quantized(self, promoted: Collection[Node] = ()) -> Graph:
        finder = SiteFinder(self.graph, self.scheme)
        sites = finder.find({*self.floats, *promoted})
        grids = self._joined_grids(finder, sites)
        snapped_at_birth = sites.made_on_levels(self.scheme)
        arrays: dict[int, Value] = {}

        def snap(b: Builder, old: Value, new: Value) -> Value:
            clip = new.made_by("Clip") if old in snapped_at_birth and old.node not in sites.results else None
            return b.op("Quantize", clip.inputs[0] if clip and _implied(clip, grids[old]) else new, qparams=grids[old])

        def rebuild(b: Builder, node: Node, inputs: list[Value]) -> Sequence[Value]:
            marks: dict[str, object] = {}
            if node in sites.results:
                marks["integer"] = True
                inputs = [
                    snap(b, old, new) if node in sites.snapped.get(old, ()) and old not in snapped_at_birth else new
                    for old, new in zip(node.inputs, inputs, strict=True)
                ]
            if found := (self.wider if node in promoted else self.weights).get(node):
                marks["weights"] = found.grid
                if id(found) not in arrays:
                    arrays[id(found)] = b.constant(found.weights(node))
                inputs[weight_position(node)] = arrays[id(found)]
                if found.bias_shift is not None:
                    inputs[2] = b.add(inputs[2], found.bias_shift)
            results = zip(node.outputs, b.node(node.op, inputs, node.attrs | marks), strict=True)
            return [snap(b, old, new) if old in snapped_at_birth else new for old, new in results]

        return copy(self.graph, Builder(), rebuild=rebuild)

    def _joined_grids(self, finder: SiteFinder, sites: Sites) -> dict[Value, QuantParams]:
        """A part that only a concatenation reads takes its grid at once, so as not to be rounded twice."""
        grids = dict(self.grids)
        for node, result in reversed(sites.results.items()):
            for part in node.inputs if node.op == "Concat" else ():
                site = part if part in sites.snapped else finder.source(part)
                if part.data is None and self._leads_only_to(site, node) and not site.made_by(*FIXED_RANGES):
                    grids[site] = grids[result]
        return grids

    def _leads_only_to(self, value: Value, node: Node) -> bool:
        reader = sole_reader(self.graph, value)
        while reader and reader is not node and self.scheme.carries(reader):
            reader = sole_reader(self.graph, reader.output)
        return reader is node


def fixed_grid(node: Node, scheme: Scheme) -> QuantParams:
    least, most = (-1, 1) if scheme.symmetric else FIXED_RANGES[node.op]
    low = -(2 ** (scheme.activation_bits - 1))
    return QuantParams((most - least) / -(2 * low), 0 if least else low, low + scheme.symmetric, -low - 1)


def _implied(clip: Node, grid: QuantParams) -> bool:
    """Whether the grid clips as much by itself."""
    least, most = grid.bounds
    return bool(np.all([clip["low"] <= least + grid.scale * 0.51, most - grid.scale * 0.51 <= clip["high"]]))


def sharing_weights(graph: Graph, scheme: Scheme) -> list[list[Node]]:
    """The nodes whose weights can be held as levels, those with the same weights together."""
    groups: dict[object, list[Node]] = {}
    for node in filter(scheme.stores, graph.nodes):
        groups.setdefault((node.inputs[weight_position(node)], node.op, node.attrs.get("group")), []).append(node)
    return list(groups.values())
