"""ONNX as MNN's converter reads it rightly. A node that has to be spelt just so is written as a `Foreign` one."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper

from edgekit.graph.analyses.intervals import may_be_infinite
from edgekit.graph.axes import no_pads, with_item
from edgekit.graph.builder import Builder, Replacement, rewrites
from edgekit.graph.export import OPSET
from edgekit.graph.ir import INT32, INT64, Node, Value
from edgekit.graph.rules.simplify import nothing_changes, slice_once
from edgekit.tensors import Spec

_MIRRORED = {"Equal": "Equal", "Greater": "Less", "GreaterOrEqual": "LessOrEqual"}


def _verbatim(
    b: Builder, op: str, results: Sequence[Spec], *inputs: Value | None, **attributes: Any
) -> tuple[Value, ...]:
    """An ONNX node that no rule changes."""
    names = [f"in{index}" if value else "" for index, value in enumerate(inputs)]
    proto = helper.make_node(op, names, [f"out{index}" for index in range(len(results))], **attributes)
    attrs = {"proto": proto.SerializeToString(), "opset": OPSET, "op_type": op, "reason": "", "results": tuple(results)}
    return b.node("Foreign", list(filter(None, inputs)), attrs)


@rewrites("Gelu")
def exact_gelu_by_erf(b: Builder, node: Node) -> Replacement:
    """The converter takes every Gelu for the tanh form. From this one pattern it makes its exact kernel."""
    (x,) = node.inputs
    if node["approximate"]:
        return None
    return b.mul(b.mul(b.add(b.op("Erf", b.mul(x, math.sqrt(0.5))), 1), x), 0.5)


@rewrites("Upsample")
def upsample_to_sizes(b: Builder, node: Node) -> Replacement:
    """Given scales, MNN samples the wrong pixels. Given sizes, the pixels' centres are safely far from any boundary."""
    sizes = b.constant(node.output.shape, INT64)
    settings = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "tf_half_pixel_for_nn"}
    return _verbatim(b, "Resize", [node.output.spec], node.inputs[0], None, None, sizes, **settings)


@rewrites("Mod")
def modulo_by_remainder(b: Builder, node: Node) -> Replacement:
    """On floats MNN gives C's remainder when asked for the modulo. Where that has the wrong sign, y is added."""
    x, y = node.inputs
    if not x.is_float:
        return None
    (rest,) = _verbatim(b, "Mod", [node.output.spec], x, y)
    return b.where(b.greater(0, b.mul(rest, b.op("Sign", y))), b.add(rest, y), rest)


@rewrites("Clip")
def relu_by_maximum(b: Builder, node: Node) -> Replacement:
    """MNN's ReLU multiplies what is negative by a slope of 0, which makes -infinity NaN."""
    (x,) = node.inputs
    if (node["low"], node["high"]) != (0, np.inf) or not may_be_infinite(x):
        return None
    return b.binary("Max", x, 0)


@rewrites("Where")
def smaller_choice_first(b: Builder, node: Node) -> Replacement:
    """Where(m, x, y) = Where(Not(m), y, x). MNN broadcasts the second choice only if it has to broadcast the first."""
    mask, x, y = node.inputs
    return b.op("Where", b.op("Not", mask), y, x) if 1 < y.size < x.size == node.output.size else None


@rewrites("TopK")
def equals_in_order(b: Builder, node: Node) -> Replacement:
    """MNN leaves equal values in any order, where ONNX wants the first of them first. Distinct keys sort them again."""
    (x,) = node.inputs
    axis, k, size = node["axis"], node["k"], x.shape[node["axis"]]

    def top(keys: Value) -> tuple[Value, ...]:
        results = (Spec(keys.dtype, node.output.shape), node.outputs[1].spec)
        return _verbatim(b, "TopK", results, keys, b.constant([k], INT64), axis=axis)

    values, positions = top(x)
    last = b.slice(values, axis, range(k - 1, k))
    # Those equal to the last value: the first of them in the whole input, which follow all that are greater.
    earliness = b.constant(np.arange(size, 0, -1).reshape(with_item((1,) * x.rank, axis, size)), INT32)
    _, of_last = top(b.where(b.greater(x, last), size + 1, b.where(b.op("GreaterOrEqual", x, last), earliness, 0)))
    if k == 1:
        return values, of_last
    # The others: by their run of equal values, and then by position.
    drops = b.greater(b.slice(values, axis, range(k - 1)), b.slice(values, axis, range(1, k)))
    steps = b.pad(b.where(drops, b.constant(-size, INT32), 0), with_item(no_pads(x.rank), axis, (1, 0)))
    runs = b.op("CumSum", steps, axis=axis)
    keys, _ = top(b.sub(runs, positions))
    return values, b.where(b.greater(values, last), b.sub(runs, keys), of_last)


@rewrites(*_MIRRORED)
def compare_from_full_size(b: Builder, node: Node) -> Replacement:
    """MNN broadcasts a first operand into the result's type, and then compares the floats' bits as integers."""
    x, y = node.inputs
    if not x.is_float or x.size in (1, node.output.size):
        return None
    if x.data is None:
        return b.like(node, b.expand(x, node.output.shape), y)
    return _verbatim(b, _MIRRORED[node.op], [node.output.spec], b.expand(y, node.output.shape), x)


DIALECT = (
    nothing_changes,
    slice_once,
    compare_from_full_size,
    equals_in_order,
    relu_by_maximum,
    smaller_choice_first,
    exact_gelu_by_erf,
    upsample_to_sizes,
    modulo_by_remainder,
)
