"""Layers with constant weights, in the three forms that ncnn loads: floats, int8, and levels widened on loading."""

import numpy as np

from edgekit.converters.ncnn.emitter import Emitter, data_of
from edgekit.converters.ncnn.network import MASK, NO_WINOGRAD, Blob, Params, Weight
from edgekit.graph.axes import is_padded
from edgekit.graph.ir import FLOAT, Node, Value
from edgekit.graph.quant_params import quantize_weights
from edgekit.tensors import Array, Shape

_INT8, _REQUANTIZED = 8, 100  # the id of `int8_scale_term`, and what it gains when the result is levels too
_LARGEST_WINOGRAD_SUM = 2**31 // 576  # it holds 576 times each sum in 32 bits


def is_one_pixel(conv: Node) -> bool:
    x, weight, _ = conv.inputs
    return x.shape[1:] == weight.shape[1:] and x.size == x.shape[1] and not is_padded(conv["pads"])


def weighted(e: Emitter, node: Node, kind: str, x: Blob, shape: Shape, params: Params) -> None:
    """Add the layer with its weights, its bias and whatever it can fuse."""
    steps = _own_steps(e, node, kind) if e.holds_levels(node) else None
    if steps is not None and steps.size < node.inputs[2].size:
        weights, stored = _weights(e, node, steps)
        _rescale(e, node, e.layer(kind, [x], shape, {**params, **stored}, weights), steps)
        return
    output, activation = e.fuse_activation(node)
    (weight, *scales), stored = _weights(e, node, steps)
    params = {**params, **stored, **activation, 1 if kind == "InnerProduct" else 5: 1}
    if node in e.levels.integer and kind != "InnerProduct" and (quantize := _only_for_convolutions(e, output)):
        params[_INT8] = _REQUANTIZED + 1
        scales.append(_scales(quantize["qparams"].scale))
    e.bind(output, e.layer(kind, [x], shape, params, [weight, Weight(data_of(node.inputs[2])), *scales]))


def _own_steps(e: Emitter, node: Node, kind: str) -> Array:
    """The steps that the layer applies by itself: a palette has one, and a grouped convolution one a group."""
    steps = node["weights"].scales
    count = 1 if node not in e.levels.integer else node["group"] if kind == "ConvolutionDepthWise" else steps.size
    return steps.reshape(count, -1).max(axis=1)


def _weights(e: Emitter, node: Node, steps: Array | None) -> tuple[list[Weight], Params]:
    """The layer's arrays but for its bias, and the settings that describe them."""
    if steps is None:
        return [e.weight(_outputs_first(node, data_of(node.inputs[1])))], {}
    levels = _outputs_first(node, quantize_weights(node))
    if node not in e.levels.integer:
        return [Weight(levels, tagged=True, step=steps.item())], {}
    weights = [Weight(levels, tagged=True), _scales(steps), _scales(e.levels.grids[node.inputs[0]].scale)]
    return weights, {_INT8: 1} | ({MASK: NO_WINOGRAD} if _may_overflow_winograd(node, levels) else {})


def _outputs_first(node: Node, weight: Array) -> Array:
    if node.op == "ConvTranspose":
        return weight.reshape(node["group"], -1, *weight.shape[1:]).swapaxes(1, 2)
    return weight.T if node.op == "Dense" else weight


def _scales(steps: Array | float) -> Weight:
    return Weight(1 / np.asarray(steps, FLOAT).reshape(-1))


def _rescale(e: Emitter, node: Node, x: Blob, own_steps: Array) -> None:
    """The layer has fewer steps than channels. A BatchNorm makes up for that: unlike Scale, it has fp16 kernels."""
    ratios = node["weights"].scales.reshape(own_steps.size, -1) / own_steps[:, None]
    mean, variance, bias = np.zeros_like(ratios), np.ones_like(ratios), data_of(node.inputs[2])
    e.bind(node.output, e.apply("BatchNorm", x, {0: ratios.size}, [*map(Weight, (ratios, mean, variance, bias))]))


def _only_for_convolutions(e: Emitter, value: Value) -> Node | None:
    """The Quantize through which int8 convolutions, and nothing else, read the value."""
    if not (quantize := e.only_reader(value, "Quantize")):
        return None
    readers = e.graph.readers[quantize.output]
    takers = [node for node in readers if node in e.levels.integer and node.op == "Conv" and not is_one_pixel(node)]
    return quantize if len(takers) == e.graph.uses(quantize.output) else None


def _may_overflow_winograd(node: Node, levels: Array) -> bool:
    """ncnn's own tool gives every 3x3 kernel 6 bits instead. Winograd is up to twice as fast, so it stays if safe."""
    if levels.shape[2:] != (3, 3):
        return False
    rows = levels.reshape(len(levels), -1)
    above, below = np.maximum(rows, 0).sum(axis=1), -np.minimum(rows, 0).sum(axis=1)
    quantize = node.inputs[0].made_by("Quantize")
    one_sign = quantize and (clip := quantize.inputs[0].made_by("Clip")) and clip["low"] >= 0
    return 127 * int((np.maximum(above, below) if one_sign else above + below).max()) >= _LARGEST_WINOGRAD_SUM
