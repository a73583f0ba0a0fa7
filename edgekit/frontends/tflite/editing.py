"""Edits a quantized model. A function that returns a bool says whether it changed anything."""

import copy
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from edgekit.frontends.tflite import flatbuffer
from edgekit.frontends.tflite.flatbuffer import is_constant, is_quantized, shape_of

_LAYERS = ("CONV", "FULLY_CONNECTED", "MATMUL", "LSTM", "RNN", "SVDF")
_NUDGE = 2.0**-10  # the precision of fp16


def _is_layer(model: Any, operator: Any) -> bool:
    return any(word in flatbuffer.operator_name(model, operator) for word in _LAYERS)


def make_hybrid_weights_symmetric(model: Any) -> None:
    """A layer that gives floats reads its weights as signed and with no zero point. Old converters call them uint8."""
    for graph in model.subgraphs:
        for operator in graph.operators:
            has_weights = _is_layer(model, operator) or flatbuffer.operator_name(model, operator) == "EMBEDDING_LOOKUP"
            if not has_weights or any(is_quantized(graph.tensors[index]) for index in operator.outputs):
                continue
            for place, index in enumerate(operator.inputs):
                x = graph.tensors[index]
                scales = index >= 0 and is_constant(model, x) and flatbuffer.scales_of(x)
                if scales and (x.type == schema.TensorType.UINT8 or scales.zero.any()):
                    signed = copy.deepcopy(x)  # a DEQUANTIZE may read the same tensor, and takes it as declared
                    signed.type = schema.TensorType.INT8 if x.type == schema.TensorType.UINT8 else x.type
                    signed.quantization.zeroPoint = [0] * len(scales.scale)
                    operator.inputs[place] = flatbuffer.add_tensor(graph, signed)


def dequantize_weights(model: Any) -> bool:
    """Of the layers between floats. A kernel may round their inputs to 8 bits, in its own way, or not at all."""
    found = False
    for graph in model.subgraphs:
        made: dict[int, int] = {}
        for operator in graph.operators:
            inputs = {index: graph.tensors[index] for index in operator.inputs if index >= 0}
            reads_floats = any(flatbuffer.type_name(x.type) == "float32" for x in inputs.values())
            if reads_floats and not any(is_quantized(graph.tensors[index]) for index in operator.outputs):
                for index, x in inputs.items():
                    if index not in made and is_quantized(x) and is_constant(model, x):
                        made[index] = flatbuffer.add_constant(model, graph, flatbuffer.real_array(model, graph, x))
                operator.inputs = [made.get(index, index) for index in operator.inputs]
        found |= bool(made)
    return found


def mend_bias_axes(model: Any) -> bool:
    """Early converters gave a bias the axis of its weights. TensorFlow Lite Micro takes that, and LiteRT does not."""
    own = (x.quantization for graph in model.subgraphs for x in graph.tensors if len(shape_of(x)) == 1)
    wrong = [each for each in own if each and each.quantizedDimension]
    for each in wrong:
        each.quantizedDimension = 0
    return bool(wrong)


def nudge_scales(model: Any, sign: int) -> bool:
    """Of the layers' weights, up and down in turn. That is too little to matter, except that it turns close calls."""
    found = False
    for graph in model.subgraphs if sign else ():
        layers = (each for each in graph.operators if _is_layer(model, each))
        for x in dict.fromkeys(graph.tensors[index] for layer in layers for index in layer.inputs if index >= 0):
            if is_constant(model, x) and len(shape_of(x)) > 1 and (scales := flatbuffer.scales_of(x)):
                x.quantization.scale, sign, found = scales.scale * (1 + sign * _NUDGE), -sign, True
    return found
