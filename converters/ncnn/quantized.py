"""What ncnn can quantize, the rules that bring layers into those forms, and the Quantize node."""

from edgekit.converters.base import Candidate
from edgekit.converters.ncnn.elementwise import BINARY, UNARY, with_number
from edgekit.converters.ncnn.emitter import Emitter, lowers
from edgekit.converters.ncnn.network import PALETTE_BYTES
from edgekit.graph.builder import Builder, Replacement, rewrites
from edgekit.graph.ir import Graph, Node, Value
from edgekit.graph.quant_params import WeightQuantParams
from edgekit.graph.rewriting import rewrite
from edgekit.quantization.scheme import Scheme

_COMPUTED = ("Conv", "Dense")
_CARRIED = ("Reshape", "Transpose", "Slice", "Pad")  # a layer that snaps its own input may do so after these
_MOST_COPIES = 2  # of shared weights as levels; more would outweigh one copy in fp16
_RESCALE_BYTES = 12  # what a BatchNorm takes for each channel, besides the bias


def scheme(candidate: Candidate) -> Scheme:
    if candidate.precision == "w8":
        return Scheme(accepts=_smaller_than_in_fp16, prepare=_prepare)
    return Scheme(computed=_COMPUTED, accepts=_gains, carried=_CARRIED, symmetric=True, prepare=_prepare)


def _smaller_than_in_fp16(node: Node) -> bool:
    return node.op == "Gather" or node.inputs[1].size > PALETTE_BYTES + _RESCALE_BYTES * node.inputs[2].size


def _gains(node: Node) -> bool:
    return node.op != "ConvTranspose" or _smaller_than_in_fp16(node)


def _prepare(graph: Graph) -> Graph:
    return rewrite(graph, (shared_dense_as_product,))


@rewrites("Dense")
def shared_dense_as_product(b: Builder, node: Node) -> Replacement:
    """Dense(x, W, c) = x @ W + c, which no plan quantizes: layers cannot share levels, but products share a blob."""
    x, weight, bias = node.inputs
    if b.uses[weight] <= _MOST_COPIES:
        return None
    return b.reshape(b.add(b.matmul(b.reshape(x, (-1, x.shape[-1])), weight), bias), node.output.shape)


@rewrites("Dense")
def dense_as_pointwise(b: Builder, node: Node) -> Replacement:
    """Rows are the pixels of a 1x1 convolution, whose int8 kernel is up to five times as fast as InnerProduct's."""
    x, weight, bias = node.inputs
    depth, columns = weight.shape
    if "weights" not in node.attrs:
        return None
    line = b.reshape(b.transpose(b.reshape(x, (-1, depth)), (1, 0)), (1, depth, 1, -1))
    kernel = b.reshape(b.transpose(weight, (1, 0)), (columns, depth, 1, 1))
    window = {"group": 1, "strides": (1, 1), "dilations": (1, 1), "pads": ((0, 0), (0, 0))}
    result = b.op("Conv", line, kernel, bias, **window, **node.attrs)
    return b.reshape(b.transpose(b.reshape(result, (columns, -1)), (1, 0)), node.output.shape)


@rewrites("Conv")
def group_by_group(b: Builder, node: Node) -> Replacement:
    """A grouped convolution is one for each group, side by side."""
    x, weight, bias = node.inputs
    if x.shape[0] > 1 or x.rank != 4 or (count := node["group"]) == 1 or "integer" not in node.attrs:
        return None
    grids = [WeightQuantParams(steps) for steps in node["weights"].scales.reshape(count, -1)]
    groups = zip(b.split(x, 1, count), b.split(weight, 0, count), b.split(bias, 0, count), grids, strict=True)
    return b.concat([b.like(node, *inputs, group=1, weights=grid) for *inputs, grid in groups], 1)


QUANTIZED = (dense_as_pointwise, group_by_group)


def _snapped_by_readers(e: Emitter, value: Value) -> bool:
    carriers = [node for node in e.graph.readers[value] if node.op in _CARRIED and node.output in e.levels.grids]
    layers = [node for node in e.graph.readers[value] if node in e.levels.integer]
    all_of_them = len(carriers) + len(layers) == e.graph.uses(value)
    return all_of_them and all(_snapped_by_readers(e, node.output) for node in carriers)


@lowers("Quantize", any_rank=True)
def quantize(e: Emitter, node: Node) -> None:
    (x,), grid = node.inputs, node["qparams"]
    if _snapped_by_readers(e, node.output):
        e.alias(node.output, x)
        return
    levels = e.apply("UnaryOp", with_number(e, BINARY["Div"], e.held(x), grid.scale), {0: UNARY["Round"]})
    levels = with_number(e, BINARY["Max"], levels, grid.low - grid.zero_point)
    levels = with_number(e, BINARY["Min"], levels, grid.high - grid.zero_point)
    e.bind(node.output, with_number(e, BINARY["Mul"], levels, grid.scale))
