"""Puts a graph's nodes in an order that can run, whatever order the exporter left."""

from collections.abc import Iterable, Iterator, Sequence

import onnx

from edgekit.errors import InputError
from edgekit.source.reading import subgraphs


def names_read(node: onnx.NodeProto) -> Iterator[str]:
    """The node's inputs, and what its subgraphs take from outside themselves."""
    yield from filter(None, node.input)
    for graph in subgraphs(node):
        own = {name for inner in graph.node for name in inner.output}
        own.update(value.name for value in (*graph.input, *graph.initializer))
        read = [name for inner in graph.node for name in names_read(inner)] + [value.name for value in graph.output]
        yield from (name for name in read if name not in own)


def running_order(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> list[int]:
    """Positions of the nodes that the outputs need, each after those it reads, in the file's order where possible."""
    producer = {name: position for position, node in enumerate(nodes) for name in node.output if name}
    needs: dict[int, list[int]] = {}
    pending = [producer[name] for name in outputs if name in producer]
    while pending:
        if (position := pending.pop()) not in needs:
            needs[position] = [producer[name] for name in names_read(nodes[position]) if name in producer]
            pending += needs[position]

    placed: dict[int, None] = {}
    entered: set[int] = set()
    pending = sorted(needs, reverse=True)
    while pending:
        position = pending[-1]
        waiting = [other for other in needs[position] if other not in placed]
        if not waiting:
            placed[pending.pop()] = None
        elif position in entered:
            name = nodes[position].name or nodes[position].output[0]
            raise InputError(f"the graph has a cycle through `{name}`", "export the model again")
        else:
            entered.add(position)
            pending += waiting
    return list(placed)
