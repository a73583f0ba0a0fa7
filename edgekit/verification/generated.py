"""Inputs to check on when the user has no samples: random, seeded, and valid for the model."""

from collections.abc import Iterator, Mapping

import numpy as np

from edgekit.graph.ir import Graph, Node, Value
from edgekit.source.signature import Inputs
from edgekit.tensors import Array, Spec, Tensors, ValueRange

COUNT = 4
ON_GENERATED_INPUTS = "checked on generated inputs; `--samples` checks on your real data"
_KEEPS_VALUES = ("Reshape", "Transpose", "Slice", "Concat", "Expand", "Cast", "Pad", "ReflectPad", "Where")


def generate_inputs(
    graph: Graph, specs: Mapping[str, Spec], stated: Mapping[str, ValueRange] | None = None
) -> Iterator[list[Tensors]]:
    """Sets of inputs, the most varied first. The later ones suit a model with a logarithm or computed indices."""
    rows = {name: index_range(graph, graph.inputs[name]) for name in specs}
    compared = {name: compared_values(graph, graph.inputs[name]) for name in specs}
    spans = {name: _within_table(span, rows[name]) for name, span in (stated or {}).items() if name in specs}

    def draw(rng: np.random.Generator, name: str, turn: int, cautious: bool) -> Array:
        if not (span := spans.get(name)):
            return _sprinkle(rng, _draw(rng, specs[name], rows[name], turn, cautious), compared[name], turn)
        inside = [value for value in compared[name] if span[0] <= value <= span[1]]
        return _sprinkle(rng, draw_within(rng, specs[name], span), inside, turn)

    # First as wide as each type allows, then with positive floats, then with small integers too.
    for careful_with in ("", "f", "fiu"):
        rng = np.random.default_rng(0)
        yield [
            {name: draw(rng, name, turn, spec.dtype.kind in careful_with) for name, spec in specs.items()}
            for turn in range(COUNT)
        ]
    fills = {name: np.clip(1, *spans.get(name, (1, 1))) for name in specs}
    yield [{name: np.full(spec.shape, fills[name], spec.dtype) for name, spec in specs.items()}]


def generate_feeds(inputs: Inputs) -> Iterator[list[Tensors]]:
    """As `generate_inputs` gives them for a graph that shows nothing of its inputs. They have no states."""
    fed = {name: spec for name, spec in inputs.specs.items() if name not in inputs.states.values()}
    return generate_inputs(Graph({name: Value(*spec) for name, spec in fed.items()}, {}), fed, inputs.value_ranges)


def draw_within(rng: np.random.Generator, spec: Spec, span: ValueRange) -> Array:
    """Evenly, as far as the type reaches."""
    if spec.dtype.kind == "f":
        most = float(np.finfo(spec.dtype).max) / 2
        start, end = (min(max(each, -most), most) for each in span)
        return np.asarray(rng.uniform(start, end, spec.shape), spec.dtype)
    least, most = (0, 1) if spec.dtype.kind == "b" else (np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max)
    low, high = (int(min(max(end, least), most)) for end in span)
    return np.asarray(rng.integers(low, high, spec.shape, spec.dtype, endpoint=True))


def _within_table(span: ValueRange, rows: int | None) -> ValueRange:
    return span if rows is None else (int(span[0]), max(min(int(span[1]), rows - 1), int(span[0])))


def _find_readers(graph: Graph, start: Value) -> Iterator[tuple[Node, Value]]:
    """Each node that reads the input's own values, however they were moved, with the value that it reads them as."""
    pending, seen = [start], {start}
    while pending:
        value = pending.pop()
        for node in graph.readers[value]:
            yield node, value
            moves = node.op in _KEEPS_VALUES or (node.op == "Gather" and node.inputs[0] is value)
            if moves and node.output not in seen:
                seen.add(node.output)
                pending.append(node.output)


def index_range(graph: Graph, start: Value) -> int | None:
    """The size of the smallest table that the input indexes, or of the set of classes it is compared with."""
    sizes = []
    for node, value in _find_readers(graph, start):
        other = node.inputs[-1].data
        if node.op == "Gather" and node.inputs[1] is value:
            sizes.append(node.inputs[0].shape[node["axis"]])
        elif node.op == "Equal" and other is not None and other.size > 2 and other.dtype.kind in "iu":
            sizes.append(max(int(other.max()) + 1, 2))
    return min(sizes, default=None)


def largest_rows(graph: Graph, start: Value) -> list[int]:
    """For each table that the input indexes, the row with the largest value. Samples seldom hold every id."""
    rows = []
    for node, value in _find_readers(graph, start):
        is_lookup = node.op == "Gather" and node.inputs[1] is value and node.output.is_float
        if is_lookup and (table := node.inputs[0].data) is not None:
            at = table.argmax() if table.max() > -table.min() else table.argmin()
            rows.append(int(np.unravel_index(at, table.shape)[node["axis"]]))
    return rows


def compared_values(graph: Graph, start: Value) -> list[float]:
    """The numbers that an integer input is tested for, such as a sample rate or a padding token."""
    tested = (node.inputs[1].scalar for node, _ in _find_readers(graph, start) if node.op == "Equal")
    return sorted({number for number in tested if number is not None}) if start.dtype.kind in "iu" else []


def _sprinkle(rng: np.random.Generator, drawn: Array, compared: list[float], turn: int) -> Array:
    """Chance would never hit these, and the branch that they choose would go unchecked."""
    if not compared or turn == COUNT - 1:
        return drawn
    hit = rng.random(drawn.shape) < (0.2 if drawn.size > 1 else 1)
    return np.where(hit, np.array(compared[turn % len(compared)]).astype(drawn.dtype), drawn)


def _draw(rng: np.random.Generator, spec: Spec, rows: int | None, turn: int, cautious: bool) -> Array:
    values: Array
    if rows is not None:
        largest = np.iinfo(spec.dtype).max if spec.dtype.kind in "iu" else rows
        values = rng.integers(0, min(rows, largest + 1, 2 if cautious else rows), spec.shape)
    elif spec.dtype.kind == "f":
        # Models take standardised data or the unit range, and which is not written in the file.
        values = rng.uniform(0.1, 0.9, spec.shape) if cautious or turn % 2 else rng.standard_normal(spec.shape)
    elif spec.dtype.kind in "iu" and spec.dtype.itemsize < 4 and not cautious:  # pixels or audio
        values = rng.integers(np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max + 1, spec.shape)
    else:  # a mask or a flag, most likely: all ones first, then mostly ones
        values = rng.random(spec.shape) < (0.75 if turn else 1)
    return np.asarray(values, spec.dtype)
