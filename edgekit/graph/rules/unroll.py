"""A recurrent layer as one set of ordinary operators for each step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from edgekit.errors import InputError
from edgekit.graph.builder import Builder, Replacement, rewrites
from edgekit.graph.ir import Node, Value
from edgekit.graph.quant_params import without_marks

Activation = Callable[[Value], Value]

DEFAULT_ACTIVATIONS = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}
MAX_STEPS = 10_000


@dataclass(frozen=True)
class Cell:
    op: str
    activations: Sequence[Activation]
    peepholes: Value | None = None
    input_forget: bool = False
    linear_before_reset: bool = False


def _linear(b: Builder, x: Value, weight: Value, bias: Value | None = None) -> Value:
    bias = bias or b.constant(np.zeros(weight.shape[0], x.dtype))
    if weight.data is None or bias.data is None:
        return b.add(b.matmul(x, b.transpose(weight, (1, 0))), bias)
    return b.op("Dense", x, b.transpose(weight, (1, 0)), bias)


def _lstm_step(b: Builder, cell: Cell, gates: Value, c: Value) -> list[Value]:
    squash, candidate, emit = cell.activations
    i, o, f, g = b.split(gates, 1, 4)
    if cell.peepholes:
        peep_i, peep_o, peep_f = b.split(cell.peepholes, 0, 3)
        i, f = b.add(i, b.mul(c, peep_i)), b.add(f, b.mul(c, peep_f))
    keep = b.sub(1, squash(i)) if cell.input_forget else squash(f)
    c = b.add(b.mul(keep, c), b.mul(squash(i), candidate(g)))
    return [b.mul(squash(b.add(o, b.mul(c, peep_o)) if cell.peepholes else o), emit(c)), c]


def _gru_step(b: Builder, cell: Cell, from_input: Value, h: Value, recurrence: Value, bias: Value) -> list[Value]:
    squash, candidate = cell.activations
    gates, rest = range(2 * h.shape[1]), range(2 * h.shape[1], 3 * h.shape[1])

    def from_state(state: Value, rows: range) -> Value:
        return _linear(b, state, b.slice(recurrence, 0, rows), b.slice(bias, 0, rows))

    update, reset = b.split(squash(b.add(b.slice(from_input, 1, gates), from_state(h, gates))), 1, 2)
    recalled = b.mul(reset, from_state(h, rest)) if cell.linear_before_reset else from_state(b.mul(reset, h), rest)
    fresh = candidate(b.add(b.slice(from_input, 1, rest), recalled))
    return [b.add(fresh, b.mul(update, b.sub(h, fresh)))]


def unroll(b: Builder, cell: Cell, inputs: Sequence[Value], lengths: Value | None = None) -> list[Value]:
    """Every step's output, then the last states. Past its length a sequence gives zeros and keeps its state."""
    x, weight, recurrence, bias, *states = inputs
    steps, batch, _ = x.shape
    if steps > MAX_STEPS:
        message = f"{b.origins[0]} would unroll to {steps:,} steps; the limit is {MAX_STEPS:,}"
        raise InputError(message, "give a shorter sequence with `--shape`")
    input_bias, state_bias = b.split(bias, 0, 2)
    # The input's share of all steps is one large product.
    projected = _linear(b, b.reshape(x, (steps * batch, -1)), weight, input_bias)
    outputs = []
    for step, from_input in enumerate(b.split(projected, 0, steps)):
        if cell.op == "GRU":
            fresh = _gru_step(b, cell, from_input, states[0], recurrence, state_bias)
        else:
            gates = b.add(from_input, _linear(b, states[0], recurrence, state_bias))
            fresh = _lstm_step(b, cell, gates, states[1]) if cell.op == "LSTM" else [cell.activations[0](gates)]
        running = b.reshape(b.greater(lengths, step), (batch, 1)) if lengths else b.constant(True)
        outputs.append(b.where(running, fresh[0], 0))
        states = [b.where(running, new, old) for new, old in zip(fresh, states, strict=True)]
    return [b.reshape(b.concat(outputs, 0), (steps, batch, -1)), *states]


@rewrites("LSTM", "GRU")
def unroll_recurrence(b: Builder, node: Node) -> Replacement:
    """A recurrence over a known number of steps is those steps written out."""
    activations = [partial(b.op, name) for name in DEFAULT_ACTIVATIONS[node.op]]
    return unroll(b, Cell(node.op, activations, **without_marks(node.attrs)), node.inputs)
