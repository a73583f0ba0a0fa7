"""Stops the fusions that MNN's converter would make without checking that they hold.

A fence is Max(x, x), which none of its patterns sees through. An Identity would not do: the converter removes those,
and then fuses once more.
"""

import math
from functools import partial

import numpy as np

from edgekit.graph.axes import with_rank
from edgekit.graph.builder import Builder
from edgekit.graph.ir import Graph, Node, Value
from edgekit.graph.rewriting import copy
from edgekit.tensors import Shape

_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_STEPS_FROM_MEAN_TO_SHIFT = 5  # epsilon, root, reciprocal, product, scale
_STEPS_FROM_QUOTIENT_TO_ROUNDING = 2  # an offset, a clip


def _taken_for_bias(operand: Value, other: Value) -> bool:
    """What is added to a layer's result becomes its bias if the sizes agree, whichever axis it lies along."""
    result = reshape.inputs[0] if (reshape := operand.made_by("Reshape")) else operand
    if result.made_by("Conv", "ConvTranspose"):
        return other.data is not None and other.size == result.shape[1]
    if (dense := result.made_by("Dense")) and other.data is None:
        bias = dense.inputs[2].data
        return other.size == result.shape[-1] and not (bias is not None and bias.any())
    return bool(result.made_by("Dense", "MatMul")) and other.size == result.shape[-1]


def _mean_square(value: Value) -> Node | None:
    mean = value.made_by("ReduceMean")
    square = mean.inputs[0].made_by("Mul") if mean else None
    return mean if square and square.inputs[0] is square.inputs[1] else None


def _normalised_shape(value: Value, steps: int) -> Shape | None:
    """The sizes that a mean square was taken over, if the value follows from one by a few steps of arithmetic."""
    if mean := _mean_square(value):
        return mean.inputs[0].shape[mean["axes"][0] :]
    node = value.made_by("Sqrt", *_ARITHMETIC) if steps else None
    return (
        next(filter(None, (_normalised_shape(operand, steps - 1) for operand in node.inputs)), None) if node else None
    )


def _taken_for_norm(node: Node, operand: Value, other: Value) -> bool:
    """A division by a root mean square becomes a norm, and the constants after it its weights along those axes."""
    if mean := _mean_square(operand):
        return mean["axes"] != tuple(range(mean["axes"][0], operand.rank)) or other.size > 1
    if (shape := _normalised_shape(operand, _STEPS_FROM_MEAN_TO_SHIFT)) is None:
        return False
    if other.data is not None:
        return other.size != math.prod(shape) or with_rank(other.shape, operand.rank)[-len(shape) :] != shape
    quotient = operand.made_by("Div")  # in x * (n / root), it takes any n for 1
    return node.op == "Mul" and bool(quotient and quotient.inputs[1].made_by("Sqrt") and quotient.inputs[0].scalar != 1)


def _misread(node: Node, operand: Value, other: Value) -> bool:
    return (node.op == "Add" and _taken_for_bias(operand, other)) or _taken_for_norm(node, operand, other)


def _fence(b: Builder, value: Value) -> Value:
    return b.op("Max", value, value)


def _gets_rounded(graph: Graph, value: Value, steps: int) -> bool:
    return any(
        reader.op in ("Floor", "Ceil", "Cast")
        or (steps and reader.op in ("Add", "Clip") and _gets_rounded(graph, reader.output, steps - 1))
        for reader in graph.readers[value]
    )


def _needs_true_division(graph: Graph, node: Node) -> bool:
    """x / c becomes x * (1 / c). That is off in the last digit unless c is a power of two, and Floor(41 / 41) is 0."""
    divisor = node.inputs[1]
    if divisor.data is None or not divisor.is_float or (np.abs(np.frexp(divisor.data)[0]) == 0.5).all():
        return False
    return _gets_rounded(graph, node.output, _STEPS_FROM_QUOTIENT_TO_ROUNDING)


def _rebuild(graph: Graph, b: Builder, node: Node, inputs: list[Value]) -> tuple[Value, ...]:
    if node.op in ("Add", "Sub", "Mul"):
        x, y = node.inputs
        wanted = _misread(node, x, y), _misread(node, y, x)
        inputs = [_fence(b, value) if needs else value for value, needs in zip(inputs, wanted, strict=True)]
    elif node.op == "Div" and _needs_true_division(graph, node):
        x, divisor = inputs
        inputs = [x, b.op("Max", b.op("Min", x, divisor), divisor)]  # the divisor still, but no longer a constant
    return b.node(node.op, inputs, node.attrs)


def fenced(graph: Graph) -> Graph:
    b = Builder()
    graph = copy(graph, b, rebuild=partial(_rebuild, graph))
    # An output with one reader would be fused into that reader, and be lost or changed.
    at_risk = {name: value for name, value in graph.outputs.items() if value.is_float and graph.readers[value]}
    return graph.with_outputs(graph.outputs | {name: _fence(b, value) for name, value in at_risk.items()})
