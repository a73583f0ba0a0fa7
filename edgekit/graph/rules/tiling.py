"""Rules that give a layer the shapes at which CPU kernels run well.

Matrix kernels fill a tile of output channels at a time, 8 with NEON and 8 or 16 with AVX2, and read input channels in
runs. A layer with fewer of either pays for the whole tile.
"""

import functools
import math

from edgekit.graph.axes import axis_to_last, is_padded, no_pads
from edgekit.graph.builder import Builder, Replacement, rewrites
from edgekit.graph.ir import Node, Value
from edgekit.graph.rules.batch import lines_as_rows
from edgekit.graph.rules.fold import parameters_of

_TILES = (8, 16)
_FEWEST_POSITIONS = 256  # below it, the moves around a reshaped layer cost more than it saves
_SHORT_LINE = 8
_MOST_HEADS = 32
_GATHERING = 16  # bringing an element into a window costs about as much as so many output channels
_SMALL_WEIGHTS = 2**12
_CACHED_SCORES = 2**20  # 4 MB of floats, about the last cache of a phone


def _is_plain(b: Builder, conv: Node) -> bool:
    """Layers that share large weights might each come to need a copy."""
    weight = conv.inputs[1]
    is_free = b.uses[weight] <= 1 or weight.size <= _SMALL_WEIGHTS
    return is_free and bool(parameters_of(conv)) and conv["group"] == max(conv["dilations"]) == 1


def _regroup_channels(b: Builder, x: Value, channels: int) -> Value:
    """Neighbours along the last axis as more channels, or the reverse. With channels last this moves nothing."""
    return b.in_order(x, axis_to_last(1, x.rank), lambda last: b.reshape(last, (*last.shape[:-2], -1, channels)))


@rewrites("Conv")
def neighbours_as_outputs(b: Builder, node: Node) -> Replacement:
    """n neighbouring results are the channels of one convolution with n times the stride and n shifted kernels."""
    x, weight, bias = node.inputs
    if not _is_plain(b, node) or node.output.size < _FEWEST_POSITIONS * bias.size or bias.size >= max(_TILES):
        return None
    taps, stride, count = weight.shape[-1], node["strides"][-1], node.output.shape[-1]

    def cost(n: int, tile: int, gathering: int) -> int:
        return math.ceil(count / n) * (taps + (n - 1) * stride) * (math.ceil(n * bias.size / tile) * tile + gathering)

    harmless = (n for n in (1, 2, 4, 8, 16) if all(cost(n, tile, 0) <= 1.1 * cost(1, tile, 0) for tile in _TILES))
    n = min(harmless, key=lambda n: sum(cost(n, tile, _GATHERING) for tile in _TILES))
    if any(cost(n, tile, _GATHERING) > 0.7 * cost(1, tile, _GATHERING) for tile in _TILES):
        return None
    shifted = b.concat([b.pad(weight, ((step * stride, (n - 1 - step) * stride),)) for step in range(n)], 0)
    before, after = node["pads"][-1]
    pads = (*node["pads"][:-1], (before, after + -count % n * stride))
    wide = b.like(node, x, shifted, b.concat([bias] * n, 0), strides=(*node["strides"][:-1], n * stride), pads=pads)
    return b.slice(_regroup_channels(b, wide, bias.size), x.rank - 1, range(count))


@rewrites("Conv")
def stride_as_inputs(b: Builder, node: Node) -> Replacement:
    """A convolution with the stride s is one without, over blocks of s neighbours taken as channels."""
    x, weight, bias = node.inputs
    channels, taps, stride = x.shape[1], weight.shape[-1], node["strides"][-1]
    blocks = math.ceil(taps / stride)
    if not _is_plain(b, node) or stride < 4 or blocks * stride > (1.5 if channels == 1 else 1.1) * taps:
        return None
    before, length = node["pads"][-1][0], (node.output.shape[-1] + blocks - 1) * stride
    x, weight = b.pad(x, ((before, length - before - x.shape[-1]),)), b.pad(weight, ((0, blocks * stride - taps),))
    window = {"strides": (*node["strides"][:-1], 1), "pads": (*node["pads"][:-1], (0, 0))}
    return b.like(node, *(_regroup_channels(b, value, stride * channels) for value in (x, weight)), bias, **window)


