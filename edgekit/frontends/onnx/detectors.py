"""A detector: a model with one NonMaxSuppression, after which each detection is treated by itself.

Its outputs have a fixed number of rows, the best first, and a new output gives the count. A model that works across
its detections is imported as any other whose sizes depend on the data.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import onnx

from edgekit.bundle.signature import DetectionOutputs
from edgekit.errors import InputError
from edgekit.frontends.base import OWN_COUNT, USUAL_ROWS, Detector
from edgekit.frontends.onnx.importer import Walk, import_model, walk_model
from edgekit.frontends.onnx.reading import STANDARD_DOMAINS, needed_nodes
from edgekit.graph.analyses.outputs import CLASS_SCORES
from edgekit.graph.axes import with_item
from edgekit.graph.imported import Imported
from edgekit.graph.ir import Origin
from edgekit.graph.lengths.sizes import Size
from edgekit.graph.lengths.values import Symbolic, dims_of
from edgekit.runtime.detections import padding_for
from edgekit.source.signature import Inputs

if TYPE_CHECKING:
    from edgekit.frontends.onnx.model import OnnxSource

_MOST_DEFAULT_ROWS = 1000


def find_detector(graph: onnx.GraphProto) -> Detector | None:
    if _own_count(graph) or not (node := _find_suppression(graph)):
        return None
    taken = {*(value.name for value in graph.input), *(name for other in graph.node for name in other.output)}
    count = next(name for tries in range(len(taken) + 1) if (name := "num_detections" + "_" * tries) not in taken)
    centred = any(attribute.name == "center_point_box" and attribute.i for attribute in node.attribute)
    scores = CLASS_SCORES if CLASS_SCORES in taken else node.input[1]
    return Detector(node.input[0], scores, node.output[0], centred, count)


def _own_count(graph: onnx.GraphProto) -> str | None:
    return next((node.output[0] for node in graph.node if node.input == [OWN_COUNT]), None)


def with_ranked_rows(model: Imported, graph: onnx.GraphProto) -> Imported:
    """A task's detector that needs no suppression has fixed rows already, the best first, and counts them itself."""
    if not (count := _own_count(graph)):
        return model
    axes = {value.name: 0 for value in graph.output if value.name != count}
    most = model.outputs[next(iter(axes))].shape[0]
    return replace(model, detections=DetectionOutputs(count=count, most=most, axes=axes))


def _find_suppression(graph: onnx.GraphProto) -> onnx.NodeProto | None:
    if not any(node.op_type == "NonMaxSuppression" for node in graph.node):
        return None
    found = [x for x in needed_nodes(graph) if x.op_type == "NonMaxSuppression" and x.domain in STANDARD_DOMAINS]
    return found[0] if len(found) == 1 and len(found[0].input) > 1 else None


def import_detector(source: "OnnxSource", detector: Detector, inputs: Inputs) -> Imported:
    rows = inputs.most_detections or USUAL_ROWS
    walk = walk_model(source, replace(inputs, capacities={}), (detector.selected, rows))
    count = dims_of(walk.values[detector.selected])[0]
    if isinstance(count, Size) and not inputs.capacities and _is_row_by_row(walk, count):
        if not inputs.most_detections and rows < walk.b.most_detections <= _MOST_DEFAULT_ROWS:
            return import_detector(source, detector, replace(inputs, most_detections=walk.b.most_detections))
        node = next(node for node in source.proto.graph.node if detector.selected in node.output)
        return _with_fixed_rows(walk, detector, count, rows, source.origin_of(node))
    if inputs.most_detections:
        message = "`--max-detections` cannot drop any, since this model's other results depend on all its detections"
        raise InputError(message, f"drop it, or bound them with `--capacity {detector.selected}=N`")
    return import_model(source, inputs)


def _is_row_by_row(walk: Walk, count: Size) -> bool:
    """Each output has no rows, or one for each detection, or is their number."""
    for x in walk.results.values():
        sizes = [*x.items.flat] if isinstance(x, Symbolic) else dims_of(x)
        related = [size for size in sizes if isinstance(size, Size) and {*size.symbols} & {*count.symbols}]
        is_several = len(related) > 1 or (isinstance(x, Symbolic) and x.size > 1)
        if related and (is_several or not _equals(related[0], count)):
            return False
    return walk.b.mixed.isdisjoint(count.symbols) and not walk.b.capacities


def _equals(size: object, count: Size) -> bool:
    """As an integer or as a float."""
    return isinstance(size, Size) and size.symbols == count.symbols and bool((size.table == count.table).all())


def _with_fixed_rows(walk: Walk, detector: Detector, count: Size, rows: int, origin: Origin) -> Imported:
    b, results = walk.b, dict(walk.results)
    b.origins = (origin,)
    axes = {name: dims_of(x).index(count) for name, x in results.items() if count in dims_of(x)}
    counts = tuple(name for name, x in results.items() if isinstance(x, Symbolic) and _equals(x.items.flat[0], count))
    for name, axis in axes.items():
        x = results[name]
        inner = b.fit(b.inner(x), with_item(x.shape, axis, rows))
        real = b.along(b.greater(b.length(count), b.positions(rows)), axis, x.rank)
        results[name] = b.padded(b.where(real, inner, padding_for(x.dtype)), with_item(dims_of(x), axis, rows), False)
    results[detector.count] = b.reshape(b.length(count), [1])
    indices = detector.selected if detector.selected in axes else None
    layout = DetectionOutputs(count=detector.count, most=rows, axes=axes, indices=indices, own_counts=counts or None)
    return replace(replace(walk, results=results).finish(), detections=layout)
