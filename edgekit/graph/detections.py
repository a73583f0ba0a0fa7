"""Imports a detector whole: each output that has a row for each detection is padded, and a count says how far."""

import shlex
from dataclasses import replace

import numpy as np

from edgekit.bundle.signature import Detections
from edgekit.errors import RefusedError
from edgekit.graph.axes import replaced
from edgekit.graph.builder import Builder
from edgekit.graph.importer import Imported, import_model
from edgekit.graph.importer.tracing import Operand, Trace
from edgekit.graph.ir import Graph, Origin, Value
from edgekit.graph.rows import padding_faults
from edgekit.graph.rules.simplify import SIMPLIFY
from edgekit.graph.support import Refusal, describe
from edgekit.reference.detections import padding_for
from edgekit.source.detector import USUAL_ROWS, fix_rows
from edgekit.source.model import Source
from edgekit.source.signature import Inputs

_MOST_DEFAULT_ROWS = 1000
_FEWEST_TELLING_ROWS = 97  # fewer may equal another size by chance, and so simplify differently


def import_detector(source: Source, inputs: Inputs) -> Imported:
    """Importing it a second time, with one row more, shows which axis of each output holds the rows."""
    assert source.detector
    rows, count = inputs.most_detections or USUAL_ROWS, source.detector.count
    pair = [_with_rows(source, inputs, rows + more) for more in (0, 1)]
    if not inputs.most_detections and rows < (own_limit := _own_limit(pair[0][1])) <= _MOST_DEFAULT_ROWS:
        return import_detector(source, replace(inputs, most_detections=own_limit))
    model, longer = pair[0][0], pair[1][0].graph.outputs
    if rows < _FEWEST_TELLING_ROWS:
        pair = [_with_rows(source, inputs, _FEWEST_TELLING_ROWS + more) for more in (0, 1)]
    if faults := padding_faults(*((imported.graph, trace) for imported, trace in pair)):
        raise _unpadded(source, faults)
    axes = {
        name: axis for name, x in model.graph.outputs.items() if (axis := _row_axis(name, x, longer[name])) is not None
    }
    counts = [name for name, x in model.graph.outputs.items() if (x.scalar, longer[name].scalar) == (rows, rows + 1)]
    for name, x in model.graph.outputs.items():
        if name not in (*axes, *counts) and Operand.of(x) != Operand.of(longer[name]):
            raise _unpadded(source, [Refusal(Origin(name, "output"), "it is computed from the number of detections")])
    indices = source.detector.selected if source.detector.selected in axes else None

    def padded(graph: Graph) -> Graph:
        b, outputs = Builder(SIMPLIFY), dict(graph.outputs)
        found = outputs[count]
        b.origins = found.node.origins if found.node else ()
        for name, axis in axes.items():
            x = outputs[name]
            real = b.reshape(b.greater(found, np.arange(rows)), replaced((1,) * x.rank, axis, rows))
            outputs[name] = b.where(real, x, padding_for(x.dtype))
        for name in counts:  # the model's own, which it takes from a shape
            outputs[name] = b.reshape(b.cast(found, outputs[name].dtype), outputs[name].shape)
        return graph.with_outputs(outputs)

    return replace(
        model,
        graph=padded(model.graph),
        prequantized=model.prequantized and replace(model.prequantized, graph=padded(model.prequantized.graph)),
        detections=Detections(count=count, most=rows, axes=axes, indices=indices, own_counts=tuple(counts) or None),
    )


def _with_rows(source: Source, inputs: Inputs, rows: int) -> tuple[Imported, Trace]:
    assert source.detector
    fix_rows(source.proto.graph, source.detector, rows)
    return import_model(source, inputs, trace := Trace()), trace


def _own_limit(trace: Trace) -> int:
    """The most rows that the original's settings allow."""
    _, scores, each, *_ = next(step.inputs for (_, op, _), step in trace.steps.items() if op == "NonMaxSuppression")
    return int(scores.shape[0] * scores.shape[1] * (each.numbers or (0,))[0])


def _unpadded(source: Source, faults: list[Refusal]) -> RefusedError:
    assert source.detector
    flags = " ".join(f"--outputs {shlex.quote(name)}" for name in (source.detector.boxes, source.detector.scores))
    hint = f"`{flags}` converts the model up to the suppression, which the app must then do itself"
    return RefusedError(f"no target can express `{source.located.label}`: {describe(faults)}", hint)


def _row_axis(name: str, value: Value, longer: Value) -> int | None:
    growth = np.subtract(longer.shape, value.shape).tolist() if value.rank == longer.rank else [2]
    if set(growth) - {0, 1} or sum(growth) > 1:
        hint = "end the model sooner with `--outputs`, or export it with one row for each detection"
        raise RefusedError(f"the output `{name}` does not have one row for each detection", hint)
    return growth.index(1) if any(growth) else None


def before_suppression(graph: Graph, boxes: str, scores: str) -> Graph:
    """The part that gives the boxes and scores, under these names."""
    node = next(node for node in graph.nodes if node.op == "Suppress")
    return graph.with_outputs(dict(zip((boxes, scores), node.inputs, strict=True)))
