"""Finds the integer inputs and outputs that are quantized tensors, so that the file needs no arithmetic for them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from edgekit.graph.ir import FLOAT, Graph, Node, Value
from edgekit.graph.ops import OPS
from edgekit.graph.quant_params import QuantParams
from edgekit.quantization.integer_tensors import sole_reader
from edgekit.tensors import Array

_STEPS = ("Add", "Sub", "Mul", "Div", "Round", "Clip", "Max", "Min")
_TYPES = (np.int8, np.uint8, np.int16)


class IntegerEdge(NamedTuple):
    floats: Value  # what the integers stand for
    scale: float
    zero_point: int
    steps: Sequence[Node]  # between those floats and the Cast


def find_integer_edges(graph: Graph, quantized: Mapping[Value, QuantParams]) -> dict[Node, IntegerEdge]:
    """By their Cast, in a graph that computes in integers."""
    casts = (sole_reader(graph, x, "Cast") for x in graph.inputs.values() if x.dtype in _TYPES)
    found = {cast: _after_input(graph, cast) for cast in casts if cast and cast.output.dtype == FLOAT}
    casts = (x.made_by("Cast") for x in graph.outputs.values() if x.dtype in _TYPES)
    found |= {cast: _before_output(graph, cast, quantized) for cast in casts if cast and cast.inputs[0].is_float}
    return {cast: edge for cast, edge in found.items() if edge and quantized}


def _follow(step: Callable[[Node], Node | None], node: Node) -> Iterator[Node]:
    while (found := step(node)) and found.op in _STEPS and all(x.scalar is not None for x in found.inputs[1:]):
        yield (node := found)


def _apply(steps: Sequence[Node], values: Array) -> Array:
    for node in steps:
        evaluate = OPS[node.op].evaluate
        assert evaluate
        values = evaluate(values, *(x.scalar for x in node.inputs[1:]), **node.attrs)
    return values


def _levels(integers: Value) -> Array:
    limits = np.iinfo(integers.dtype)
    return np.arange(limits.min, limits.max + 1, dtype=np.float64)


def _after_input(graph: Graph, cast: Node) -> IntegerEdge | None:
    """Its steps lead to a Quantize that gives the same integers again, if perhaps signed."""
    steps = [*_follow(lambda node: sole_reader(graph, node.output), cast)]
    if not (quantize := sole_reader(graph, (cast, *steps)[-1].output, "Quantize")):
        return None
    own, levels = quantize["qparams"], _levels(cast.inputs[0])
    zero = own.zero_point + 128 * (cast.inputs[0].dtype == np.uint8)
    is_same = own.dtype.itemsize == cast.inputs[0].dtype.itemsize
    if not is_same or not np.allclose(_apply(steps, levels) / own.scale, levels - zero, rtol=0, atol=0.05):
        return None
    return IntegerEdge(quantize.output, own.scale, zero, (*steps, quantize))


def _before_output(graph: Graph, cast: Node, quantized: Mapping[Value, QuantParams]) -> IntegerEdge | None:
    """Its steps begin at a quantized tensor, or else at the division before they first round."""
    steps = [*_follow(lambda node: node.inputs[0].node if graph.uses(node.inputs[0]) == 1 else None, cast)][::-1]
    if not (roundings := [place for place, node in enumerate(steps) if node.op == "Round"]):
        return None
    levels = _levels(cast.output)
    if own := quantized.get(steps[0].inputs[0]):
        scale, tried = own.scale, np.arange(own.offsets[0], own.offsets[1] + 1.0)
    else:
        scale, tried = 1.0, (np.arange(-len(levels), len(levels))[:, None] + [-0.45, 0.45]).ravel()
        steps, before = steps[roundings[0] :], steps[: roundings[0]]
        if before and before[-1].op in ("Div", "Mul") and (factor := before[-1].inputs[1].scalar):
            steps, scale = [before[-1], *steps], factor if before[-1].op == "Div" else 1 / factor
    zero = _apply(steps, np.zeros(1)).item()
    expected = np.clip(np.rint(tried) + zero, levels[0], levels[-1])
    if scale <= 0 or zero not in levels or not np.array_equal(_apply(steps, tried * scale), expected):
        return None
    return IntegerEdge(steps[0].inputs[0], scale, int(zero), steps)
