"""The passes that make a float graph faster on a CPU: pruning, strength reduction and tiling."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from edgekit.graph.axes import inverse, permute, reshape_groups, step_of, window_spans, with_item
from edgekit.graph.builder import Builder, Rule
from edgekit.graph.dump import dump
from edgekit.graph.ir import Graph, Node, Value
from edgekit.graph.ops import ELEMENTWISE
from edgekit.graph.rewriting import rewrite
from edgekit.graph.rules.fold import FOLD_SCALES
from edgekit.graph.rules.simplify import SIMPLIFY
from edgekit.graph.rules.strength_reduction import JOINS, STRENGTH_REDUCTIONS
from edgekit.graph.rules.tiling import FULL_TILES

Box = tuple[range, ...]  # the entries kept along each axis, all with a step of 1

_WORTH_A_SLICE = 0.85  # of the elements


def reduce_strength(graph: Graph) -> Graph:
    """The rewrites that are valid whatever the sizes of the inputs."""
    graph = dump("prune", _prune(graph))
    return rewrite(graph, (*SIMPLIFY, *FOLD_SCALES, *STRENGTH_REDUCTIONS, *JOINS), "reduce strength")


def tune(graph: Graph, for_runtime: Iterable[Rule]) -> Graph:
    return rewrite(reduce_strength(graph), (*SIMPLIFY, *FULL_TILES, *for_runtime), "tune")


class _Part(NamedTuple):
    """A node gives the box `result` from the boxes `reads` of its inputs, with `changes` to its attributes."""

    result: Box
    reads: list[Box]
    changes: dict[str, Any] | None = None


def _whole(value: Value) -> Box:
    return tuple(map(range, value.shape))


def _shape(box: Box) -> tuple[int, ...]:
    return tuple(map(len, box))


def _broadcast_from(value: Value, box: Box) -> Box:
    pairs = zip(value.shape, box[len(box) - value.rank :], strict=True)
    return tuple(range(1) if size == 1 else kept for size, kept in pairs)


def _by_rows(node: Node, box: Box) -> _Part:
    (x, *parameters), axis = node.inputs, node.attrs.get("axis", len(box) - 1)
    result = with_item(box, axis, range(node.output.shape[axis]))
    return _Part(result, [with_item(box, axis, range(x.shape[axis])), *map(_whole, parameters)])


def _product(node: Node, box: Box) -> _Part:
    (x, y), (*batch, rows, columns) = node.inputs, box
    inner = range(x.shape[-1])
    return _Part(box, [_broadcast_from(x, (*batch, rows, inner)), _broadcast_from(y, (*batch, inner, columns))])


def _reshape(node: Node, box: Box) -> _Part:
    (x,) = node.inputs
    result, read = _whole(node.output), _whole(x)
    for old, new in reshape_groups(x.shape, node.output.shape):
        if len(old) == len(new) == 1:
            result, read = with_item(result, new[0], box[new[0]]), with_item(read, old[0], box[new[0]])
    return _Part(result, [read], {"shape": _shape(result)})


def _slice(node: Node, box: Box) -> _Part | None:
    if any(step_of(kept) != 1 for kept in node["ranges"]):
        return None
    pairs = zip(node["ranges"], box, strict=True)
    read = tuple(range(outer.start + kept.start, outer.start + kept.stop) for outer, kept in pairs)
    return _Part(box, [read], {"ranges": tuple(map(range, _shape(box)))})


def _conv(node: Node, box: Box) -> _Part | None:
    x, weight, bias = node.inputs
    spans = window_spans(weight.shape[2:], node["dilations"])
    read, pads = [box[0], range(x.shape[1])], []
    for kept, size, span, stride, pad in zip(box[2:], x.shape[2:], spans, node["strides"], node["pads"], strict=True):
        start, stop = kept[0] * stride - pad[0], kept[-1] * stride - pad[0] + span
        read.append(range(max(start, 0), min(stop, size)))
        pads.append((max(-start, 0), max(stop - size, 0)))
    reads = [tuple(read), _whole(weight), _whole(bias)]
    return _Part(with_item(box, 1, range(bias.size)), reads, {"pads": tuple(pads)}) if all(read) else None


_PARTS: dict[str, Callable[[Node, Box], _Part | None]] = {
    **dict.fromkeys(ELEMENTWISE, lambda node, box: _Part(box, [_broadcast_from(x, box) for x in node.inputs])),
    **dict.fromkeys(("Dense", "LayerNorm", "Softmax", "LogSoftmax"), _by_rows),
    "Transpose": lambda node, box: _Part(box, [permute(box, inverse(node["perm"]))]),
    "MatMul": _product,
    "Reshape": _reshape,
    "Slice": _slice,
    "Conv": _conv,
}


def _needed_parts(graph: Graph) -> dict[Node, _Part]:
    """For the nodes that need not read or give everything."""
    needs = {value: _whole(value) for value in graph.outputs.values()}
    parts = {}
    for node in reversed(graph.nodes):
        part = _PARTS[node.op](node, needs[node.output]) if node.op in _PARTS else None
        if part and (node.op == "Slice" or math.prod(_shape(part.result)) <= _WORTH_A_SLICE * node.output.size):
            parts[node] = part
        reads = parts[node].reads if node in parts else map(_whole, node.inputs)
        for value, box in zip(node.inputs, reads, strict=True):
            pairs = zip(needs.get(value, box), box, strict=True)
            needs[value] = tuple(range(min(p.start, q.start), max(p.stop, q.stop)) for p, q in pairs)
    return parts


def _prune(graph: Graph) -> Graph:
    """Computes only the part of each value that an output needs, such as one token of many. For channels-first."""
    parts = _needed_parts(graph)
    if all(node.op == "Slice" for node in parts):
        return graph
    b = Builder(SIMPLIFY)
    held = {value: (value, _whole(value)) for value in (*graph.inputs.values(), *graph.constants)}

    def read(value: Value, box: Box) -> Value:
        new, within = held[value]
        if box == within:
            return new
        pairs = zip(box, within, strict=True)
        return b.op("Slice", new, ranges=tuple(range(p.start - q.start, p.stop - q.start) for p, q in pairs))

    for node in graph.nodes:
        b.origins = node.origins
        if part := parts.get(node):
            held[node.output] = b.like(node, *map(read, node.inputs, part.reads), **part.changes or {}), part.result
        else:
            results = b.node(node.op, [held[value][0] for value in node.inputs], node.attrs)
            held |= {old: (new, _whole(old)) for old, new in zip(node.outputs, results, strict=True)}
    whole = {old: new for old, (new, _) in held.items() if new.shape == old.shape}
    outputs = {name: whole[value] for name, value in graph.outputs.items()}
    return Graph(graph.inputs, outputs, {name: whole[value] for name, value in graph.tensors.items() if value in whole})