@rewrites("Conv")
def short_lines_as_dense(b: Builder, node: Node) -> Replacement:
    """A convolution of lines is a dense layer on their windows, all in one product however short the lines are."""
    x, weight, bias = node.inputs
    if x.rank != 3 or not _is_plain(b, node) or max(node.output.shape[2], weight.shape[2]) > _SHORT_LINE:
        return None
    (batch, _, count), taps, (stride,) = node.output.shape, weight.shape[2], node["strides"]
    lines = b.pad(b.transpose(x, (0, 2, 1)), (*node["pads"], (0, 0)))
    if count <= taps:
        windows = b.concat([b.slice(lines, 1, range(at * stride, at * stride + taps)) for at in range(count)], 1)
    else:
        windows = b.concat([b.slice(lines, 1, range(tap, tap + count * stride, stride)) for tap in range(taps)], 2)
    matrix = b.reshape(b.transpose(weight, (2, 1, 0)), (-1, bias.size))
    rows = b.op("Dense", b.reshape(windows, (batch * count, -1)), matrix, bias)
    return b.transpose(b.reshape(rows, (batch, count, -1)), (0, 2, 1))


@rewrites("Conv")
def short_lines_as_rows(b: Builder, node: Node) -> Replacement:
    """A batch of short lines is one image, in which the kernel's tiles of positions can span lines."""
    return lines_as_rows.apply(b, node) if node.output.shape[-1] <= _SHORT_LINE else None


@rewrites("ConvTranspose")
def blocks_by_pointwise_conv(b: Builder, node: Node) -> Replacement:
    """A transposed convolution whose windows just touch is a pointwise one, whose channels then become blocks."""
    x, weight, bias = node.inputs
    block = node["strides"][0]
    if x.rank != 4 or not _is_plain(b, node) or is_padded(node["pads"]) or block == 1 or bias.size >= min(_TILES):
        return None
    if {*weight.shape[2:], *node["strides"]} != {block}:
        return None
    kernel = b.reshape(b.transpose(weight, (2, 3, 1, 0)), (-1, x.shape[1], 1, 1))
    window = {"strides": (1, 1), "dilations": (1, 1), "pads": no_pads(2), "group": 1}
    return b.op("DepthToSpace", b.op("Conv", x, kernel, b.concat([bias] * block**2, 0), **window), block=block)


@rewrites("MatMul")
def attention_by_heads(b: Builder, node: Node) -> Replacement:
    """Softmax(q k + mask) v, for one head at a time, so that large scores are never all held at once."""
    weights, v = node.inputs
    if weights.rank < 3 or weights.size <= _CACHED_SCORES or weights.shape[:-2] != node.output.shape[:-2]:
        return None
    if not (softmax := b.fusable(weights, "Softmax")) or softmax["axis"] != weights.rank - 1:
        return None
    masking = b.fusable(softmax.inputs[0], "Add")
    scores, *masks = (masking or softmax).inputs
    axis, heads = weights.rank - 3, weights.shape[-3]
    if not (product := b.fusable(scores, "MatMul")) or not 1 < heads <= _MOST_HEADS:
        return None

    def of_head(x: Value, head: int) -> Value:
        return b.slice(x, x.rank - 3, range(head, head + 1)) if x.shape[-3:-2] == (heads,) else x

    results = []
    for head in range(heads):
        q, k, values, *mask = (of_head(x, head) for x in (*product.inputs, v, *masks))
        results.append(b.matmul(b.like(softmax, functools.reduce(b.add, mask, b.matmul(q, k))), values))
    return b.concat(results, axis)


# These help every runtime. Each format lists the others that help its own.
FULL_TILES = (neighbours_as_outputs, stride_as_inputs, blocks_by_pointwise_conv)
