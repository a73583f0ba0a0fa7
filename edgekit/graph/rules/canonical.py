"""Rules that choose one form for what exporters write in several, such as an activation written out in pieces."""

from typing import Any

import numpy as np

from edgekit.graph.axes import moves_data, with_item
from edgekit.graph.builder import Builder, Replacement, RuleSet, rewrites
from edgekit.graph.ir import Node, Value
from edgekit.graph.ops import BROADCASTING, OPS
from edgekit.tensors import Array

_MOST_SLICES = 8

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

CANONICAL = RuleSet()
RECOGNISE = RuleSet()


@CANONICAL.rewrites("Pow")
def small_power(b: Builder, node: Node) -> Replacement:
    """x ** 2, 3 and 4 are products, x ** 0.5 is a root, and a negative power is the reciprocal."""
    x, exponent = node.inputs[0], node.inputs[1].scalar
    if exponent is None or x.shape != node.output.shape:
        return None
    if exponent in (2, 3, 4):
        square = b.mul(x, x)
        return square if exponent == 2 else b.mul(square, x if exponent == 3 else square)
    if exponent == 0.5:
        return b.op("Sqrt", x)
    return b.div(1, b.binary("Pow", x, -exponent)) if x.is_float and exponent in (-0.5, -1, -2) else None


@CANONICAL.rewrites("Sub")
def subtract_by_adding(b: Builder, node: Node) -> Replacement:
    """x - c = x + (-c)."""
    x, y = node.inputs
    return b.add(x, -y.data) if y.data is not None and y.is_float else None


@CANONICAL.rewrites("Max", "Min")
def bound_as_clip(b: Builder, node: Node) -> Replacement:
    """Max(x, c) and Min(x, c) with one number are clips."""
    x, bound = node.inputs[0], node.inputs[1].scalar
    if bound is None or np.isnan(bound) or not x.is_float or x.shape != node.output.shape:
        return None
    return b.clip(x, low=bound) if node.op == "Max" else b.clip(x, high=bound)


@CANONICAL.rewrites("PRelu")
def one_slope(b: Builder, node: Node) -> Replacement:
    """PRelu with one slope is LeakyRelu."""
    x, slope = node.inputs[0], node.inputs[1].scalar
    return b.op("LeakyRelu", x, alpha=slope) if slope is not None and x.shape == node.output.shape else None


@CANONICAL.rewrites(*BROADCASTING)
def broadcast_implicitly(b: Builder, node: Node) -> Replacement:
    """An operand needs no Expand where the operator would broadcast it anyway."""
    for position, value in enumerate(node.inputs):
        if (expand := value.made_by("Expand")) and node.op != "PRelu":
            inputs = with_item(node.inputs, position, expand.inputs[0])
            if np.broadcast_shapes(*(operand.shape for operand in inputs)) == node.output.shape:
                return b.like(node, *inputs)
    return None


@CANONICAL.rewrites("MatMul")
def product_with_weights(b: Builder, node: Node) -> Replacement:
    """x @ W with one constant matrix is a dense layer."""
    x, weight = node.inputs
    if weight.data is None or not x.is_float or weight.size != weight.shape[-2] * weight.shape[-1]:
        return None
    bias = b.constant(np.zeros(weight.shape[-1], x.dtype))
    return b.reshape(b.op("Dense", x, b.reshape(weight, weight.shape[-2:]), bias), node.output.shape)


@CANONICAL.rewrites("Equal")
def all_masked_by_counting(b: Builder, node: Node) -> Replacement:
    """Max(x) == -infinity exactly when no entry is above it. Some kernels start a maximum from the lowest float."""
    peak, bound = node.inputs
    if not (reduction := peak.made_by("ReduceMax")) or bound.scalar != -np.inf:
        return None
    above = b.cast(b.greater(reduction.inputs[0], -np.inf), peak.dtype)
    return b.reshape(b.op("Not", b.greater(b.like(reduction, above), 0)), node.output.shape)


@CANONICAL.rewrites("Log", "Div")
def softplus_to_the_last_digit(b: Builder, node: Node) -> Replacement:
    """Log(1 + e) lies between e - e e / 2 and e. Kernels round it to 0 for a tiny e, which these cannot take."""
    if not (softplus := node.inputs[-1].made_by("Softplus")):
        return None
    (x,) = softplus.inputs
    e = b.op("Exp", b.op("Neg", b.op("Abs", x)))
    tail = b.op("Min", b.op("Max", b.op("Log", b.add(e, 1)), b.sub(e, b.mul(b.mul(e, e), 0.5))), e)
    return b.like(node, *node.inputs[:-1], b.add(b.clip(x, low=0), tail))


def _runs(indices: Array) -> list[range]:
    """The indices as one evenly stepped range, or else as runs of neighbours."""
    steps = np.diff(indices)
    if steps.size and steps[0] and (steps == steps[0]).all():
        return [range(indices[0], indices[-1] + np.sign(steps[0]), steps[0])]
    starts = np.flatnonzero(np.r_[True, steps != 1])[: _MOST_SLICES + 1]
    ends = [*starts[1:], indices.size]
    return [range(indices[start], indices[end - 1] + 1) for start, end in zip(starts, ends, strict=True)]


@CANONICAL.rewrites("Gather")
def gather_as_slices(b: Builder, node: Node) -> Replacement:
    """Constant indices that form a few runs are slices, which every accelerator takes."""
    x, indices = node.inputs
    if indices.data is None or len(runs := _runs(indices.data.ravel())) > _MOST_SLICES:
        return None
    return b.reshape(b.concat([b.slice(x, node["axis"], run) for run in runs], node["axis"]), node.output.shape)


@rewrites("Transpose")
def transpose_as_reshape(b: Builder, node: Node) -> Replacement:
    """A transpose that moves only axes of size one is a reshape."""
    (x,) = node.inputs
    return None if moves_data(x.shape, node["perm"]) else b.reshape(x, node.output.shape)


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


@RECOGNISE.rewrites("Mul", "Max")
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


@RECOGNISE.rewrites("Div")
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
