"""Stops the fusions that MNN's converter would make without checking that they hold.

A fence is an Identity. The converter removes those only once it has fused, so they cost nothing at run time.
"""

from edgekit.converters.mnn.dialect import verbatim
from edgekit.graph.axes import with_rank
from edgekit.graph.builder import Builder
from edgekit.graph.ir import Graph, Node, Value
from edgekit.graph.rewriting import copy

_LAYERS = ("Conv", "ConvTranspose", "Dense", "MatMul")
_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_STEPS_FROM_ROOT_TO_SHIFT = 3  # reciprocal, product, scale


def _taken_for_bias(node: Node, operand: Value) -> bool:
    """Whatever is added to a layer's result becomes its bias if the sizes agree, whichever axis it lies along."""
    reshape = operand.made_by("Reshape")
    return node.op == "Add" and bool((reshape.inputs[0] if reshape else operand).made_by(*_LAYERS))


def _follows_root(value: Value, steps: int) -> bool:
    if value.made_by("Sqrt"):
        return True
    node = value.made_by(*_ARITHMETIC)
    return bool(steps and node and any(_follows_root(operand, steps - 1) for operand in node.inputs))


def _spans_last_axis(constant: Value, result: Value) -> bool:
    return with_rank(constant.shape, result.rank) == with_rank(result.shape[-1:], result.rank)


def _taken_for_norm(node: Node, operand: Value) -> bool:
    """A division by a root mean square becomes a norm over the last axis, with the constants after it as weights."""
    constants = [value for value in node.inputs if value.data is not None]
    if node.op == "Add" and (mean := operand.made_by("ReduceMean")):
        return mean["axes"] != (operand.rank - 1,) or any(epsilon.size > 1 for epsilon in constants)
    if node.op == "Mul" and (quotient := operand.made_by("Div")) and quotient.inputs[1].made_by("Sqrt"):
        numerator = quotient.inputs[0]  # the converter takes it for 1 when the quotient comes second
        if operand is node.inputs[1] and numerator.scalar != 1:
            return True
    misfit = any(not _spans_last_axis(constant, node.output) for constant in constants)
    return node.op in ("Add", "Sub", "Mul") and misfit and _follows_root(operand, _STEPS_FROM_ROOT_TO_SHIFT)


def _fence(b: Builder, value: Value) -> Value:
    return verbatim(b, "Identity", value.spec, value)


def _rebuild(b: Builder, node: Node, inputs: list[Value]) -> tuple[Value, ...]:
    operands = [
        _fence(b, new) if _taken_for_bias(node, old) or _taken_for_norm(node, old) else new
        for old, new in zip(node.inputs, inputs, strict=True)
    ]
    return b.node(node.op, operands, node.attrs)


def fenced(graph: Graph) -> Graph:
    b = Builder()
    graph = copy(graph, b, rebuild=_rebuild)
    # An output with one more reader would be fused into that reader, and be lost or changed.
    outputs = {name: _fence(b, value) if graph.readers[value] else value for name, value in graph.outputs.items()}
    return graph.with_outputs(outputs)
