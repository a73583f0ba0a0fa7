"""A batch as one item, for the formats whose layers have no batch axis."""

from edgekit.graph.axes import window_spans
from edgekit.graph.builder import Builder, Replacement, RuleSet
from edgekit.graph.ir import Node, Value

_MOST_SEQUENCES = 4  # each takes its own copy of the weights; more are better unrolled

WITHOUT_BATCH = RuleSet()


@WITHOUT_BATCH.rewrites("MaxPool", "AveragePool", "Upsample", "ResizeLinear", "InstanceNorm")
def batch_as_channels(b: Builder, node: Node) -> Replacement:
    """An operator that treats each channel alone sees a batch as more channels."""
    x, *per_channel = node.inputs
    if (batch := x.shape[0]) == 1:
        return None
    repeated = [b.concat([value] * batch, 0) for value in per_channel]
    return b.reshape(b.like(node, b.reshape(x, (1, -1, *x.shape[2:])), *repeated), node.output.shape)


def _stack_images(b: Builder, x: Value) -> Value:
    """The images one below the other."""
    return b.reshape(b.transpose(x, (1, 0, 2, 3)), (1, x.shape[1], -1, x.shape[3]))


def _unstack_images(b: Builder, x: Value, batch: int) -> Value:
    return b.transpose(b.reshape(x, (x.shape[1], batch, -1, x.shape[3])), (1, 0, 2, 3))


@WITHOUT_BATCH.rewrites("Conv")
def lines_as_rows(b: Builder, node: Node) -> Replacement:
    """A batch of lines is an image, under a kernel of height 1."""
    x, weight, bias = node.inputs
    if x.rank != 3 or x.shape[0] == 1:
        return None
    kernel = b.reshape(weight, (*weight.shape[:2], 1, -1))
    window = {"strides": (1, *node["strides"]), "dilations": (1, *node["dilations"]), "pads": ((0, 0), *node["pads"])}
    rows = b.like(node, b.with_rank(b.transpose(x, (1, 0, 2)), 4), kernel, bias, **window)
    return b.transpose(b.reshape(rows, rows.shape[1:]), (1, 0, 2))


@WITHOUT_BATCH.rewrites("Conv")
def convolve_stacked_images(b: Builder, node: Node) -> Replacement:
    """Padded images, stacked, are one image; the windows that straddle two are dropped. The weights stay single."""
    x, weight, bias = node.inputs
    if x.rank != 4 or x.shape[0] == 1:
        return None
    ((top, bottom), sides), stride = node["pads"], node["strides"][0]
    bottom += -(top + x.shape[2] + bottom) % stride  # so that each image starts on a window
    overhang = max(window_spans(weight.shape[2:], node["dilations"])[0] - stride, 0)
    tall = b.like(node, _stack_images(b, b.pad(x, ((top, bottom), (0, 0)))), weight, bias, pads=((0, overhang), sides))
    return b.slice(_unstack_images(b, tall, x.shape[0]), 2, range(node.output.shape[2]))


@WITHOUT_BATCH.rewrites("DepthToSpace")
def shuffle_stacked_images(b: Builder, node: Node) -> Replacement:
    """Each pixel becomes a block by itself, so stacked images do not mix."""
    (x,) = node.inputs
    return None if x.shape[0] == 1 else _unstack_images(b, b.like(node, _stack_images(b, x)), x.shape[0])


@WITHOUT_BATCH.rewrites("GridSample")
def sample_image_by_image(b: Builder, node: Node) -> Replacement:
    """Each image is sampled at its own grid."""
    if (batch := node.output.shape[0]) == 1:
        return None
    pairs = zip(*(b.split(value, 0, batch) for value in node.inputs), strict=True)
    return b.concat([b.like(node, *pair) for pair in pairs], 0)


@WITHOUT_BATCH.rewrites("LSTM", "GRU")
def recur_sequence_by_sequence(b: Builder, node: Node) -> Replacement:
    """The sequences of a batch do not meet."""
    x, weight, recurrence, bias, *states = node.inputs
    if not 1 < (batch := x.shape[1]) <= _MOST_SEQUENCES:
        return None
    items = zip(b.split(x, 1, batch), *(b.split(state, 0, batch) for state in states), strict=True)
    runs = [b.node(node.op, [steps, weight, recurrence, bias, *first], node.attrs) for steps, *first in items]
    every_step, *last = zip(*runs, strict=True)
    return [b.concat(every_step, 1), *(b.concat(parts, 0) for parts in last)]
