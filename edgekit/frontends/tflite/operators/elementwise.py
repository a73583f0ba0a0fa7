"""Operators that treat each element by itself."""

import math
from typing import Any

import numpy as np

from edgekit.frontends.tflite.operators.registry import BUILTIN, MOVES, TAKES_COMPLEX, same_as, translates
from edgekit.frontends.tflite.writer import Operand, Writer

same_as(ABS="Abs", CEIL="Ceil", FLOOR="Floor", NEG="Neg", ROUND="Round", SIGN="Sign", SQRT="Sqrt")
same_as(COS="Cos", SIN="Sin", EXP="Exp", LOG="Log", ELU="Elu", HARD_SWISH="HardSwish", LOGISTIC="Sigmoid", TANH="Tanh")
same_as(ADD="Add", SUB="Sub", MUL="Mul", DIV="Div", POW="Pow", ADD_N="Sum", MAXIMUM="Max", MINIMUM="Min")
same_as(EQUAL="Equal", GREATER="Greater", GREATER_EQUAL="GreaterOrEqual", LESS="Less", LESS_EQUAL="LessOrEqual")
same_as(LOGICAL_AND="And", LOGICAL_OR="Or", LOGICAL_NOT="Not", SELECT_V2="Where", RELU="Relu", PRELU="PRelu")

BUILTIN.update(
    GELU=lambda b, options, x: b.op("Gelu", x, approximate="tanh" if options.approximate else "none"),
    LEAKY_RELU=lambda b, options, x: b.op("LeakyRelu", x, alpha=float(options.alpha)),
    NOT_EQUAL=lambda b, _, x, y: b.op("Not", b.op("Equal", x, y)),
    RELU6=lambda b, _, x: b.op("Clip", x, 0.0, 6.0),
    RELU_0_TO_1=lambda b, _, x: b.op("Clip", x, 0.0, 1.0),
    RELU_N1_TO_1=lambda b, _, x: b.op("Clip", x, -1.0, 1.0),
    RSQRT=lambda b, _, x: b.op("Reciprocal", b.op("Sqrt", x)),
    SQUARE=lambda b, _, x: b.op("Mul", x, x),
)


@translates("QUANTIZE", "DEQUANTIZE", "DENSIFY", among=(MOVES,))
def unchanged(b: Writer, _: Any, x: Operand) -> str:
    """Every tensor is read as what it stands for."""
    is_widened = x.dtype == np.float16 and x.data is None
    return b.cast(x, b.results[0].dtype) if is_widened else b.name_of(x)


@translates("CAST")
def cast(b: Writer, _: Any, x: Operand) -> str:
    """It ignores scales."""
    (result,) = b.results
    stored = b.cast(b.quantize(x, x) if x.scales else x, result.stored_dtype)
    return b.dequantize(b.cast(stored, np.float32), result) if result.scales else stored


@translates("FAKE_QUANT")
def fake_quant(b: Writer, options: Any, x: Operand) -> str:
    """The range is nudged so that it holds zero exactly."""
    steps = 2**options.numBits - 1
    scale = float(np.float32(options.max - options.min) / np.float32(steps))
    zero = min(max(math.floor(0.5 - options.min / scale), 0), steps)
    low = -zero * scale
    integers = b.op("Round", b.op("Div", b.op("Sub", b.op("Clip", x, low, (steps - zero) * scale), low), scale))
    return b.op("Add", b.op("Mul", integers, scale), low)


@translates("SQUARED_DIFFERENCE")
def squared_difference(b: Writer, _: Any, x: Operand, y: Operand) -> str:
    difference = b.op("Sub", x, y)
    return b.op("Mul", difference, difference)


@translates("FLOOR_MOD")
def floor_mod(b: Writer, _: Any, x: Operand, y: Operand) -> str:
    if x.dtype.kind != "f":
        return b.op("Mod", x, y)
    rest = b.op("Mod", x, y, fmod=1)
    return b.op("Where", b.op("Less", b.op("Mul", rest, b.op("Sign", y)), x.typed(0)), b.op("Add", rest, y), rest)


@translates("FLOOR_DIV")
def floor_div(b: Writer, _: Any, x: Operand, y: Operand) -> str:
    if x.dtype.kind == "f":
        return b.op("Floor", b.op("Div", x, y))
    return b.op("Div", b.op("Sub", x, b.op("Mod", x, y)), y)


@translates("ATAN2")
def atan2(b: Writer, _: Any, y: Operand, x: Operand) -> str:
    zero, pi = x.typed(0), x.typed(math.pi)
    turn = b.op("Where", b.op("Less", y, zero), -pi, pi)
    angle = b.op("Atan", b.op("Div", y, x))
    angle = b.op("Where", b.op("Less", x, zero), b.op("Add", angle, turn), angle)
    return b.op("Where", b.op("Equal", x, zero), b.op("Mul", b.op("Sign", y), x.typed(math.pi / 2)), angle)


@translates("SELECT")
def select(b: Writer, _: Any, condition: Operand, x: Operand, y: Operand) -> str:
    """A vector of conditions chooses whole rows."""
    picks_rows = condition.rank == 1 and x.rank > 1
    return b.op("Where", b.op("Unsqueeze", condition, range(1, x.rank)) if picks_rows else condition, x, y)


@translates("REAL", "IMAG", among=(TAKES_COMPLEX,))
def complex_part(b: Writer, _: Any, x: Operand) -> str:
    return b.op("Gather", x, int(b.origin.op == "IMAG"), axis=-1)


@translates("COMPLEX_ABS", among=(TAKES_COMPLEX,))
def complex_abs(b: Writer, _: Any, x: Operand) -> str:
    return b.op("ReduceL2", x, [-1], keepdims=0)
