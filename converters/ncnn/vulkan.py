"""What a model for Vulkan needs beyond one for the CPU. There every blob is stored, and most are computed, in fp16."""

from collections.abc import Sequence
from dataclasses import replace

from edgekit.converters.ncnn.network import MASK, NO_FP16_ARITHMETIC, Layer
from edgekit.graph.ir import Graph, Node
from edgekit.quantization.fp16.ranking import keep_in_fp32

# Arithmetic bounds the speed of these. The rest wait for memory, or do no arithmetic.
_HEAVY = ("Convolution", "ConvolutionDepthWise", "Deconvolution", "DeconvolutionDepthWise", "Gemm", "InnerProduct")
_EDGES = ("Input", "MemoryData")


def _has_large_integers(node: Node) -> bool:
    return any(x.dtype.kind in "iu" and x.dtype.itemsize > 1 for x in (*node.inputs, *node.outputs))


def with_integers_on_the_cpu(graph: Graph, half: bool) -> Graph:
    """Floats stand in for integers, and fp16 holds those only up to 2048. Bytes and booleans fit.

    A look-up stays off the GPU in fp32 too: its int32 indices pass for subnormal floats, which a driver may flush.
    """
    in_fp32 = {node for node in graph.nodes if node.op == "Gather" or (half and _has_large_integers(node))}
    for node in graph.nodes:  # an integer output is cast to a float before it gets its last shape
        if node.op == "Reshape" and (source := node.inputs[0].node) in in_fp32 and source.op in ("Cast", "Reshape"):
            in_fp32.add(node)
    return keep_in_fp32(graph, in_fp32)


def with_fp32_arithmetic(layers: Sequence[Layer]) -> list[Layer]:
    """A shader holds its sums, its pixel coordinates and its own number in the type of its arithmetic.

    In fp16 a mean of many pixels overflows, a resize misplaces columns, and 0 times a huge number is NaN.
    """
    return [
        layer if layer.kind in (*_HEAVY, *_EDGES) else replace(layer, params={**layer.params, MASK: NO_FP16_ARITHMETIC})
        for layer in layers
    ]
