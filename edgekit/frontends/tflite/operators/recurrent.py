"""Fused recurrent layers. Each updates its variable tensors, which hold its state from one call to the next.

TFLite's LSTM clips its cell, as ONNX's cannot, and Keras always asks for that. So each is a Scan over its cell.
"""

from collections.abc import Callable, Sequence
from typing import Any

from edgekit.frontends.tflite.flatbuffer import UntranslatableError
from edgekit.frontends.tflite.operators.movement import END
from edgekit.frontends.tflite.operators.reductions import dense
from edgekit.frontends.tflite.operators.registry import RECURRENT, activate, translates
from edgekit.frontends.tflite.writer import Input, Operand, Writer

Cell = Callable[..., list[str]]  # from the states and one step's input, to the next states; the first is the output
Operands = Sequence[Operand | None]

_NORM_EPSILON = 1e-8
_INTEGER_GATES = 8.0  # the integer kernel saturates there, once for the input and again with the feedback


def _run(b: Writer, cell: Cell, x: str, states: Sequence[Operand], axis: int | None, backwards: bool = False) -> str:
    """The output at every step along the axis, or with no axis that of the one step."""

    def step(*inputs: str) -> list[str]:
        results = [b.rounded(each, state) for each, state in zip(cell(*inputs), states, strict=True)]
        return [*results, results[0]]

    if axis is None:
        *last, outputs = step(*map(b.name_of, states), x)
    else:
        order = {f"scan_{side}_axes": [axis] for side in ("input", "output")}
        order |= {f"scan_{side}_directions": [int(backwards)] for side in ("input", "output")}
        body = b.body(len(states) + 1, step)
        *last, outputs = b.node("Scan", [*states, x], len(states) + 1, body=body, num_scan_inputs=1, **order)
    for state, name in zip(states, last, strict=True):
        state.name = name
    return outputs


def _time_axis(options: Any, x: Operand) -> int | None:
    return None if x.rank == 2 else 0 if getattr(options, "timeMajor", True) else 1


def _lstm(
    b: Writer, options: Any, x: Operand, own: Operands, states: Operands, norms: Operands, backwards: bool = False
) -> str:
    """Weights go by gate: input, forget, cell and output. Without the first, it is one minus the second."""
    weights, feedback, biases, (projection, projection_bias) = own[:4], own[4:8], own[11:15], own[15:17]
    peepholes = dict(zip((0, 1, 3), own[8:11], strict=True))
    gates, has_norms = [gate for gate, weight in enumerate(weights) if weight], any(norms)
    if getattr(options, "diagonalRecurrentTensors", False):
        raise UntranslatableError("its recurrent weights are diagonal")

    def joined(parts: Operands) -> str:
        return b.op("Concat", *(parts[gate] for gate in gates), axis=0)

    def clipped(value: str, bound: float) -> str:
        return b.op("Clip", value, -bound, bound) if bound > 0 else value

    all_feedback, limit = joined(feedback), _INTEGER_GATES if x.scales and not has_norms else 0

    def cell(h: str, c: str, fed: str) -> list[str]:
        total = clipped(b.op("Add", fed, dense(b, h, all_feedback)), limit)
        sums = dict(zip(gates, b.node("Split", [total], len(gates), axis=1, num_outputs=len(gates)), strict=True))

        def before_activation(gate: int, seen: Input) -> str:
            value = b.op("Add", sums[gate], b.op("Mul", seen, hole)) if (hole := peepholes.get(gate)) else sums[gate]
            if not has_norms:
                return value
            return b.op("LayerNormalization", value, norms[gate], biases[gate], epsilon=_NORM_EPSILON)

        forget = b.op("Sigmoid", before_activation(1, c))
        admit = b.op("Sigmoid", before_activation(0, c)) if 0 in gates else b.op("Sub", 1.0, forget)
        update = b.op("Mul", admit, activate(b, options, before_activation(2, None)))
        c = clipped(b.op("Add", b.op("Mul", forget, c), update), options.cellClip)
        h = b.op("Mul", b.op("Sigmoid", before_activation(3, c)), activate(b, options, c))
        return [clipped(dense(b, h, projection, projection_bias), options.projClip) if projection else h, c]

    fed = clipped(dense(b, x, joined(weights), None if has_norms else joined(biases)), limit)
    return _run(b, cell, fed, [state for state in states if state], _time_axis(options, x), backwards)


@translates("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", among=(RECURRENT,))
def lstm(b: Writer, options: Any, x: Operand, *others: Operand | None) -> str:
    if getattr(options, "kernelType", 0) or len(others) < 19:
        raise UntranslatableError("it is an early form of the LSTM")
    return _lstm(b, options, x, others[:17], others[17:19], others[19:])


@translates("BIDIRECTIONAL_SEQUENCE_LSTM", among=(RECURRENT,))
def bidirectional_lstm(b: Writer, options: Any, x: Operand, *others: Operand | None) -> str | list[str]:
    if any(each and 0 not in each.dims for each in others[38:]):
        raise UntranslatableError("it has an auxiliary input")
    forward = _lstm(b, options, x, others[:17], others[34:36], ())
    backward = _lstm(b, options, x, others[17:34], others[36:38], (), backwards=True)
    return b.op("Concat", forward, backward, axis=-1) if options.mergeOutputs else [forward, backward]


@translates("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", among=(RECURRENT,))
def rnn(b: Writer, options: Any, x: Operand, weight: Operand, feedback: Operand, bias: Operand, state: Operand) -> str:
    def cell(h: str, fed: str) -> list[str]:
        return [activate(b, options, b.op("Add", fed, dense(b, h, feedback)))]

    return _run(b, cell, dense(b, x, weight, bias), [state], _time_axis(options, x))


@translates("SVDF")
def svdf(b: Writer, options: Any, x: Operand, features: Operand, taps: Operand, bias: Operand, state: Operand) -> str:
    """Each feature has a filter over its last few values, and each unit sums `rank` of the filters."""
    earlier = b.op("Slice", b.reshape(state, 0, taps.size(0), taps.size(1)), [1], [END], [2])
    memory = b.op("Concat", earlier, b.op("Unsqueeze", b.rounded(dense(b, x, features), state), [2]), axis=2)
    state.name = b.reshape(memory, 0, -1)
    by_unit = b.reshape(b.op("Mul", memory, taps), 0, -1, options.rank * taps.size(1))
    sums = b.op("ReduceSum", by_unit, [2], keepdims=0)
    return b.op("Add", sums, bias) if bias else sums
