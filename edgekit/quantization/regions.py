"""Finds the values whose channels can be rescaled together, and the layers that would take up the scales."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from edgekit.graph.axes import with_item
from edgekit.graph.ir import Graph, Node, Value
from edgekit.quantization.scheme import Scheme
from edgekit.quantization.sites import PRODUCTS, Sites
from edgekit.tensors import Array

_WINDOWS = ("MaxPool", "AveragePool", "Upsample", "ResizeLinear")
_GATES = ("Sigmoid", "HardSigmoid")


@dataclass(eq=False)
class Region:
    """Values that must all take the same scales. Where there are no sources or no sinks, a Mul stands in."""

    values: list[Value]
    axis: int
    sinks: list[Node]
    sources: list[Node] = field(default_factory=list)

    @property
    def is_free(self) -> bool:
        return bool(self.sources and self.sinks)

    def spread(self, scales: Array) -> Array:
        return scales.reshape(with_item((1,) * self.values[0].rank, self.axis, -1))


def channels_of(layer: Node) -> int:
    return layer.output.rank - 1 if layer.op in ("Dense", "LayerNorm") else 1


def _passes(node: Node) -> Sequence[Value]:
    """The inputs x for which f(s x) = s f(x), for positive scales s along an axis that f leaves alone."""
    varying = [value for value in node.inputs if value.data is None and value.rank == node.output.rank]
    if node.op == "Mul":
        ungated = [value for value in varying if not value.made_by(*_GATES) and value.shape == node.output.shape]
        return ungated if len(ungated) == 1 else ()
    if node.op in ("Add", "Sub"):
        return varying if all(value.shape == node.output.shape and value.data is None for value in node.inputs) else ()
    relu = node.op == "Clip" and (node["low"], node["high"]) == (0, np.inf)
    zeros = node.op == "Pad" and node["value"] == 0
    return varying if relu or zeros or node.op in ("LeakyRelu", "ReduceMean", *_WINDOWS) else ()


def regions_in(graph: Graph, scheme: Scheme, sites: Sites) -> Iterator[Region]:
    def adjustable(node: Node, *ops: str) -> bool:
        known = node.op in ops and all(value.data is not None for value in node.inputs[1:])
        return known and graph.uses(node.inputs[1]) == 1 and "weights" not in node.attrs

    joined: dict[Value, list[Value]] = {value: [value] for value in graph.inputs.values()}
    for node in graph.nodes:
        joined |= {value: [value] for value in node.outputs}
        for value in _passes(node):
            small, large = sorted((joined[value], joined[node.output]), key=len)
            if small is not large:
                large += small
                joined |= dict.fromkeys(small, large)

    inner = _before_products(graph)  # a last layer's channels are classes, and any may be the next sample's
    made_on_levels = sites.made_on_levels(scheme)
    for values in {id(values): values for values in joined.values()}.values():
        readers = [(node, value) for value in values for node in graph.readers[value] if value not in _passes(node)]
        sinks = [node for node, _ in readers if adjustable(node, "Conv", "Dense")]
        sources = [value.node for value in values if value.node and not _passes(value.node)]
        axes = {channels_of(node) for node in (*sinks, *sources)}
        closed = (
            len(sinks) == len(readers)
            and len(axes) == 1
            and all(adjustable(node, "Conv", "Dense", "LayerNorm") for node in sources)
            and all(value.node and graph.uses(value) == len(graph.readers[value]) for value in values)
        )
        if closed and sinks and _keep_channels(values, axis := axes.pop()):
            yield Region(values, axis, sinks, sources)
            continue
        for value in values:
            makers = [node for node in sites.snapped.get(value, []) if value in made_on_levels][:1]
            takers = sites.snapped.get(value, [])[len(makers) :]
            if any(node.op in PRODUCTS for node in makers):
                free = value in inner and not any(node.op in PRODUCTS for node in takers)
                if free and value.node and adjustable(value.node, "Conv", "Dense"):
                    yield Region([value], channels_of(value.node), [], makers)
            elif all(node in sinks for node in takers) and len({channels_of(node) for node in takers}) == 1:
                yield Region([value], channels_of(takers[0]), takers)


def _before_products(graph: Graph) -> set[Value]:
    found: set[Value] = set()
    for node in reversed(graph.nodes):
        if node.op in (*PRODUCTS, "LayerNorm") or found.intersection(node.outputs):
            found.update(node.inputs)
    return found


def _keep_channels(values: Sequence[Value], axis: int) -> bool:
    windows = any(value.made_by(*_WINDOWS) for value in values)
    return len({value.shape[axis] for value in values}) == 1 and (axis == 1 or not windows)
