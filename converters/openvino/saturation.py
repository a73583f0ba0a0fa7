"""x86 without VNNI adds each pair of products in 16 bits. A plan avoids that, but a model's own weights may not."""

import numpy as np

from edgekit.graph.builder import Builder, Replacement, rewrites
from edgekit.graph.ir import Node
from edgekit.graph.quant_params import broadcast_scales, is_depthwise, quantize_weights

_MAX_SAFE_WEIGHT = 64


@rewrites("Conv", "Dense")
def split_weights_in_two(b: Builder, node: Node) -> Replacement:
    """Layer(x, U + V, c) = Layer(x, U, c) + Layer(x, V, 0), with half of each integer in U and the rest in V."""
    x, _, bias = node.inputs
    if is_depthwise(node) or not node.attrs.get("integer") or "weights" not in node.attrs:  # depthwise adds no pairs
        return None
    integers = quantize_weights(node)
    if np.abs(integers, dtype=np.int16).max() <= _MAX_SAFE_WEIGHT:
        return None
    scales = broadcast_scales(node, node["weights"].scales)
    first, second = (b.constant(half * scales) for half in (integers // 2, integers - integers // 2))
    return b.add(b.like(node, x, first, bias), b.like(node, x, second, b.mul(bias, 0)))
