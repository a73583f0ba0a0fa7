"""Convolutions, pools and resampling. Each layer takes one image, as (channels, height, width)."""

import numpy as np

from edgekit.converters.lowering import CONSTANT_WEIGHTS, FLOATS, SYMMETRIC_COORDINATES, TWO_DIMENSIONAL
from edgekit.converters.ncnn.emitter import ONE_BATCH, Emitter, lowers
from edgekit.converters.ncnn.layers import add_weighted_layer, inner_product, is_one_pixel
from edgekit.converters.ncnn.network import Blob, Params
from edgekit.graph.axes import Pads
from edgekit.graph.ir import FLOAT, Node, Value
from edgekit.graph.quant_params import has_constant_parameters
from edgekit.graph.support import only_if

_ONE_IMAGE = (TWO_DIMENSIONAL, ONE_BATCH)
_FLOOR = 1  # a pool's `pad_mode`; by default it would round its size up
_SAMPLING = {"linear": 1, "cubic": 3}
_OUTSIDE = {"zeros": 1, "border": 2}


def _image(e: Emitter, value: Value) -> Blob:
    return e.read(value, value.shape[1:])


def _resample(e: Emitter, node: Node, kind: str, params: Params) -> None:
    e.bind(node.output, e.layer(kind, [_image(e, x) for x in node.inputs], node.output.shape[1:], params))


def _by_side(first: int, sizes: tuple[int, ...]) -> dict[int, int]:
    height, width = sizes
    return {first: width, first + 10: height}


def _convolve(e: Emitter, node: Node, kind: str, pads: Pads, extra: Params) -> None:
    x, kernel, bias = node.inputs
    (top, bottom), (left, right) = pads
    params = {0: bias.size, 4: left, 14: top, 15: right, 16: bottom, 6: kernel.size, **extra}
    params |= _by_side(1, kernel.shape[2:]) | _by_side(2, node["dilations"]) | _by_side(3, node["strides"])
    if node["group"] > 1:
        kind, params[7] = f"{kind}DepthWise", node["group"]
    if has_constant_parameters(node):
        add_weighted_layer(e, node, kind, _image(e, x), node.output.shape[1:], params)
    else:
        output, activation = e.fuse_activation(node)
        inputs = [_image(e, x), e.read(kernel, kernel.shape), e.read(bias, bias.shape)]
        e.bind(output, e.layer(kind, inputs, output.shape[1:], params | {5: 1, 19: 1, **activation}))


def _groups_suit(node: Node) -> bool:
    """With AVX, such a group's int8 kernel packs its result by eight, where the layer has made room for fours."""
    return "integer" not in node.attrs or node["group"] == 1 or node.output.shape[1] // node["group"] % 8 > 0


_GROUPS = only_if(_groups_suit, "it is in int8, with a multiple of 8 outputs in each of several groups")
_NO_CROPS = only_if(lambda node: np.min(node["pads"]) >= 0, "its padding is negative")
_LEADING_PADS = only_if(lambda node: all(before >= 0 for before, _ in node["pads"]), "its leading padding is negative")


@lowers("Conv", FLOATS, *_ONE_IMAGE, _NO_CROPS, _GROUPS)
def conv(e: Emitter, node: Node) -> None:
    if has_constant_parameters(node) and is_one_pixel(node):  # as after a global pool
        inner_product(e, node)
    else:
        _convolve(e, node, "Convolution", node["pads"], {})


@lowers("ConvTranspose", FLOATS, *_ONE_IMAGE, CONSTANT_WEIGHTS, _LEADING_PADS)
def conv_transpose(e: Emitter, node: Node) -> None:
    crops = tuple((before, max(after, 0)) for before, after in node["pads"])
    below, beside = (max(-after, 0) for _, after in node["pads"])
    _convolve(e, node, "Deconvolution", crops, {18: beside, 19: below})


@lowers("MaxPool", *_ONE_IMAGE)
@lowers("AveragePool", FLOATS, *_ONE_IMAGE)
def pool(e: Emitter, node: Node) -> None:
    (top, bottom), (left, right) = node["pads"]
    params = {0: int(node.op == "AveragePool"), 3: left, 13: top, 14: right, 15: bottom, 5: _FLOOR}
    _resample(e, node, "Pooling", params | _by_side(1, node["kernel"]) | _by_side(2, node["strides"]))


def _rounds_to_the_right_pixel(node: Node) -> bool:
    """Interp truncates position * (1 / factor) in fp32, which falls just short for some factors, such as 41."""
    positions = (np.arange(size) for size in node.output.shape[2:])
    return all(
        np.array_equal((position.astype(FLOAT) * FLOAT.type(1 / factor)).astype(int), position // factor)
        for position, factor in zip(positions, node["factors"], strict=True)
    )


@lowers("Upsample", *_ONE_IMAGE, only_if(_rounds_to_the_right_pixel, "ncnn would misplace pixels at its factor"))
def upsample(e: Emitter, node: Node) -> None:
    _resample(e, node, "Interp", {0: 1, 3: node.output.shape[2], 4: node.output.shape[3]})


# With such a side, Interp would read before the image, or divide by zero.
_LONG_SIDES = only_if(lambda node: min(*node.inputs[0].shape[2:], *node["to"]) > 1, "it has a side of one pixel")


@lowers("ResizeLinear", FLOATS, *_ONE_IMAGE, SYMMETRIC_COORDINATES, _LONG_SIDES)
def resize_linear(e: Emitter, node: Node) -> None:
    height, width = node["to"]
    _resample(e, node, "Interp", {0: 2, 3: height, 4: width, 6: int(node["coordinates"] == "align_corners")})


@lowers("DepthToSpace", *_ONE_IMAGE)
def depth_to_space(e: Emitter, node: Node) -> None:
    _resample(e, node, "PixelShuffle", {0: node["block"], 1: 1})


@lowers(
    "GridSample",
    FLOATS,
    *_ONE_IMAGE,
    only_if(lambda node: node["mode"] in _SAMPLING, "its mode is nearest, where ncnn rounds ties up"),
    only_if(lambda node: node["padding"] in _OUTSIDE, "its padding mode is reflection, which ncnn does only once"),
)
def grid_sample(e: Emitter, node: Node) -> None:
    params = {0: _SAMPLING[node["mode"]], 1: _OUTSIDE[node["padding"]], 2: int(node["align_corners"])}
    _resample(e, node, "GridSample", params)
