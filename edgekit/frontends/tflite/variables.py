"""Makes resource variables visible: each is assigned from a new input first, and read to a new output last."""

import copy
from functools import cache
from typing import Any

import numpy as np

from edgekit.frontends.tflite import flatbuffer
from edgekit.frontends.tflite.flatbuffer import add_constant, add_tensor, new_operator, operator_name
from edgekit.tensors import Array

Key = tuple[bytes, bytes]

_ASSIGN_CONSTANTS = ("VAR_HANDLE", "ASSIGN_VARIABLE", "QUANTIZE", "DEQUANTIZE")


def key_of(options: Any) -> Key:
    return options.container or b"", options.sharedName or b""


def _operators(model: Any, graph: Any, name: str) -> list[Any]:
    return [each for each in graph.operators if operator_name(model, each) == name]


def _accesses(model: Any, graph: Any, op: str) -> dict[Key, int]:
    """By variable, the tensor that is last written to it, or read from it."""
    keys = {each.outputs[0]: key_of(each.builtinOptions) for each in _operators(model, graph, "VAR_HANDLE")}
    found = (each for each in _operators(model, graph, op) if each.inputs[0] in keys)
    return {keys[each.inputs[0]]: (each.outputs or each.inputs)[-1] for each in found}


def _evaluate_constant(model: Any, graph: Any, index: int) -> Array:
    """As it is stored. A converter that quantizes a model puts a conversion after each of its constants."""
    tensor = graph.tensors[index]
    if not (maker := next((each for each in graph.operators if index in each.outputs), None)):
        return flatbuffer.stored_array(model, tensor)
    values = _evaluate_constant(model, graph, maker.inputs[0])
    if scales := flatbuffer.scales_of(graph.tensors[maker.inputs[0]]):
        values = scales.dequantize(values)
    dtype, scales = flatbuffer.dtype_of(tensor), flatbuffer.scales_of(tensor)
    return scales.quantize(values, dtype) if scales else values.astype(dtype)


def _take_initial_values(model: Any) -> dict[Key, Array]:
    """Removes each CALL_ONCE that only assigns constants."""
    graph, found = model.subgraphs[0], dict[Key, Array]()
    for call in _operators(model, graph, "CALL_ONCE"):
        body = model.subgraphs[call.builtinOptions.initSubgraphIndex]
        made = {index for each in body.operators for index in each.outputs}
        given = (body.tensors[index] for each in body.operators for index in each.inputs if index not in made)
        reads_numbers = all(flatbuffer.is_constant(model, x) and flatbuffer.holds_numbers(x) for x in given)
        if reads_numbers and all(operator_name(model, each) in _ASSIGN_CONSTANTS for each in body.operators):
            assigned = _accesses(model, body, "ASSIGN_VARIABLE")
            found |= {key: _evaluate_constant(model, body, index) for key, index in assigned.items()}
            graph.operators.remove(call)
    return found


def expose_resource_variables(model: Any) -> list[tuple[int, int]]:
    """The new input and output of each variable that changes.

    States start at zero. If a variable does not, one more pair says whether the first call is over.
    """
    graph, initial, pairs = model.subgraphs[0], _take_initial_values(model), []
    written, read = (_accesses(model, graph, op) for op in ("ASSIGN_VARIABLE", "READ_VARIABLE"))
    handles = {key_of(each.builtinOptions): each for each in _operators(model, graph, "VAR_HANDLE")}
    first: list[Any] = []
    last: list[Any] = []
    flags: list[tuple[int, int]] = []

    def like(index: int) -> int:
        blank = copy.copy(graph.tensors[index])
        blank.buffer = 0
        return add_tensor(graph, blank)

    @cache
    def has_started() -> int:
        zero, one, true = (add_constant(model, graph, np.array(x)) for x in (np.float32(0), np.float32(1), True))
        before, after, condition = like(zero), like(zero), like(true)
        first.append(new_operator(model, "GREATER", [before, zero], [condition]))
        last.append(new_operator(model, "MAXIMUM", [before, one], [after]))
        flags.append((before, after))
        return condition

    for key in (key for key in initial if key in read):
        handle, start = handles[key].outputs[0], add_constant(model, graph, initial[key])
        graph.tensors[start].quantization = graph.tensors[read[key]].quantization  # a variable holds only the integers
        value = start
        if key in written:
            value, after = like(start), like(start)
            pairs.append((value, after))
            last.append(new_operator(model, "READ_VARIABLE", [handle], [after]))
            if np.any(flatbuffer.real_array(model, graph, graph.tensors[start])):
                choices, value = [has_started(), value, start], like(start)
                first.append(new_operator(model, "SELECT_V2", choices, [value]))
        graph.operators.remove(handles[key])
        first += [handles[key], new_operator(model, "ASSIGN_VARIABLE", [handle, value], [])]
    pairs += flags
    graph.operators = [*first, *graph.operators, *last]
    graph.inputs += [before for before, _ in pairs]
    graph.outputs += [after for _, after in pairs]
    return pairs
