"""What ncnn can quantize, the rules that bring layers into those forms, and the Quantize node."""

from dataclasses import replace

from edgekit.converters.base import Candidate
from edgekit.converters.ncnn.elementwise import BINARY, UNARY, with_number
from edgekit.converters.ncnn.emitter import Emitter, lowers
from edgekit.converters.ncnn.network import PALETTE_BYTES
from edgekit.graph.builder import Builder, Replacement, rewrites
from edgekit.graph.ir import Graph, Node, Value
from edgekit.graph.quant_params import WeightQuantParams
from edgekit.graph.rewriting import rewrite
from edgekit.quantization.scheme import Scheme

_PASSTHROUGH_OPS = ("Reshape", "Transpose", "Slice", "Pad")  # a layer may quantize its input after these
_MOST_COPIES = 2  # of shared weights in int8; more would outweigh one copy in fp16
_RESCALE_BYTES = 12  # what a BatchNorm takes for each channel, besides the bias


def scheme(candidate: Candidate) -> Scheme:
    if candidate.precision == "w8":
        return Scheme(accepts=_smaller_than_in_fp16, prepare=_prepare)
    integers = Scheme(integer_ops=("Conv", "Dense"), passthrough_ops=_PASSTHROUGH_OPS, symmetric=True)
    return replace(integers, accepts=_is_worth_quantizing, prepare=_prepare)


def _smaller_than_in_fp16(node: Node) -> bool:
    return node.op == "Gather" or node.inputs[1].size > PALETTE_BYTES + _RESCALE_BYTES * node.inputs[2].size


def _is_worth_quantizing(node: Node) -> bool:
    return node.op != "ConvTranspose" or _smaller_than_in_fp16(node)


def _prepare(graph: Graph) -> Graph:
    return rewrite(graph, (shared_dense_as_product,))


@rewrites("Dense")
def shared_dense_as_product(b: Builder, node: Node) -> Replacement:
    """Dense(x, W, c) = x @ W + c, which is never quantized. Layers cannot share weights, but products share a blob."""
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
    per_group = [WeightQuantParams(scales) for scales in node["weights"].scales.reshape(count, -1)]
    groups = zip(b.split(x, 1, count), b.split(weight, 0, count), b.split(bias, 0, count), per_group, strict=True)
    return b.concat([b.like(node, *inputs, group=1, weights=qparams) for *inputs, qparams in groups], 1)


QUANTIZED = (dense_as_pointwise, group_by_group)


def _is_quantized_by_readers(e: Emitter, value: Value) -> bool:
    readers = e.graph.readers[value]
    passthrough = [node for node in readers if node.op in _PASSTHROUGH_OPS and node.output in e.quantized.qparams]
    layers = [node for node in readers if node in e.quantized.integer]
    all_of_them = len(passthrough) + len(layers) == e.graph.uses(value)
    return all_of_them and all(_is_quantized_by_readers(e, node.output) for node in passthrough)


@lowers("Quantize", any_rank=True)
def quantize(e: Emitter, node: Node) -> None:
    (x,), qparams = node.inputs, node["qparams"]
    if _is_quantized_by_readers(e, node.output):
        e.alias(node.output, x)
        return
    integers = e.apply("UnaryOp", with_number(e, BINARY["Div"], e.as_written(x), qparams.scale), {0: UNARY["Round"]})
    integers = with_number(e, BINARY["Max"], integers, qparams.offsets[0])
    integers = with_number(e, BINARY["Min"], integers, qparams.offsets[1])
    e.bind(node.output, with_number(e, BINARY["Mul"], integers, qparams.scale))
