"""A pass copies a graph through a builder that holds the pass's rules. Dead work is simply never copied."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from edgekit.graph.builder import Builder, Rule
from edgekit.graph.ir import Graph, Node, Value

_MOST_ROUNDS = 8

Rebuild = Callable[[Builder, Node, list[Value]], Sequence[Value]]


def _as_it_was(b: Builder, node: Node, inputs: list[Value]) -> Sequence[Value]:
    return b.node(node.op, inputs, node.attrs)


def copy(
    graph: Graph, b: Builder, swapped: Mapping[Value, Value] | None = None, rebuild: Rebuild = _as_it_was
) -> Graph:
    """Build the graph again in `b`, reading `swapped` in place of some inputs or constants."""
    new = {value: value for value in graph.inputs.values()}
    new |= {value: b.constant(value.data) for value in graph.constants}
    new |= swapped or {}
    for old, value in new.items():
        b.uses[value] += graph.uses(old)
    for node in graph.nodes:
        b.origins = node.origins
        for old, value in zip(node.outputs, rebuild(b, node, [new[value] for value in node.inputs]), strict=True):
            new[old] = value
            b.uses[value] += graph.uses(old)
    outputs = {name: new[value] for name, value in graph.outputs.items()}
    return Graph(graph.inputs, outputs, {name: new[value] for name, value in graph.tensors.items() if value in new})


def rewrite(graph: Graph, rules: Iterable[Rule]) -> Graph:
    """Apply the rules until none fires. One round can free a value for a fusion in the next."""
    rules = list(rules)
    for _ in range(_MOST_ROUNDS):
        b = Builder(rules)
        graph = copy(graph, b)
        if not b.rewritten:
            break
    return graph
