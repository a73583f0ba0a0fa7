"""Forms that run faster on MNN's CPU backend than its own operator does."""

from edgekit.graph.builder import Builder, Replacement, rewrites
from edgekit.graph.ir import Node

# A minimax fit of logit(Phi(x)) / s as a monic polynomial in s * s, where s = x * _STRETCH; highest power first.
# The stretch keeps the coefficients near 1, where fp16 arithmetic holds them too.
_STRETCH = 0.224175886
_LOGIT = (-3.71414739, 5.55166265, -3.88295784, -0.117032572, 6.45029999, 7.11837684)


@rewrites("Gelu")
def exact_gelu_by_sigmoid(b: Builder, node: Node) -> Replacement:
    """Gelu(x) = x Sigmoid(logit(Phi(x))), here within 7e-8. MNN's exact kernel calls `erf` for one number at a time."""
    (x,) = node.inputs
    if node["approximate"]:
        return None
    stretched = b.mul(x, _STRETCH)
    square = b.mul(stretched, stretched)
    series = b.add(square, _LOGIT[0])
    for coefficient in _LOGIT[1:]:
        series = b.add(b.mul(series, square), coefficient)
    return b.mul(x, b.op("Sigmoid", b.mul(series, stretched)))
