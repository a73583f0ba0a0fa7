"""Work on integers and booleans, in the types that device runtimes have kernels for."""

from typing import Any

import numpy as np

from edgekit.graph.builder import Builder, Replacement, rewrites
from edgekit.graph.domains import wanted_spans
from edgekit.graph.ir import FLOAT, INT32, INT64, Graph, Node, Value
from edgekit.graph.modular import with_small_remainders
from edgekit.graph.ops import OPS
from edgekit.graph.overflow import INT32_WIDTH, Proof
from edgekit.graph.rewriting import copy
from edgekit.graph.rules.simplify import SIMPLIFY

_WITHOUT_INT64 = ("Div", "Pow", "ArgMax", "ArgMin")
_TAKES_ANY_TYPE = tuple(set(OPS) - {"Cast", "Foreign", "And", "Or", "Not"})


def _is_small(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biu" and dtype.itemsize < 4


@rewrites(*_TAKES_ANY_TYPE)
def widen_small_types(b: Builder, node: Node) -> Replacement:
    """Booleans and 8- or 16-bit integers fit in int32, or for a pool in float32: work there and cast back."""
    first = 1 if node.op == "Where" else 0  # the mask stays boolean
    if not any(_is_small(value.dtype) for value in node.inputs[first:]):
        return None
    wide = FLOAT if node.op == "MaxPool" else INT32
    inputs = [b.cast(value, wide) if _is_small(value.dtype) else value for value in node.inputs[first:]]
    results = b.node(node.op, [*node.inputs[:first], *inputs], node.attrs)
    return [b.cast(result, output.dtype) for result, output in zip(results, node.outputs, strict=True)]


ELEMENT_TYPES = (widen_small_types,)


def stays_in_int64(graph: Graph) -> bool:
    """On TFLite's CPU: whether ordinary inputs could take its integers beyond 32 bits, and there are kernels for it."""
    if any(node.op in _WITHOUT_INT64 and node.inputs[0].dtype == INT64 for node in graph.nodes):
        return False
    proof = Proof(with_small_remainders(graph, INT32_WIDTH), INT32_WIDTH)
    return proof.overflow(wanted_spans(graph, INT32_WIDTH)) is not None


def narrow_integers(graph: Graph, has_int64: bool = False) -> Graph:
    """The graph with int32 in place of wider integers, edges too. Constants saturate, as an "infinite" bound should.

    For a runtime that `has_int64`, that type stays in a graph that needs it.
    """
    keeps_int64 = has_int64 and stays_in_int64(graph)
    graph = graph if keeps_int64 else with_small_remainders(graph, INT32_WIDTH)

    def narrowed(dtype: np.dtype[Any]) -> np.dtype[Any]:
        return INT32 if dtype.kind in "iu" and dtype.itemsize >= 4 and not (keeps_int64 and dtype == INT64) else dtype

    def rebuild(b: Builder, node: Node, inputs: list[Value]) -> tuple[Value, ...]:
        if keeps_int64 and node.op in ("ArgMax", "ArgMin", "TopK"):  # positions fit in 32 bits all the same
            *values, positions = b.node(node.op, inputs, node.attrs | {"dtype": INT32})
            return (*values, b.cast(positions, node.outputs[-1].dtype))
        changes: dict[str, Any] = {"dtype": narrowed(node["dtype"])} if "dtype" in node.attrs else {}
        if node.op == "Pad" and inputs[0].dtype == INT32:
            changes["value"] = min(max(node["value"], limits.min), limits.max)
        if node.op == "Foreign":
            changes["results"] = tuple(spec._replace(dtype=narrowed(spec.dtype)) for spec in node["results"])
        return b.node(node.op, inputs, node.attrs | changes)

    b = Builder(SIMPLIFY)
    limits = np.iinfo(INT32)
    inputs = {
        name: Value(narrowed(value.dtype), value.shape, domain=value.domain) for name, value in graph.inputs.items()
    }
    swapped = {graph.inputs[name]: value for name, value in inputs.items()}
    for value in graph.constants:
        if value.data is not None and narrowed(value.dtype) != value.dtype:
            swapped[value] = b.constant(value.data.clip(limits.min, limits.max), INT32)
    return copy(graph, b, swapped, rebuild).with_inputs(inputs)
