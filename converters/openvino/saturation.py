"""x86 without VNNI adds each pair of products in 16 bits. A plan avoids that, but a model's own weights may not."""

import numpy as np

from edgekit.graph.axes import with_item
from edgekit.graph.builder import Builder, Replacement, rewrites
from edgekit.graph.ir import Node
from edgekit.graph.quant_params import channel_axis, quantize_weights

_HIGHEST_SAFE_LEVEL = 64


@rewrites("Conv", "Dense")
def in_two_halves(b: Builder, node: Node) -> Replacement:
    """Layer(x, U + V, c) = Layer(x, U, c) + Layer(x, V, 0), with half of each level in U and the rest in V."""
    x, weight, bias = node.inputs
    depthwise = node.op == "Conv" and weight.shape[:2] == (node["group"], 1)  # its kernels add no pairs
    if depthwise or not node.attrs.get("integer") or "weights" not in node.attrs:
        return None
    levels = quantize_weights(node)
    if np.abs(levels, dtype=np.int16).max() <= _HIGHEST_SAFE_LEVEL:
        return None
    steps = node["weights"].scales.reshape(with_item((1,) * weight.rank, channel_axis(node), -1))
    first, second = (b.constant(half * steps) for half in (levels // 2, levels - levels // 2))
    return b.add(b.like(node, x, first, bias), b.like(node, x, second, b.mul(bias, 0)))
