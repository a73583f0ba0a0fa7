"""What kind of thing each output is (scores, a signal, a detector's rows), from the graph and the original's values."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from edgekit.graph.ir import BOOL, Graph, Node, Value, producers, reachable
from edgekit.graph.ops import ELEMENTWISE, OPS
from edgekit.metrics.accuracy import class_count
from edgekit.metrics.scores import Scores
from edgekit.metrics.signal import Signal, signals_in
from edgekit.tensors import Array, Tensors

NO_SCORE = -3e38  # of a box that is only padding
CLASS_SCORES = "edgekit/class_scores"  # of a task's detector, before all but each box's best are set to 0
_MOVES = ("Reshape", "Transpose", "Slice", "Concat", "Gather", "Cast", "Quantize")
_POOLS = ("ReduceMean", "ReduceMax", "AveragePool", "MaxPool")
_GIVE_LOGITS = ("Dense", "Conv", "MatMul", "LogSoftmax")
_MOST_SIGMOIDS = 4096  # more are a map, which has close calls enough of its own
_REARRANGES = ("Reshape", "Transpose", "Slice", "Concat")
_DEEPEST = 8


class OutputKind(NamedTuple):
    signals: tuple[Signal, ...]
    scores: Scores | None
    has_threshold: bool = False  # a detector's scores, whose noise is harmless while they are all small


def describe_outputs(graph: Graph, runs: Sequence[Tensors], real: bool = True) -> dict[str, OutputKind]:
    """`runs` are the original's, on samples that are `real` or else generated."""
    return {
        name: _describe(value, [run[name] for run in runs], real)
        for name, value in graph.outputs.items()
        if runs[0][name].dtype.kind == "f" and value.size
    }


def _describe(value: Value, runs: Sequence[Array], real: bool) -> OutputKind:
    value = _before_rounding(value)
    sources = (x.node for x in reachable([value], _passed_on) if x.node and not _passed_on(x))
    ops = {node.op for node in sources} - {*_MOVES, *_POOLS}  # the operators that compute its values
    # A softmax that is written out ends in a division.
    has_probabilities = bool(ops & {"Sigmoid", "Softmax"} or ("Div" in ops and _distribution_width(runs)))
    signals = signals_in(runs, pieces_of(value), has_probabilities, real)
    classes = class_count(runs[0])
    if all(signal.is_probability for signal in signals):
        if width := _distribution_width(runs):
            return OutputKind(signals, Scores("softmax", width))
        is_few = ops == {"Sigmoid"} and value.size <= _MOST_SIGMOIDS
        return OutputKind(signals, Scores("sigmoid", classes or value.size) if is_few else None)
    return OutputKind(signals, Scores("logits", classes) if classes and ops and ops <= {*_GIVE_LOGITS} else None)


def _before_rounding(output: Value) -> Value:
    """What a quantized model's output was before it became integers. Any other output is itself."""
    x = output
    while (node := x.made_by("Cast", "Clip", "Add", "Sub", "Mul", "Reshape", "Transpose")) and all(
        other.data is not None for other in node.inputs[1:]
    ):
        x = node.inputs[0]
    return rounding.inputs[0] if x is not output and (rounding := x.made_by("Round")) else output


def _distribution_width(runs: Sequence[Array]) -> int | None:
    """The number of classes, if each row along the last axis sums to one."""
    width = class_count(runs[0]) or math.prod(runs[0].shape[-1:])
    sums_to_one = all(np.allclose(run.reshape(-1, width).sum(1), 1, atol=1e-2) for run in runs)
    return width if width > 1 and sums_to_one else None


def _passed_on(value: Value) -> list[Value]:
    """The values that this one only moves, pools, scales, shifts or masks."""
    if not (node := value.node):
        return []
    varying = [x for x in node.inputs if x.data is None and x.is_float and not _is_mask(x)]
    is_affine = node.op in ("Add", "Sub", "Mul", "Where") or (node.op == "Div" and node.inputs[1].data is not None)
    return varying if node.op in (*_MOVES, *_POOLS) or (is_affine and len(varying) == 1) else []


def _is_mask(x: Value) -> bool:
    while node := x.made_by("Reshape", "Transpose", "Cast"):
        x = node.inputs[0]
    return x.dtype == BOOL


def pieces_of(output: Value) -> Array | None:
    """For each element, the number of the tensor that it was joined from, with its own scale. None if all share one."""
    sources: dict[Value, int] = {}

    @cache
    def trace(value: Value, depth: int) -> Array:
        if (node := value.node) and depth < _DEEPEST:
            evaluate, varying = OPS[node.op].evaluate, [x for x in node.inputs if x.data is None]
            if evaluate and node.op in _REARRANGES:
                return evaluate(*(trace(part, depth + 1) for part in node.inputs), **node.attrs)
            if evaluate and node.op == "Gather":  # whichever rows are picked, their columns keep their sources
                table, indices = node.inputs
                picks = np.zeros(indices.shape, int) if indices.data is None else indices.data
                return evaluate(trace(table, depth + 1), picks, **node.attrs)
            if node.op in ELEMENTWISE and len(varying) == 1 and np.ptp(joined := trace(varying[0], depth + 1)):
                return np.broadcast_to(joined, value.shape)
        return np.broadcast_to(np.int32(sources.setdefault(value, len(sources))), value.shape)

    return numbers if output.size and np.ptp(numbers := trace(output, 0)) else None


def find_last_steps(graph: Graph) -> set[Node]:
    """The nodes whose results become outputs after nothing but moves, pools and choices between branches."""
    passed_on = (x for node in producers(graph.outputs.values(), (*_MOVES, *_POOLS, "Where")) for x in node.inputs)
    return {x.node for x in (*graph.outputs.values(), *passed_on) if x.node}


def find_suppression_tail(graph: Graph) -> set[Node]:
    """A detector's end, which works on indices."""
    starts = (node for node in graph.nodes if node.op == "Suppress")
    return reachable(starts, lambda node: (reader for x in node.outputs for reader in graph.readers[x]))


def before_suppression(graph: Graph, boxes: str, scores: str) -> Graph:
    """The part of a detector that gives the boxes and scores, under these names."""
    node = next(node for node in graph.nodes if node.op == "Suppress")
    corners, values = node.inputs
    if scores == CLASS_SCORES and (choice := values.made_by("Where")):  # a near tie would look like a large error
        values = choice.inputs[1]
    return graph.with_outputs({boxes: corners, scores: values})
