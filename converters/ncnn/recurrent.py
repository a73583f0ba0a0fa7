"""LSTM and GRU, over one sequence."""

import numpy as np

from edgekit.converters.lowering import CONSTANT_WEIGHTS, FLOATS
from edgekit.converters.ncnn.emitter import Emitter, data_of, lowers
from edgekit.converters.ncnn.network import Weight
from edgekit.graph.ir import Node
from edgekit.graph.support import only_if
from edgekit.tensors import Array

_LSTM_GATES = [0, 2, 1, 3]  # input, forget, output, cell; ONNX has the output gate second
_GRU_GATES = [1, 0, 2]  # reset, update, new; ONNX has the update gate first
_LIMITS = (FLOATS, only_if(lambda node: node.inputs[0].shape[1] == 1, "its batch is above 1"), CONSTANT_WEIGHTS)


def _biases(node: Node, gates: list[int]) -> Array:
    """The input's and the state's biases, each as [gate, hidden] in ncnn's order."""
    return data_of(node.inputs[3]).reshape(2, len(gates), -1)[:, gates]


def _recurrent(e: Emitter, node: Node, gates: list[int], bias: Array) -> None:
    x, weight, recurrence, _, *states = node.inputs
    (steps, _, features), hidden = x.shape, recurrence.shape[1]
    from_input, from_state = (data_of(value).reshape(len(gates), -1)[gates] for value in (weight, recurrence))
    inputs = [e.read(x, (steps, features)), *(e.read(state, (1, hidden)) for state in states)]
    shapes = [(steps, hidden), *((1, hidden) for _ in states)]
    weights = [e.weight(from_input), Weight(bias, tagged=True), e.weight(from_state)]
    results = e.layers(node.op, inputs, shapes, {0: hidden, 1: weight.size}, weights)
    for value, blob in zip(node.outputs, results, strict=True):
        e.bind(value, blob)


@lowers("LSTM", *_LIMITS)
def lstm(e: Emitter, node: Node) -> None:
    _recurrent(e, node, _LSTM_GATES, _biases(node, _LSTM_GATES).sum(axis=0))


@lowers("GRU", *_LIMITS, only_if(lambda node: node["linear_before_reset"], "`linear_before_reset` is 0"))
def gru(e: Emitter, node: Node) -> None:
    of_input, of_state = _biases(node, _GRU_GATES)
    _recurrent(e, node, _GRU_GATES, np.concatenate([of_input[:2] + of_state[:2], of_input[2:], of_state[2:]]))
