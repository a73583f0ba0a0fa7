"""Floats of other widths become fp32, except where the model depends on their digits."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edgekit.graph.analyses.domains import declared_spans
from edgekit.graph.analyses.intervals import MOVES, Intervals, interval_of
from edgekit.graph.builder import Builder
from edgekit.graph.dump import dump
from edgekit.graph.ir import DOUBLE, FLOAT, INT32, Graph, Node, Origin, Value
from edgekit.graph.ops import COMPARISONS, ELEMENTWISE
from edgekit.graph.rewriting import copy, retype
from edgekit.graph.rules.simplify import SIMPLIFY
from edgekit.tensors import Array

HARMLESS_PEAK = 2**10  # fp32 rounds a number below it by less than 1e-4
# The digits after the point, and the least and the greatest exponent.
SHORT_FLOATS = {"float16": (10, -14, 15), "bfloat16": (7, -126, 127)}

_MASK = 1e30
_LAYERS = ("Conv", "ConvTranspose", "Dense", "MatMul", "LSTM", "GRU")
_COPIES = (*MOVES, "Concat", "Pad", "Where", "Neg", "Abs")
_READS_LOW_DIGITS = ("Mod", "Floor", "Ceil", "Round")
_LARGEST_PIXEL = 255


def with_core_floats(graph: Graph) -> tuple[Graph, Origin | None]:
    """The graph in fp32, or in fp64 too with the node that needs it."""
    values = (*graph.inputs.values(), *graph.constants, *(x for node in graph.nodes for x in node.outputs))
    dtypes = {value.dtype for value in values}
    if any(dtype.name in SHORT_FLOATS for dtype in dtypes):
        graph = dump("widen 16-bit floats", _without_short_floats(graph))
    if DOUBLE not in dtypes:
        return graph, None
    origin = where_fp32_fails(graph)
    return graph if origin else dump("narrow fp64", _without_doubles(graph)), origin


def where_fp32_fails(graph: Graph) -> Origin | None:
    """The first fp64 node that cancels the leading digits of large numbers, or looks at their last ones."""
    intervals = Intervals({graph.inputs[name]: span for name, span in declared_spans(graph).items()})
    fine = {x for x in graph.inputs.values() if x.dtype == DOUBLE}  # they come from outside with more than 24 bits
    coarse: set[Value] = set()  # copies of fp32 values
    learnt: set[Value] = set()  # a layer's weights are not accurate to 24 bits, and so neither are its results
    for node in graph.nodes:
        computed = [x for x in node.inputs if x.data is None and x.dtype.kind != "b"]
        if any(x.dtype == DOUBLE for x in node.inputs):
            exposed = [x for x in computed if x not in learnt and x not in coarse]
            is_difference = node.op == "Sub" and len(computed) == 2
            reads_fine = fine.intersection(exposed) and (is_difference or _reads_last_digits(node))
            if reads_fine or (is_difference and len(exposed) == 2):
                if max(intervals[x].peak for x in computed) * _gain(graph, node) > HARMLESS_PEAK:
                    return node.origin
            elif _has_fp64_constant(graph, node):
                return node.origin
        if node.op in _LAYERS or learnt.intersection(computed):
            learnt.update(node.outputs)
        elif node.output.dtype != DOUBLE:
            continue
        elif fine.intersection(computed) or (node.op == "Cast" and computed[0].dtype.kind in "iu"):
            fine.add(node.output)
        elif node.op == "Cast" or (node.op in _COPIES and coarse.issuperset(computed)):
            coarse.add(node.output)
    return None


def _reads_last_digits(node: Node) -> bool:
    if node.op in COMPARISONS:
        return all(x.data is None for x in node.inputs)
    to_integer = node.op == "Cast" and node.output.dtype.kind in "iu"
    return to_integer or node.op in (*_READS_LOW_DIGITS, "Sin", "Cos", "LayerNorm", "InstanceNorm")


def _has_fp64_constant(graph: Graph, node: Node) -> bool:
    """A large offset or bound, or a number that fp32 takes for zero."""
    if node.op not in ("Add", "Sub", "Mul", "Div", "Max", "Clip", *COMPARISONS):
        return False
    constants = [x.data for x in node.inputs if x.data is not None]
    peak = _peak(constants or [np.array(node.attrs.get("low", 0.0))])
    if 0 < peak < np.finfo(FLOAT).tiny:
        return True
    scaling = graph.readers[node.output][0] if graph.uses(node.output) == len(graph.readers[node.output]) == 1 else None
    if node.op in ("Add", "Sub") and constants and scaling and scaling.op in ("Mul", "Div") and node.output.is_float:
        scales = scaling.inputs[1].data
        if scales is not None and scales.all():  # each column has its own
            return _peak([constants[0] * (scales if scaling.op == "Mul" else 1 / scales)]) > HARMLESS_PEAK
    return node.op in ("Add", "Sub", *COMPARISONS) and peak * _gain(graph, node) > HARMLESS_PEAK


def _peak(arrays: Sequence[Array]) -> float:
    return max((float(np.abs(x).max(initial=0, where=np.abs(x) < _MASK)) for x in arrays), default=0.0)


def _gain(graph: Graph, node: Node) -> float:
    """By how much the next step magnifies a sum, which tells on what scale it is read."""

    def factor(reader: Node) -> float:
        constant = next((x.data for x in reader.inputs if x.data is not None), None)
        if constant is None or reader.op not in ("Mul", "Div", "MatMul", "Dense"):
            return _gain(graph, reader) if reader.op in ("Cast", "Reshape") else 1.0
        if reader.op != "Div":
            return interval_of(constant).peak
        return 1 / least if reader.inputs[1].data is not None and (least := float(np.abs(constant).min())) else 1.0

    if node.op not in ("Add", "Sub", "Cast", "Reshape") or not node.output.is_float:
        return 1.0
    is_result = node.output in graph.outputs.values()
    return max([*map(factor, graph.readers[node.output]), *[1.0] * is_result], default=1.0)


def _without_doubles(graph: Graph) -> Graph:
    def keep_finite(array: Any) -> Any:
        """The lowest double is a mask, which must stay finite."""
        largest = float(np.finfo(FLOAT).max)
        return np.where(np.isfinite(array), np.clip(array, -largest, largest), array)

    def rebuild(b: Builder, node: Node, inputs: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        if node.output.dtype == DOUBLE:
            attrs |= {key: float(keep_finite(node[key])) for key in ("low", "high", "value") if key in attrs}
        return b.node(node.op, inputs, attrs)

    return retype(graph, lambda dtype: FLOAT if dtype == DOUBLE else dtype, keep_finite, rebuild)


def _without_short_floats(graph: Graph) -> Graph:
    """A cast to 16 bits rounds by arithmetic where its rounding is looked at. Elsewhere it only saved memory."""

    def rebuild(b: Builder, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op != "Cast" or node["dtype"].name not in SHORT_FLOATS:
            return b.node(node.op, inputs, node.attrs)
        x = b.cast(inputs[0], FLOAT)
        return [_round_to(b, x, *SHORT_FLOATS[node["dtype"].name]) if _rounding_shows(graph, node) else x]

    return copy(graph, Builder(SIMPLIFY), rebuild=rebuild)


def _rounding_shows(graph: Graph, cast: Node) -> bool:
    source = cast.inputs[0]
    if source.dtype.itemsize == 1:
        return False
    pending, seen = [(cast.output, True)], {cast.output}
    while pending:
        value, is_copy = pending.pop()
        for node in graph.readers[value]:
            peak = _peak([x.data for x in node.inputs if x.data is not None]) if node.op in ELEMENTWISE else 0
            if source in node.inputs or node.op in _READS_LOW_DIGITS:
                return node.op in ("Sub", *COMPARISONS, *_READS_LOW_DIGITS) or not source.is_float
            if node.op == "Cast" and node.output.dtype.kind in "iu":
                return True
            if node.op in COMPARISONS and (peak > _LARGEST_PIXEL or (peak and source.is_float)):
                return True
            is_offset = any(x.scalar is not None for x in node.inputs)  # an attention mask has many numbers
            if node.op in ("Add", "Sub") and is_copy and peak > _LARGEST_PIXEL and is_offset:
                return True
            if node.op in ("Sin", "Cos") and not source.is_float and is_copy:
                return True
            goes_on = node.op in (*_COPIES, "Cast") or (node.op in ("Add", "Sub", "Mul", "Div") and peak)
            if goes_on and node.output.dtype.kind != "b" and node.output not in seen:
                seen.add(node.output)
                pending.append((node.output, is_copy and node.op in (*_COPIES, "Cast")))
    return False


def _round_to(b: Builder, x: Value, digits: int, least: int, greatest: int) -> Value:
    """To a multiple of the spacing of floats at x's exponent. Near a power of two, either exponent gives the same."""
    least = max(least, np.finfo(FLOAT).minexp + digits)
    magnitude = b.clip(b.op("Abs", x), 2.0**least, 2.0**greatest)
    row = b.cast(b.add(b.mul(b.op("Log", magnitude), 1 / np.log(2)), -least), INT32)
    row, steps = b.clip(row, 0, greatest - least), 2.0 ** (np.arange(least, greatest + 1) - digits)
    step, inverse = (b.op("Gather", b.constant(table, FLOAT), row, axis=0, wraps=False) for table in (steps, 1 / steps))
    rounded = b.mul(b.op("Round", b.mul(x, inverse)), step)
    too_large = b.greater(b.op("Abs", rounded), (2 - 2.0**-digits) * 2.0**greatest)
    return b.mul(rounded, b.where(too_large, b.constant(np.inf, FLOAT), 1))
