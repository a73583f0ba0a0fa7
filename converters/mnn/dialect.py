"""ONNX as MNN's converter reads it rightly. A node that has to be spelt just so is written as a `Foreign` one."""

import math
from typing import Any

from onnx import helper

from edgekit.graph.builder import Builder, Replacement, rewrites
from edgekit.graph.export import OPSET
from edgekit.graph.ir import INT64, Node, Value
from edgekit.tensors import Spec


def verbatim(b: Builder, op: str, result: Spec, *inputs: Value | None, **attributes: Any) -> Value:
    names = [f"in{index}" if value else "" for index, value in enumerate(inputs)]
    proto = helper.make_node(op, names, ["out0"], **attributes).SerializeToString()
    return b.op("Foreign", *filter(None, inputs), proto=proto, opset=OPSET, op_type=op, reason="", results=(result,))


@rewrites("Gelu")
def exact_gelu_by_erf(b: Builder, node: Node) -> Replacement:
    """The converter takes every Gelu for the tanh form. From this one pattern it makes its exact kernel."""
    (x,) = node.inputs
    if node["approximate"]:
        return None
    return b.mul(b.mul(b.add(b.op("Erf", b.mul(x, math.sqrt(0.5))), 1), x), 0.5)


@rewrites("Upsample")
def upsample_to_sizes(b: Builder, node: Node) -> Replacement:
    """Sampled at the pixels' centres, no position lies so near a boundary that rounding could carry it over."""
    sizes = b.constant(node.output.shape, INT64)
    settings = {"mode": "nearest", "nearest_mode": "round_prefer_floor", "coordinate_transformation_mode": "half_pixel"}
    return verbatim(b, "Resize", node.output.spec, node.inputs[0], None, None, sizes, **settings)


@rewrites("Mod")
def modulo_by_remainder(b: Builder, node: Node) -> Replacement:
    """On floats MNN gives C's remainder when asked for the modulo. Where that has the wrong sign, y is added."""
    x, y = node.inputs
    if not x.is_float:
        return None
    rest = verbatim(b, "Mod", node.output.spec, x, y)
    return b.where(b.greater(0, b.mul(rest, b.op("Sign", y))), b.add(rest, y), rest)


@rewrites("Where")
def smaller_choice_first(b: Builder, node: Node) -> Replacement:
    """Where(m, x, y) = Where(Not(m), y, x). MNN broadcasts the second choice only if it has to broadcast the first."""
    mask, x, y = node.inputs
    return b.op("Where", b.op("Not", mask), y, x) if 1 < y.size < x.size == node.output.size else None


DIALECT = (smaller_choice_first, exact_gelu_by_erf, upsample_to_sizes, modulo_by_remainder)
