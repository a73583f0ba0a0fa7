"""Arithmetic, activations, masks and casts."""

import math

import numpy as np

from edgekit.converters.lowering import CHANNEL_SLOPES, FLOATS
from edgekit.converters.ncnn.emitter import ONE_BATCH, Emitter, Lowering, data_of, lowers
from edgekit.converters.ncnn.network import Blob, Params, Weight
from edgekit.graph.analyses.intervals import may_be_infinite, may_be_zero
from edgekit.graph.ir import BOOL, FLOAT, Node, Value
from edgekit.graph.support import only_if
from edgekit.quantization.integer_tensors import sole_reader
from edgekit.tensors import Array

BINARY = {"Add": 0, "Sub": 1, "Mul": 2, "Div": 3, "Max": 4, "Min": 5, "Pow": 6, "And": 5, "Or": 4}
_SWAPPED = {"Sub": 7, "Div": 8, "Pow": 9}
UNARY = {"Abs": 0, "Neg": 1, "Floor": 2, "Ceil": 3, "Sqrt": 5, "Exp": 7, "Sin": 9, "Cos": 10, "Round": 18}
_SQUARE, _LOG, _TRUNCATE = 4, 8, 19
_LARGEST = float(np.finfo(FLOAT).max)


def with_number(e: Emitter, code: int, x: Blob, number: float) -> Blob:
    if math.isfinite(number):
        return e.apply("BinaryOp", x, {0: code, 1: 1, 2: float(number)})
    return combine(e, code, x, e.constant(np.full((1,) * len(x.shape), number, FLOAT)))  # only `.bin` can hold it


def combine(e: Emitter, code: int, x: Blob, y: Blob) -> Blob:
    return e.layer("BinaryOp", [x, y], np.broadcast_shapes(x.shape, y.shape), {0: code})


def _operand(e: Emitter, value: Value) -> Blob:
    """The value with at most three axes: in older releases, many activations skip most of a fourth."""
    shape = e.as_written(value).shape
    return e.read(value, (shape[0], shape[1] * shape[2], shape[3]) if len(shape) == 4 else shape)


def _activate(e: Emitter, node: Node, kind: str, params: Params, result: Value | None = None) -> None:
    e.bind(result or node.output, e.apply(kind, _operand(e, node.inputs[0]), params))


def _plain(kind: str, params: Params) -> Lowering:
    return lambda e, node: _activate(e, node, kind, params)


for _op, _code in UNARY.items():
    lowers(_op, any_rank=True)(_plain("UnaryOp", {0: _code}))
lowers("Tanh", FLOATS, any_rank=True)(_plain("TanH", {}))
lowers("Erf", FLOATS, any_rank=True)(_plain("Erf", {}))
lowers("HardSwish", FLOATS, any_rank=True)(_plain("HardSwish", {0: 1 / 6, 1: 0.5}))
lowers("Not", any_rank=True)(_plain("BinaryOp", {0: _SWAPPED["Sub"], 1: 1, 2: 1.0}))


@lowers(("LeakyRelu", "Elu"), FLOATS, any_rank=True)
def rectify(e: Emitter, node: Node) -> None:
    _activate(e, node, "ELU" if node.op == "Elu" else "ReLU", {0: float(node["alpha"])})


@lowers("Gelu", FLOATS, any_rank=True)
def gelu(e: Emitter, node: Node) -> None:
    _activate(e, node, "GELU", {0: int(node["approximate"])})


@lowers("HardSigmoid", FLOATS, only_if(lambda node: node["alpha"] > 0, "its slope is not positive"), any_rank=True)
def hard_sigmoid(e: Emitter, node: Node) -> None:
    _activate(e, node, "HardSigmoid", {0: float(node["alpha"]), 1: float(node["beta"])})


