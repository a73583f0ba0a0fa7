"""Imports a detector whole: each output that has a row for each detection is padded, and a count says how far."""

from dataclasses import replace

import numpy as np

from edgekit.bundle.signature import Detections
from edgekit.errors import RefusedError
from edgekit.graph.axes import replaced
from edgekit.graph.builder import Builder
from edgekit.graph.importer import Imported, import_model
from edgekit.graph.ir import Graph, Value
from edgekit.graph.rules.simplify import SIMPLIFY
from edgekit.reference.detections import padding_for
from edgekit.source.detector import fix_rows
from edgekit.source.model import Source
from edgekit.source.signature import Inputs


def import_detector(source: Source, inputs: Inputs) -> Imported:
    """Importing it a second time, with one row more, shows which axis of each output holds the rows."""
    assert source.detector
    rows, count = inputs.most_detections, source.detector.count
    fix_rows(source.proto.graph, source.detector, rows + 1)
    longer = import_model(source, inputs).graph.outputs
    fix_rows(source.proto.graph, source.detector, rows)
    model = import_model(source, inputs)
    axes = {
        name: axis for name, x in model.graph.outputs.items() if (axis := _row_axis(name, x, longer[name])) is not None
    }
    counts = [name for name, x in model.graph.outputs.items() if (x.scalar, longer[name].scalar) == (rows, rows + 1)]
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
        arrival=model.arrival and replace(model.arrival, graph=padded(model.arrival.graph)),
        detections=Detections(count=count, most=rows, axes=axes, indices=indices, own_counts=tuple(counts) or None),
    )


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
