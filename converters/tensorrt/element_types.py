"""TensorRT's integers are int32 and int64. It takes int8 only as a quantized type, and uint8 only for input pixels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edgekit.converters.lowering import wrap_around
from edgekit.graph.builder import Builder
from edgekit.graph.ir import INT32, INT64, Graph, Node, Value
from edgekit.graph.rewriting import copy


def _holder(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind not in "iu" or dtype in (INT32, INT64):
        return dtype
    return INT32 if dtype.itemsize < INT32.itemsize else INT64


def _is_pixels(graph: Graph, x: Value) -> bool:
    to_floats = [node for node in graph.readers[x] if node.op == "Cast" and node.output.is_float]
    return x.dtype == np.uint8 and len(to_floats) == graph.uses(x)


def _rebuild(b: Builder, node: Node, inputs: list[Value]) -> Sequence[Value]:
    if node.op == "Foreign":
        results = tuple(spec._replace(dtype=_holder(spec.dtype)) for spec in node["results"])
        return b.node(node.op, inputs, node.attrs | {"results": results})
    if node.op != "Cast" or (holder := _holder(node["dtype"])) == node["dtype"]:
        return b.node(node.op, inputs, node.attrs)
    result = b.cast(inputs[0], holder)
    if node["dtype"].itemsize == 8 or node.inputs[0].is_float or np.can_cast(node.inputs[0].dtype, node["dtype"]):
        return [result]
    return [wrap_around(b, result, node["dtype"])]


def with_signed_integers(graph: Graph) -> Graph:
    """For a graph whose short integers are already widened around each operator. A cast back still wraps round."""
    b = Builder()
    inputs = {name: x if _is_pixels(graph, x) else Value(_holder(x.dtype), x.shape) for name, x in graph.inputs.items()}
    swapped = {graph.inputs[name]: x for name, x in inputs.items()}
    swapped |= {x: b.constant(x.data, _holder(x.dtype)) for x in graph.constants}
    return copy(graph, b, swapped, _rebuild).with_inputs(inputs)