@lowers("Clip", only_if(lambda node: node["low"] <= node["high"], "its minimum exceeds its maximum"), any_rank=True)
def clip(e: Emitter, node: Node) -> None:
    low, high = node["low"], node["high"]
    if (low, high) == (0, np.inf):
        _activate(e, node, "ReLU", {})
    elif math.isfinite(low) and math.isfinite(high):
        _activate(e, node, "Clip", {0: low, 1: high})
    else:  # the Clip layer has no open side, and would make an infinity finite
        op, bound = ("Max", low) if high == np.inf else ("Min", high)
        e.bind(node.output, with_number(e, BINARY[op], e.as_written(node.inputs[0]), bound))


def _gated_product(e: Emitter, gate: Node | None, x: Value) -> Node | None:
    """The product of x and the gate, if that is all the gate is for."""
    product = sole_reader(e.graph, gate.output, "Mul") if gate else None
    return product if product and x in product.inputs else None


@lowers("Sigmoid", FLOATS, any_rank=True)
def sigmoid(e: Emitter, node: Node) -> None:
    if product := _gated_product(e, node, node.inputs[0]):
        _activate(e, node, "Swish", {}, e.absorb(product))
    else:
        _activate(e, node, "Sigmoid", {})


@lowers("Softplus", FLOATS, any_rank=True)
def softplus(e: Emitter, node: Node) -> None:
    tanh = sole_reader(e.graph, node.output, "Tanh")
    if tanh and (product := _gated_product(e, tanh, node.inputs[0])):
        _activate(e, node, "Mish", {}, e.absorb(tanh, product))
        return
    # The layer overflows from 89 on. Softplus(x) exceeds x, and is x in fp32 long before that.
    x = _operand(e, node.inputs[0])
    bounded = e.apply("Softplus", with_number(e, BINARY["Min"], x, 80), {})
    e.bind(node.output, combine(e, BINARY["Max"], bounded, x))


@lowers("Log", FLOATS, any_rank=True)
def log(e: Emitter, node: Node) -> None:
    x = _operand(e, node.inputs[0])
    if (floor := node.inputs[0].made_by("Clip")) and floor["low"] > 0:
        e.bind(node.output, e.apply("UnaryOp", x, {0: _LOG}))
        return
    # ncnn's logarithm of zero is NaN. Take that of one there, and subtract a product that overflows only there.
    nonzero = e.apply("Threshold", e.apply("UnaryOp", x, {0: UNARY["Abs"]}), {0: 0.0})
    zero = with_number(e, _SWAPPED["Sub"], nonzero, 1)
    logarithm = e.apply("UnaryOp", combine(e, BINARY["Add"], x, zero), {0: _LOG})
    infinity = with_number(e, BINARY["Mul"], with_number(e, BINARY["Mul"], zero, _LARGEST), 2)
    e.bind(node.output, combine(e, BINARY["Sub"], logarithm, infinity))


@lowers("PRelu", FLOATS, CHANNEL_SLOPES, ONE_BATCH)
def prelu(e: Emitter, node: Node) -> None:
    x, slope = node.inputs
    e.bind(node.output, e.apply("PReLU", e.read(x, x.shape[1:]), {0: slope.size}, [Weight(data_of(slope))]))


def _has_exact_reciprocal(data: Array) -> bool:
    """Whether it stays in the range in which floats keep their digits."""
    return bool(((abs(data) > 1e-37) & (abs(data) < 1e37)).all())


def _is_vector_by_channel(e: Emitter, gate: Value, image: Value) -> bool:
    if gate.data is not None or image.data is not None or gate.shape != (*image.shape[:2], 1, 1) or image.rank != 4:
        return False
    return e.as_written(gate).shape == image.shape[1:2] and e.as_written(image).shape == image.shape[1:]


def _has_positive_base(node: Node) -> bool:
    base = node.inputs[0]
    floor = base.made_by("Clip")
    return bool(floor["low"] > 0 if floor else base.data is not None and (base.data > 0).all())


@lowers(("Add", "Sub", "Mul", "Max", "Min", "And", "Or"))
@lowers("Pow", FLOATS, only_if(_has_positive_base, "its base may not be positive"))
def binary(e: Emitter, node: Node) -> None:
    e.bind(node.output, _binary_op(e, node, node.op, *node.inputs))


