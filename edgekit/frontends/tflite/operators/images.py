"""Operators on images. ONNX wants the channels first, so each stands between two transposes, which later cancel."""

import struct
from typing import Any

from edgekit.frontends.tflite.operators.registry import CUSTOM, MOVES, translates
from edgekit.frontends.tflite.writer import Input, Operand, Writer

_PADDING = ("SAME_UPPER", "VALID")


def _first(b: Writer, x: Input, rank: int = 4) -> str:
    return b.transpose(x, 0, rank - 1, *range(1, rank - 1))


def _last(b: Writer, x: str, rank: int = 4) -> str:
    return b.transpose(x, 0, *range(2, rank), 1)


def _window(options: Any, axes: str = "HW") -> dict[str, Any]:
    return {
        "auto_pad": _PADDING[options.padding],
        "strides": [getattr(options, f"stride{axis}") for axis in axes],
        "dilations": [getattr(options, f"dilation{axis}Factor", 1) for axis in axes],
    }


def _channels(x: Operand) -> int | None:
    return dim if x.dims and isinstance(dim := x.dims[-1], int) else None


@translates("CONV_2D")
def conv(b: Writer, options: Any, x: Operand, weight: Operand, bias: Operand | None = None) -> str:
    groups = (_channels(x) or weight.size(3)) // weight.size(3)
    return _last(b, b.op("Conv", _first(b, x), _first(b, weight), bias, group=groups, **_window(options)))


@translates("DEPTHWISE_CONV_2D")
def depthwise_conv(b: Writer, options: Any, x: Operand, weight: Operand, bias: Operand | None = None) -> str:
    groups, kernels = _channels(x) or weight.size(3) // options.depthMultiplier, b.transpose(weight, 3, 0, 1, 2)
    return _last(b, b.op("Conv", _first(b, x), kernels, bias, group=groups, **_window(options)))


@translates("CONV_3D")
def conv_3d(b: Writer, options: Any, x: Operand, weight: Operand, bias: Operand | None = None) -> str:
    kernels = b.transpose(weight, 4, 3, 0, 1, 2)
    return _last(b, b.op("Conv", _first(b, x, 5), kernels, bias, **_window(options, "DHW")), 5)


@translates("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE")
def transpose_conv(
    b: Writer, options: Any, shape: Operand, weight: Operand, x: Operand, bias: Operand | None = None
) -> str:
    """The whole result is cropped about its middle to the size that is asked for, or extended at its end."""
    rank = weight.rank
    kernels = b.transpose(weight, *((3, 0, 1, 2) if rank == 4 else (4, 3, 0, 1, 2)))
    window = _window(options, "DHW"[2 - rank :]) | {"auto_pad": "SAME_UPPER"}
    sizes = b.results[0].dims[1:-1] if shape.data is None else shape.ints("shape")[1:-1]
    if sizes and None not in sizes:
        return _last(b, b.op("ConvTranspose", _first(b, x, rank), kernels, bias, output_shape=sizes, **window), rank)
    whole = b.op("ConvTranspose", _first(b, x, rank), kernels, **window | {"auto_pad": "VALID"})
    excess = b.op("Sub", b.op("Shape", whole, start=2), b.op("Slice", b.int64(shape), [1], [-1]))
    before = b.op("Div", b.op("Max", excess, 0), 2)
    pads = b.op("Neg", b.vector(before, b.op("Sub", excess, before)))
    result = _last(b, b.op("Pad", whole, pads, None, range(2, rank)), rank)
    return b.op("Add", result, bias) if bias else result


def transpose_conv_with_bias(b: Writer, options: bytes, x: Operand, weight: Operand, bias: Operand) -> str:
    """MediaPipe's. Its options are a C struct, which counts the kinds of padding from 1."""
    padding, width, height = struct.unpack_from("<3i", options)
    window = {"auto_pad": _PADDING[padding - 1], "strides": [height, width]}
    return _last(b, b.op("ConvTranspose", _first(b, x), b.transpose(weight, 3, 0, 1, 2), bias, **window))


CUSTOM["Convolution2DTransposeBias"] = transpose_conv_with_bias


def _pool(b: Writer, op: str, options: Any, x: Input) -> str:
    return _last(
        b, b.op(op, _first(b, x), kernel_shape=[options.filterHeight, options.filterWidth], **_window(options))
    )


@translates("MAX_POOL_2D", "AVERAGE_POOL_2D")
def pool(b: Writer, options: Any, x: Operand) -> str:
    return _pool(b, "MaxPool" if b.origin.op == "MAX_POOL_2D" else "AveragePool", options, x)


@translates("L2_POOL_2D")
def l2_pool(b: Writer, options: Any, x: Operand) -> str:
    return b.op("Sqrt", _pool(b, "AveragePool", options, b.op("Mul", x, x)))


@translates("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def resize(b: Writer, options: Any, x: Operand, size: Operand) -> str:
    coordinates = (
        "half_pixel" if options.halfPixelCenters else "align_corners" if options.alignCorners else "asymmetric"
    )
    settings = {
        "coordinate_transformation_mode": coordinates,
        "mode": "linear" if b.origin.op == "RESIZE_BILINEAR" else "nearest",
        "nearest_mode": "floor" if coordinates == "asymmetric" else "round_prefer_ceil",
    }
    return _last(b, b.op("Resize", _first(b, x), None, None, b.int64(size), axes=[2, 3], **settings))


@translates("LOCAL_RESPONSE_NORMALIZATION")
def local_response_norm(b: Writer, options: Any, x: Operand) -> str:
    size = 2 * options.radius + 1
    return _last(
        b, b.op("LRN", _first(b, x), size=size, alpha=options.alpha * size, beta=options.beta, bias=options.bias)
    )


@translates("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def regroup_depth(b: Writer, options: Any, x: Operand) -> str:
    op = "DepthToSpace" if b.origin.op == "DEPTH_TO_SPACE" else "SpaceToDepth"
    return _last(b, b.op(op, _first(b, x), blocksize=options.blockSize))


@translates("SPACE_TO_BATCH_ND", among=(MOVES,))
def space_to_batch(b: Writer, _: Any, x: Operand, block: Operand, pads: Operand) -> str:
    sizes = block.ints("block shape")
    axes, end = range(1, len(sizes) + 1), 2 * len(sizes) + 1
    padded = b.op("Pad", x, b.reshape(b.transpose(b.int64(pads), 1, 0), -1), None, axes)
    counts = [b.op("Div", b.size(padded, axis), size) for axis, size in zip(axes, sizes, strict=True)]
    split = b.reshape(padded, 0, *(each for pair in zip(counts, sizes, strict=True) for each in pair), b.size(x, -1))
    return b.reshape(b.transpose(split, *range(2, end, 2), 0, *range(1, end, 2), end), -1, *counts, b.size(x, -1))


@translates("BATCH_TO_SPACE_ND", among=(MOVES,))
def batch_to_space(b: Writer, _: Any, x: Operand, block: Operand, crops: Operand) -> str:
    sizes = block.ints("block shape")
    axes, count = range(1, len(sizes) + 1), len(sizes)
    split = b.reshape(x, *sizes, -1, b.op("Shape", x, start=1))
    mixed = b.transpose(split, count, *(each for axis in axes for each in (count + axis, axis - 1)), 2 * count + 1)
    whole = b.reshape(mixed, 0, b.op("Mul", b.op("Shape", x, start=1), [*sizes, 1]))
    return b.op("Pad", whole, b.op("Neg", b.reshape(b.transpose(b.int64(crops), 1, 0), -1)), None, axes)
