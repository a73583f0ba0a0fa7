"""Edits a quantized model so that LiteRT computes it in floats."""

import copy
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgekit.frontends.tflite import flatbuffer
from edgekit.frontends.tflite.flatbuffer import add_constant, add_tensor, is_quantized, new_operator, operator_name


def _dequantize_constants(model: Any, graph: Any, operator: Any, made: dict[int, int]) -> bool:
    before = operator.inputs
    for index in set(before) - {-1, *made}:
        if is_quantized(tensor := graph.tensors[index]) and flatbuffer.is_constant(model, tensor):
            made[index] = add_constant(model, graph, flatbuffer.real_array(model, graph, tensor))
    operator.inputs = [made.get(index, index) for index in before]
    return operator.inputs != before


def dequantize_weights(model: Any) -> bool:
    """Of the layers between floats, and whether there are any.

    A kernel may round such a layer's input to 8 bits, in its own way, or not at all. The file does not say.
    """
    found = False
    for graph in model.subgraphs:
        made: dict[int, int] = {}
        for operator in graph.operators:
            floats = (flatbuffer.type_name(graph.tensors[index].type) == "float32" for index in operator.inputs if index >= 0)
            if any(floats) and not any(is_quantized(graph.tensors[index]) for index in operator.outputs):
                found |= _dequantize_constants(model, graph, operator, made)
    return found


def remove_rounding(model: Any) -> None:
    """Every quantized tensor becomes floats, clipped to the range of its integers."""
    for graph in model.subgraphs:
        operators, made = [], dict[int, int]()
        for operator in graph.operators:
            _dequantize_constants(model, graph, operator, made)
            name, edges = operator_name(model, operator), (*operator.inputs, *operator.outputs)
            if name == "CAST" and any(is_quantized(graph.tensors[index]) for index in edges):
                raise ValueError("a CAST reads or writes the integers themselves")
            if name in ("QUANTIZE", "DEQUANTIZE", "DENSIFY") and not graph.tensors[operator.inputs[0]].sparsity:
                operator = new_operator(model, "CAST", operator.inputs, operator.outputs)
            operator.intermediates = None
            operators.append(operator)
            for place, index in enumerate(operator.outputs):
                if scales := flatbuffer.scales_of(tensor := graph.tensors[index]):
                    limits = np.iinfo(flatbuffer.dtype_of(tensor))
                    low, high = (add_constant(model, graph, scales.dequantize(np.array(x))) for x in (limits.min, limits.max))
                    operator.outputs[place], raised = (add_tensor(graph, copy.copy(tensor)) for _ in range(2))
                    operators.append(new_operator(model, "MAXIMUM", [operator.outputs[place], low], [raised]))
                    operators.append(new_operator(model, "MINIMUM", [raised, high], [index]))
        graph.operators = operators
        for index, tensor in enumerate(graph.tensors):
            if is_quantized(tensor):
                floats = graph.tensors[index] = copy.copy(tensor)
                floats.type, floats.quantization, floats.buffer = schema.TensorType.FLOAT32, None, 0
