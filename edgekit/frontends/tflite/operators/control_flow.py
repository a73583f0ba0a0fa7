"""Branches, loops, calls and resource variables."""

from typing import Any

from edgekit.frontends.tflite.flatbuffer import UntranslatableError
from edgekit.frontends.tflite.operators.registry import translates
from edgekit.frontends.tflite.variables import key_of
from edgekit.frontends.tflite.writer import Operand, Writer


@translates("IF")
def branch(b: Writer, options: Any, condition: Operand, *inputs: Operand) -> list[str]:
    when_true = b.body(0, lambda: b.call(options.thenSubgraphIndex, inputs))
    when_false = b.body(0, lambda: b.call(options.elseSubgraphIndex, inputs))
    return b.node("If", [condition], len(b.results), then_branch=when_true, else_branch=when_false)


@translates("WHILE")
def loop(b: Writer, options: Any, *inputs: Operand) -> list[str]:
    def one_round(_trip: str, _going: str, *carried: str) -> list[str]:
        results = b.call(options.bodySubgraphIndex, carried)
        return [*b.call(options.condSubgraphIndex, results), *results]

    (going,) = b.call(options.condSubgraphIndex, inputs)
    return b.node("Loop", [None, going, *inputs], len(inputs), body=b.body(2 + len(inputs), one_round))


@translates("STABLEHLO_COMPOSITE")
def composite(b: Writer, options: Any, *inputs: Operand) -> list[str]:
    return b.call(options.decompositionSubgraphIndex, inputs)


@translates("VAR_HANDLE")
def handle(b: Writer, options: Any) -> list[str]:
    b.results[0].variable = key_of(options)
    return []


@translates("READ_VARIABLE")
def read_variable(b: Writer, _: Any, handle: Operand) -> str:
    if handle.variable not in b.variables:
        raise UntranslatableError("edgekit cannot tell what its variable holds at first")
    return b.variables[handle.variable]


@translates("ASSIGN_VARIABLE")
def assign_variable(b: Writer, _: Any, handle: Operand, value: Operand) -> list[str]:
    if b.depth or not handle.variable:
        raise UntranslatableError("it changes a variable inside a subgraph")
    b.variables[handle.variable] = b.name_of(value)
    return []
