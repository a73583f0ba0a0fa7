"""Carries a plan through MNN's converter, which renames what it fuses, and mishandles ONNX's quantized operators.

It is given a float graph with tags: numbers that no model has, by which the places are found again in its result.
A value on a grid passes through a leaky ReLU whose slope is a tag. A layer's weights are a tag and then zeros.
"""

from collections.abc import Container
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from edgekit.converters.mnn.net import Operator
from edgekit.converters.mnn.tables import rows_from_levels
from edgekit.graph.axes import no_pads
from edgekit.graph.builder import Builder
from edgekit.graph.ir import FLOAT, Graph, Node, Origin, Value
from edgekit.graph.quant_params import QuantParams, WeightQuantParams, quantize_weights, without_marks
from edgekit.graph.rewriting import copy
from edgekit.quantization.integer_tensors import find_integer_tensors, quantizer_of
from edgekit.quantization.scheme import Scheme
from edgekit.tensors import Array

FIRST_TAG = -(2**23 + 4321)  # float32 holds the whole numbers from here to -2**24
# These keep their input's grid, but not in MNN's kernels for levels: on x86 its maximum misreads their signs, and its
# resize misplaces batches.
_BY_FLOATS = ("MaxPool", "Upsample")
_ONE_PIXEL: dict[str, Any] = {"strides": (1, 1), "dilations": (1, 1), "pads": no_pads(2), "group": 1}


class Site(NamedTuple):
    grid: QuantParams | None  # none, where levels must become floats
    maker: Node | None = None  # the node that is to give the value by working on levels


class Layer(NamedTuple):
    levels: Array  # in a convolution's order
    grid: WeightQuantParams
    origin: Origin


@dataclass
class Tags:
    resizable: bool = False
    sites: dict[float, Site] = field(default_factory=dict)
    layers: dict[float, Layer] = field(default_factory=dict)

    def site(self, b: Builder, x: Value, site: Site) -> Value:
        self.sites[tag := float(FIRST_TAG - len(self.sites))] = site
        return b.op("LeakyRelu", x, alpha=tag)

    def layer(self, b: Builder, node: Node, x: Value, bias: Value, integer: bool) -> Value:
        """As a convolution, whichever it is."""
        levels, grid, window = quantize_weights(node), node["weights"], without_marks(node.attrs)
        if node.op == "Dense":
            levels, window, x = levels.T[:, :, None, None], _ONE_PIXEL, b.reshape(x, (-1, x.shape[-1], 1, 1))
        channels = len(levels)
        pixels = 1 if self.resizable else node.output.size // channels  # with an open axis, it may be any number
        if integer and window["group"] == 1 and _last_pixel_goes_wrong(pixels, channels):
            spare = (0, -channels % 8)
            levels, bias = np.pad(levels, (spare, *no_pads(levels.ndim - 1))), b.pad(bias, (spare,))
            grid = replace(grid, scales=np.pad(grid.scales, spare, mode="edge"))
        self.layers[tag := float(FIRST_TAG - len(self.layers))] = Layer(levels, grid, node.origin)
        weights = np.zeros(levels.shape, FLOAT)
        weights.flat[0] = tag
        y = b.op("Conv", x, b.constant(weights), bias, **window)
        return b.reshape(b.slice(y, 1, range(channels)), node.output.shape)


def _last_pixel_goes_wrong(pixels: int, channels: int) -> bool:
    """On ARM cores with i8mm, the kernel for one last pixel of one last block of four stores the wrong register."""
    return pixels % 2 == 1 and -(-channels // 4) % 2 == 1


def tagged(graph: Graph, scheme: Scheme, resizable: bool = False) -> tuple[Graph, Tags]:
    b, tags, levels = Builder(), Tags(resizable), find_integer_tensors(graph, scheme)
    makers = {quantizer_of(graph, node): node for node in levels.integer}
    # A kernel clamps its levels anyway, so a Clip before its Quantize only narrows the bounds.
    clips = {node.inputs[0].node for node, maker in makers.items() if node and maker.op != "Concat"} - levels.integer

    def rebuild(b: Builder, node: Node, inputs: list[Value]) -> list[Value]:
        if node in clips:
            return inputs
        if node.op == "Quantize" and scheme.computed:
            grid, clip = node["qparams"], node.inputs[0].node
            if clip and clip in clips:
                low, high = grid.quantize(np.array([clip["low"], clip["high"]], FLOAT)).tolist()
                grid = grid._replace(low=low, high=high)
            return [tags.site(b, inputs[0], Site(grid, makers.get(node)))]
        if "weights" in node.attrs and scheme.stores(node):
            if node.op == "Gather":
                return [rows_from_levels(b, node, inputs[1])]
            return [tags.layer(b, node, inputs[0], inputs[2], node in levels.integer)]
        results = b.node(node.op, inputs, node.attrs)
        if node.output in levels.grids:
            return [tags.site(b, results[0], Site(levels.grids[node.output], None if node.op in _BY_FLOATS else node))]
        return list(results)

    result = copy(graph, b, rebuild=rebuild)
    on_grids = (name for name, value in graph.outputs.items() if value in levels.grids)
    floats = {name: tags.site(b, result.outputs[name], Site(None)) for name in on_grids if scheme.computed}
    return result.with_outputs(result.outputs | floats), tags


def without_tags(ops: list[Operator], tags: Container[Operator], removed: Container[Operator]) -> list[Operator]:
    """Those that are not removed become plain copies."""
    kept, same = [], dict[int, int]()
    for op in ops:
        op.inputs = [same.get(tensor, tensor) for tensor in op.inputs]
        if op in removed:
            same[op.outputs[0]] = op.inputs[0]
        else:
            kept.append(op.copying(op.inputs[0], op.outputs[0]) if op in tags else op)
    return kept
