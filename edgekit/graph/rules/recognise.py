"""Rules that find an activation or a normalisation which the exporter wrote out in pieces."""

from typing import Any

import numpy as np

from edgekit.graph.builder import Builder, Replacement, rewrites
from edgekit.graph.ir import Node, Value
from edgekit.graph.ops import OPS

# Exporters order and associate the pieces in many ways, so an activation is known by its values. These pieces are
# smooth but for the corners of a clip, and the probe is dense where activations bend and reaches far beyond.
_PIECES = ("Add", "Sub", "Mul", "Div", "Neg", "Max", "Erf", "Tanh", "Clip", "HardSigmoid")
_MOST_PIECES = 12
_REACH = np.geomspace(1e-4, 1e30, 137)
_PROBE = np.concatenate([np.linspace(-8, 8, 257), _REACH, -_REACH])
_FLOAT32_ROUNDING = 4e-7  # exporters print constants such as 1/6 to seven digits
_ACTIVATIONS: tuple[tuple[str, dict[str, Any]], ...] = (
    ("HardSwish", {}),
    ("Gelu", {"approximate": False}),
    ("Gelu", {"approximate": True}),
)


def _function_of_one_value(node: Node) -> tuple[Value, list[Node]] | None:
    """The nearest value that alone determines the node's result, and the pieces between, in running order."""
    pieces = [node]
    frontier = {value for value in node.inputs if value.scalar is None}
    while len(frontier) > 1 and len(pieces) < _MOST_PIECES:
        latest = max(frontier, key=lambda value: value.node.serial if value.node else -1)
        if not (piece := latest.made_by(*_PIECES)):
            return None
        pieces.insert(0, piece)
        frontier = frontier - {latest} | {value for value in piece.inputs if value.scalar is None}
    return (frontier.pop(), pieces) if len(frontier) == 1 and len(pieces) > 1 else None


def _evaluate(op: str, *inputs: Any, **attrs: Any) -> Any:
    evaluate = OPS[op].evaluate
    assert evaluate
    with np.errstate(all="ignore"):
        return evaluate(*inputs, **attrs)


@rewrites("Mul", "Max")
def written_out_activation(b: Builder, node: Node) -> Replacement:
    """Pieces that compute c * f(x), for f among HardSwish, GELU and LeakyRelu, are that."""
    if not node.output.is_float or not (found := _function_of_one_value(node)):
        return None
    x, pieces = found
    if x.shape != node.output.shape:
        return None
    results = {x: _PROBE}
    for piece in pieces:
        inputs = (results[value] if value in results else np.float64(value.scalar) for value in piece.inputs)
        results[piece.output] = _evaluate(piece.op, *inputs, **piece.attrs)
    curve = results[node.output]

    top, bottom = _PROBE.argmax(), _PROBE.argmin()
    scale = curve[top] / _PROBE[top]  # each of these tends to x
    if not np.isfinite(curve).all() or not 1e-6 < abs(scale) < 1e6:
        return None
    leaky = "LeakyRelu", {"alpha": float(curve[bottom] / _PROBE[bottom] / scale)}
    for op, attrs in (leaky,) if node.op == "Max" else _ACTIVATIONS:
        if (np.abs(curve / scale - _evaluate(op, _PROBE, **attrs)) <= _FLOAT32_ROUNDING * np.abs(_PROBE)).all():
            for piece in reversed(pieces):
                b.absorb(piece)
            return b.mul(b.op(op, x, **attrs), 1 if abs(scale - 1) < _FLOAT32_ROUNDING else scale)
    return None


def _mean_over_last_axis(value: Value) -> Value | None:
    mean = value.made_by("ReduceMean")
    return mean.inputs[0] if mean and mean["axes"] == (value.rank - 1,) else None


@rewrites("Div")
def written_out_layer_norm(b: Builder, node: Node) -> Replacement:
    """d / Sqrt(Mean(d * d) + epsilon), where d = x - Mean(x) over the last axis, is LayerNorm(x)."""
    centred, spread = node.inputs
    if not (subtract := centred.made_by("Sub")) or not (root := spread.made_by("Sqrt")):
        return None
    if not (add := root.inputs[0].made_by("Add")) or (epsilon := add.inputs[1].scalar) is None:
        return None
    x, mean = subtract.inputs
    squares = _mean_over_last_axis(add.inputs[0])
    square = squares.made_by("Mul") if squares else None
    if _mean_over_last_axis(mean) is not x or not square or square.inputs != (centred, centred):
        return None
    if node.output.shape != x.shape:
        return None
    for piece in (root, add, add.inputs[0].node, square, subtract, mean.node):
        assert piece
        b.absorb(piece)
    ones, zeros = (b.constant(np.full(x.shape[-1], fill, x.dtype)) for fill in (1, 0))
    return b.op("LayerNorm", x, ones, zeros, epsilon=epsilon)


RECOGNISE = (written_out_activation, written_out_layer_norm)