@lowers("Div", FLOATS)
def divide(e: Emitter, node: Node) -> None:
    """ncnn refines a reciprocal, which gives NaN for a divisor of zero or infinity."""
    x, y = node.inputs
    has_poles = may_be_zero(y) or may_be_infinite(y)
    if y.data is not None and (has_poles or _has_exact_reciprocal(y.data)):  # faster, and no less exact than a division
        with np.errstate(all="ignore"):
            e.bind(node.output, _binary_op(e, node, "Mul", x, Value(FLOAT, y.shape, np.asarray(1 / data_of(y)))))
    elif has_poles:
        divisor, factor = (_bind_like(e, y, blob) for blob in _without_poles(e, _operand(e, y)))
        quotient = _bind_like(e, node.output, _binary_op(e, node, "Div", x, divisor))
        e.bind(node.output, _binary_op(e, node, "Mul", quotient, factor))
    else:
        binary(e, node)


def _without_poles(e: Emitter, y: Blob) -> tuple[Blob, Blob]:
    """A finite divisor with 1 in place of 0, and a factor that is infinite there and 1 elsewhere."""
    size = with_number(e, BINARY["Min"], e.apply("UnaryOp", y, {0: UNARY["Abs"]}), 1)
    zero = with_number(e, _SWAPPED["Sub"], e.apply("UnaryOp", size, {0: UNARY["Ceil"]}), 1)
    divisor = e.apply("Clip", combine(e, BINARY["Add"], y, zero), {0: -_LARGEST, 1: _LARGEST})
    huge = e.apply("UnaryOp", with_number(e, BINARY["Mul"], zero, 80), {0: UNARY["Exp"]})
    return divisor, e.apply("UnaryOp", huge, {0: _SQUARE})


def _bind_like(e: Emitter, like: Value, blob: Blob) -> Value:
    e.bind(value := Value(FLOAT, like.shape), blob)
    return value


def _binary_op(e: Emitter, node: Node, op: str, x: Value, y: Value) -> Blob:
    if op == "Mul" and x is y:
        return e.apply("UnaryOp", e.as_written(x), {0: _SQUARE})
    if y.scalar is not None:
        return with_number(e, BINARY[op], e.as_written(x), y.scalar)
    if x.scalar is not None:
        return with_number(e, _SWAPPED.get(op, BINARY[op]), e.as_written(y), x.scalar)
    if x.size == y.size == node.output.size:
        shape = e.as_written(x if x.data is None else y).shape
        return combine(e, BINARY[op], e.read(x, shape), e.read(y, shape))
    if _is_vector_by_channel(e, y, x):  # as a gate is, which then needs no Reshape
        return e.layer("BinaryOp", [e.as_written(x), e.as_written(y)], e.as_written(x).shape, {0: BINARY[op]})
    # At unequal ranks ncnn would align the outer axes, not the inner ones.
    blobs, _, _ = e.operands(Node(op, (x, y), {}, node.origins, node.outputs))
    return combine(e, BINARY[op], *blobs)


def _against_a_number(node: Node) -> bool:
    bound = node.inputs[1].scalar
    return bound is not None and math.isfinite(bound)


@lowers("Greater", only_if(_against_a_number, "it does not compare with one finite number"), any_rank=True)
def greater(e: Emitter, node: Node) -> None:
    _activate(e, node, "Threshold", {0: data_of(node.inputs[1]).item()})


def _keeps_whole_numbers(node: Node) -> bool:
    source, target = node.inputs[0].dtype, node["dtype"]
    return target != BOOL and (source.kind == "f" or target.itemsize >= 4 or np.can_cast(source, target))


@lowers("Cast", only_if(_keeps_whole_numbers, "it narrows an integer, or makes a boolean"), any_rank=True)
def cast(e: Emitter, node: Node) -> None:
    (x,) = node.inputs
    if x.is_float and not node.output.is_float and not x.made_by("Floor", "Ceil", "Round"):
        _activate(e, node, "UnaryOp", {0: _TRUNCATE})
    else:
        e.alias(node.output, x)
