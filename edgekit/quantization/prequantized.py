"""Marks a model that arrives quantized for one scheme, with the model's own scales and no calibration."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgekit.graph.axes import no_pads
from edgekit.graph.builder import Builder, Replacement, Rule
from edgekit.graph.imported import Prequantized
from edgekit.graph.ir import Graph, Node, Value
from edgekit.graph.ops import SELECTIONS
from edgekit.graph.passes.normalise import normalise
from edgekit.graph.quant_params import QuantParams, constant_qparams, weight_position
from edgekit.graph.rewriting import copy, rewrite
from edgekit.quantization.integer_tensors import find_integer_tensors, quantizer_of
from edgekit.quantization.own_weights import own_weights
from edgekit.quantization.plan import sharing_weights
from edgekit.quantization.rounding import Rounded
from edgekit.quantization.scheme import FIXED_RANGES, LAYERS, Scheme
from edgekit.tensors import Array


@dataclass(frozen=True)
class OwnScales:
    graph: Graph
    rounded_again: int  # channels of weights that no symmetric 8-bit grid holds exactly

    @property
    def note(self) -> str:
        kept = "the model arrived quantized, and its own scales were kept"
        changed = f", except in {self.rounded_again} channels of weights that did not fit symmetric int8"
        return kept + changed if self.rounded_again else kept


def keep_own_scales(prequantized: Prequantized, scheme: Scheme) -> OwnScales:
    graph = scheme.prepared(normalise(prequantized.graph))
    if scheme.integer_results:
        graph = rewrite(graph, [Rule(("Quantize",), lambda b, node: _snapped_sooner(b, node, scheme))])
    marker = _Marker(graph, scheme, prequantized)
    graph = copy(graph, Builder(), rebuild=marker.rebuild)
    return OwnScales(_without_lone_grids(graph, scheme) if scheme.integer_results else graph, marker.rounded_again)


def _spelt_out(b: Builder, x: Value, grid: QuantParams) -> Value:
    return b.mul(
        b.clip(b.op("Round", b.div(x, grid.scale)), grid.low - grid.zero_point, grid.high - grid.zero_point), grid.scale
    )


def _without_lone_grids(graph: Graph, scheme: Scheme) -> Graph:
    """Such a format may round only beside its integer operators, but the model may count on a grid to clip."""
    levels = find_integer_tensors(graph, scheme)
    needed = {quantizer_of(graph, node) for node in levels.integer} | levels.integer
    for node in reversed(graph.nodes):
        if node in needed and node.op != "Quantize":
            needed.update(x.node for x in node.inputs if x in levels.grids)

    def rebuild(b: Builder, node: Node, inputs: list[Value]) -> Sequence[Value]:
        lone = node.op == "Quantize" and node not in needed
        return [_spelt_out(b, inputs[0], node["qparams"])] if lone else b.node(node.op, inputs, node.attrs)

    return copy(graph, Builder(), rebuild=rebuild)


def _snapped_sooner(b: Builder, node: Node, scheme: Scheme) -> Replacement:
    """A Quantize moves up to the operator that is to give its levels, and goes where it finds them made."""
    (x,), grid = node.inputs, node["qparams"]
    if (earlier := x.made_by("Quantize")) and earlier["qparams"] == grid:
        return x
    if (clip := x.made_by("Clip")) and clip["low"] <= grid.bounds[0] and grid.bounds[1] <= clip["high"]:
        return b.like(node, clip.inputs[0]) if b.fusable(x, "Clip") else None
    if x.node and scheme.carries(x.node) and b.fusable(x, x.node.op):
        source = x.node.inputs[0]
        if b.uses[source] <= 1 or _grid_behind(source) == grid:
            return b.like(x.node, b.like(node, source))
    return x if _grid_behind(x, scheme.carried) == grid else None


def _grid_behind(value: Value, through: Sequence[str] = (*SELECTIONS, "Pad")) -> QuantParams | None:
    """The grid that the value lies on, because it holds only elements of snapped values."""
    while (node := value.made_by(*through)) and node.op != "Concat" and not node.attrs.get("value"):
        value = node.inputs[0]
    if (concat := value.made_by("Concat")) and len(
        grids := {_grid_behind(part, through) for part in concat.inputs}
    ) == 1:
        return grids.pop()
    return quantize["qparams"] if (quantize := value.made_by("Quantize")) else None


class _Marker:
    def __init__(self, graph: Graph, scheme: Scheme, prequantized: Prequantized) -> None:
        self._graph, self._scheme = graph, scheme
        self._held = find_integer_tensors(graph, scheme).grids
        self._unsnapped: dict[Value, Value] = {}
        self._weights: dict[Node, Rounded] = {}
        self.rounded_again = 0
        for nodes in sharing_weights(graph, scheme):
            grids = {node: grid for node in nodes if node.op in LAYERS and (grid := _grid_behind(node.inputs[0]))}
            if found := own_weights(nodes[0], prequantized.weight_scales, grids):
                self._weights |= dict.fromkeys(nodes, found[0])
                self.rounded_again += found[1]

    def rebuild(self, b: Builder, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op == "Quantize":
            self._unsnapped[node.output] = inputs[0]
            return [self._snap(b, inputs[0], node["qparams"])]
        attrs = dict(node.attrs)
        if found := self._weights.get(node):
            inputs[weight_position(node)], attrs["weights"] = b.constant(found.weights(node)), found.grid
        if grids := self._integer_grids(node):
            attrs["integer"] = True
            for position, grid in grids.items():
                if not self._fits(grid):
                    return [self._centred(b, node, inputs, attrs, grid)]
                if node.inputs[position] not in self._held:
                    inputs[position] = self._snap(b, inputs[position], grid)
        return b.node(node.op, inputs, attrs)

    def _has_bits(self, grid: QuantParams) -> bool:
        return bool(self._scheme.computed) and 8 * grid.dtype.itemsize == self._scheme.activation_bits

    def _fits(self, grid: QuantParams) -> bool:
        return self._has_bits(grid) and not (self._scheme.symmetric and grid.zero_point)

    def _snap(self, b: Builder, x: Value, grid: QuantParams) -> Value:
        if self._fits(grid):
            return b.op("Quantize", x, qparams=grid._replace(low=-grid.high) if self._scheme.symmetric else grid)
        return _spelt_out(b, x, grid)

    def _integer_grids(self, node: Node) -> dict[int, QuantParams]:
        """Those of the node's varying inputs by position, if it can compute on levels without any further rounding."""
        scheme, is_layer = self._scheme, node.op in LAYERS
        if not scheme.computes(node) or (is_layer and node not in self._weights):
            return {}
        usable = self._has_bits if node.op in ("Conv", "Dense") and not scheme.integer_results else self._fits
        varying = [position for position, x in enumerate(node.inputs) if x.data is None]
        grids = {at: grid for at in varying if (grid := _grid_behind(node.inputs[at])) and usable(grid)}
        if len(grids) < len(varying):
            return {}
        if not scheme.gives_integers(node):
            return grids if is_layer or len(grids) == len(node.inputs) else {}
        if not (quantize := quantizer_of(self._graph, node)) or not self._fits(result := quantize["qparams"]):
            return {}
        if node.op in FIXED_RANGES and result.scale != np.ptp(FIXED_RANGES[node.op]) / 2**scheme.activation_bits:
            return {}
        constants = [x.data for x in node.inputs if x.data is not None and not is_layer]
        return grids if all(_lies_on(constant_qparams(data, result), data) for data in constants) else {}

    def _centred(
        self, b: Builder, node: Node, inputs: list[Value], attrs: dict[str, object], grid: QuantParams
    ) -> Value:
        """Layer(x, W, c) = Layer(x - t, W, c + W t), with the t that puts x's levels around zero.

        A symmetric grid is one level short, and gives up the highest: the lowest is where a ReLU leaves most values.
        """
        x, weight, bias = self._unsnapped.get(node.inputs[0], inputs[0]), *inputs[1:]
        assert weight.data is not None
        if node.op == "Conv":  # its padding must be shifted too
            x, attrs["pads"] = b.pad(x, node["pads"]), no_pads(x.rank - 2)
        shift = grid.scale * (grid.low - grid.zero_point + grid.high)
        sums = weight.data.sum(0 if node.op == "Dense" else tuple(range(1, weight.rank)), np.float64)
        centred = self._snap(b, b.add(x, -shift), grid._replace(zero_point=0))
        return b.op(node.op, centred, weight, b.add(bias, sums * shift), **attrs)


def _lies_on(grid: QuantParams, data: Array) -> bool:
    return bool(np.abs(grid.fake_quantize(data) - data).max() < 1e-3 * grid.scale)
