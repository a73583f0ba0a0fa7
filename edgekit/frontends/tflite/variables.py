"""Makes resource variables visible: each is assigned from a new input first, and read to a new output last."""

import copy
from typing import Any

import numpy as np

from edgekit.frontends.tflite import flatbuffer
from edgekit.frontends.tflite.flatbuffer import add_tensor, new_operator, operator_name

Key = tuple[bytes, bytes]


def key_of(options: Any) -> Key:
    return options.container or b"", options.sharedName or b""


def _assignments(model: Any, graph: Any, op: str = "ASSIGN_VARIABLE") -> dict[Key, Any]:
    """By variable, the tensor that is last written to it, or read from it."""
    keys = {
        each.outputs[0]: key_of(each.builtinOptions)
        for each in graph.operators
        if operator_name(model, each) == "VAR_HANDLE"
    }
    found = (each for each in graph.operators if operator_name(model, each) == op and each.inputs[0] in keys)
    return {keys[each.inputs[0]]: graph.tensors[(each.outputs or each.inputs)[-1]] for each in found}


def _take_initial_values(model: Any) -> dict[Key, Any]:
    """Removes each CALL_ONCE that only assigns constants."""
    graph, found = model.subgraphs[0], dict[Key, Any]()
    for call in [each for each in graph.operators if operator_name(model, each) == "CALL_ONCE"]:
        body = model.subgraphs[call.builtinOptions.initSubgraphIndex]
        if all(operator_name(model, each) in ("VAR_HANDLE", "ASSIGN_VARIABLE") for each in body.operators):
            found |= _assignments(model, body)
            graph.operators.remove(call)
    return found


def expose_resource_variables(model: Any) -> list[tuple[int, int]]:
    """The new input and output of each variable that changes. They hold how far it is from its initial value."""
    graph, initial, pairs = model.subgraphs[0], _take_initial_values(model), []
    written, read = _assignments(model, graph), _assignments(model, graph, "READ_VARIABLE")
    handles = {
        key_of(each.builtinOptions): each for each in graph.operators if operator_name(model, each) == "VAR_HANDLE"
    }
    first, last = [], []

    def like(tensor: Any) -> int:
        blank = copy.copy(tensor)
        blank.buffer = 0
        return add_tensor(graph, blank)

    for key in (key for key in initial if key in read):
        handle, start = handles[key].outputs[0], add_tensor(graph, initial[key])
        if key in written:
            before, after = like(read[key]), like(read[key])
            value, result = before, after
            if np.any(flatbuffer.real_array(model, graph, initial[key])):
                if flatbuffer.is_quantized(initial[key]):  # its distance may not fit its integers, so it is refused
                    continue
                value, result = like(read[key]), like(read[key])
                first.append(new_operator(model, "ADD", [before, start], [value]))
            last.append(new_operator(model, "READ_VARIABLE", [handle], [result]))
            last += [new_operator(model, "SUB", [result, start], [after])] if result != after else []
            start = value
            pairs.append((before, after))
        graph.operators.remove(handles[key])
        first += [handles[key], new_operator(model, "ASSIGN_VARIABLE", [handle, start], [])]
    graph.operators = [*first, *graph.operators, *last]
    graph.inputs += [before for before, _ in pairs]
    graph.outputs += [after for _, after in pairs]
    return pairs
