"""Nodes that must stay in fp32. MNN's fp16 backend for ARM leaves to the fp32 one any result declared to be floats."""

from edgekit.converters.mnn.net import Type, operators, rewritten
from edgekit.converters.mnn.tags import FIRST_TAG, without_tags
from edgekit.graph.builder import Builder
from edgekit.graph.ir import Graph, Node, Value
from edgekit.graph.rewriting import copy
from edgekit.tensors import Array

_ENTRY, _EXIT = float(FIRST_TAG), float(FIRST_TAG - 1)


def is_wide(node: Node | None) -> bool:
    return bool(node and node.attrs.get("fp32"))


def wide_constants(graph: Graph) -> list[Array]:
    read = (value for node in graph.nodes if is_wide(node) for value in node.inputs)
    return [value.data for value in read if value.data is not None and value.is_float]


def with_borders_tagged(graph: Graph) -> Graph:
    b = Builder()

    def crossing(old: Value, new: Value, into_wide: bool) -> Value:
        crosses = old.is_float and old.data is None and is_wide(old.node) != into_wide
        return b.op("LeakyRelu", new, alpha=_ENTRY if into_wide else _EXIT) if crosses else new

    def rebuild(b: Builder, node: Node, inputs: list[Value]) -> tuple[Value, ...]:
        pairs = zip(node.inputs, inputs, strict=True)
        return b.node(node.op, [crossing(old, new, is_wide(node)) for old, new in pairs], node.attrs)

    new = copy(graph, b, rebuild=rebuild)
    return new.with_outputs({name: crossing(old, new.outputs[name], False) for name, old in graph.outputs.items()})


def with_wide_results(model: bytearray) -> bytearray:
    """Declares what lies between the tags, and takes the tags out."""
    ops = operators(model)
    tags = {op: slope for op in ops if op.type == Type.RELU and (slope := op.first_number()) in (_ENTRY, _EXIT)}
    wide: set[int] = set()
    for op in reversed(ops):
        if tags.get(op) == _EXIT or (op not in tags and not wide.isdisjoint(op.outputs)):
            wide.update(op.inputs)
    # One of the model's outputs may follow its tag by a change of layout.
    for op in ops:
        if (tags.get(op) == _EXIT or op.type == Type.CONVERT_LAYOUT) and op.inputs[0] in wide:
            wide.update(op.outputs)
    read = {tensor for op in ops for tensor in op.inputs}
    # The tag of one of the model's outputs holds its name, so it stays as a copy.
    removed = {op for op in tags if op.outputs[0] in read}
    return rewritten(model, without_tags(ops, tags, removed), dict.fromkeys(sorted(wide)))
