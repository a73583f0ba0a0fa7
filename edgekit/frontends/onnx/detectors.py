"""Imports a model that ends in NonMaxSuppression, which gives as many rows as it finds.

Runtimes need a fixed number of rows, so each output with a row for each detection is padded, and a new output gives
the count. A model in which the padding would change the answer is refused.
"""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import onnx

from edgekit.bundle.signature import DetectionOutputs
from edgekit.errors import RefusedError
from edgekit.frontends.base import USUAL_ROWS, Detector
from edgekit.frontends.onnx.importer import Operand, Step, Trace, import_model
from edgekit.frontends.onnx.reading import STANDARD_DOMAINS, running_order
from edgekit.graph.axes import with_item
from edgekit.graph.builder import Builder
from edgekit.graph.dump import dump
from edgekit.graph.imported import Imported
from edgekit.graph.ir import Graph, Node, Origin, Value
from edgekit.graph.ops import SPATIAL
from edgekit.graph.rules.simplify import SIMPLIFY
from edgekit.graph.support import Refusal, describe
from edgekit.runtime.detections import padding_for
from edgekit.source.signature import Inputs
from edgekit.tensors import Shape

if TYPE_CHECKING:
    from edgekit.frontends.onnx.model import OnnxSource


_MOST_DEFAULT_ROWS = 1000
_FEWEST_DISTINCT_ROWS = 97  # fewer may equal another size by chance, and so simplify differently

_MIXES = "it works across the detections, so it would take padded rows for real ones"
_COUNTS = "it uses the number of detections, which is known only when the model runs"

# On constants, they only pass a count on, towards a size or an output.
_TAKES_A_COUNT = (
    *("Gather", "Slice", "Split", "Squeeze", "Unsqueeze", "Reshape", "Concat", "Cast", "Identity"),
    *("Mul", "ReduceProd", "Where", "ConstantOfShape"),
)
_TAKES_A_SIZE = ("Reshape", "Expand", "Tile")


def find_detector(graph: onnx.GraphProto) -> Detector | None:
    if not (node := _find_suppression(graph)):
        return None
    taken = {*(value.name for value in graph.input), *(name for other in graph.node for name in other.output)}
    count = next(name for tries in range(len(taken) + 1) if (name := "num_detections" + "_" * tries) not in taken)
    centred = any(attribute.name == "center_point_box" and attribute.i for attribute in node.attribute)
    return Detector(node.input[0], node.input[1], node.output[0], centred, count)


def _find_suppression(graph: onnx.GraphProto) -> onnx.NodeProto | None:
    if not any(node.op_type == "NonMaxSuppression" for node in graph.node):
        return None
    needed = (graph.node[index] for index in running_order(graph.node, [value.name for value in graph.output]))
    found = [node for node in needed if node.op_type == "NonMaxSuppression" and node.domain in STANDARD_DOMAINS]
    return found[0] if len(found) == 1 and len(found[0].input) > 1 else None


def import_detector(source: "OnnxSource", detector: Detector, inputs: Inputs) -> Imported:
    """Importing it a second time, with one row more, shows which axis of each output holds the rows."""
    rows, count = inputs.most_detections or USUAL_ROWS, detector.count
    pair = [_import_with_rows(source, detector, inputs, rows + more) for more in (0, 1)]
    if not inputs.most_detections and rows < (own_limit := _own_limit(pair[0][1])) <= _MOST_DEFAULT_ROWS:
        return import_detector(source, detector, replace(inputs, most_detections=own_limit))
    model, longer = pair[0][0], pair[1][0].graph.outputs
    if rows < _FEWEST_DISTINCT_ROWS:
        pair = [_import_with_rows(source, detector, inputs, _FEWEST_DISTINCT_ROWS + more) for more in (0, 1)]
    if faults := _padding_faults(*((imported.graph, trace) for imported, trace in pair)):
        raise _padding_error(source, detector, faults)
    axes = {
        name: axis for name, x in model.graph.outputs.items() if (axis := _row_axis(name, x, longer[name])) is not None
    }
    counts = [name for name, x in model.graph.outputs.items() if (x.scalar, longer[name].scalar) == (rows, rows + 1)]
    for name, x in model.graph.outputs.items():
        if name not in (*axes, *counts) and Operand.of(x) != Operand.of(longer[name]):
            raise _padding_error(
                source, detector, [Refusal(Origin(name, "output"), "it is computed from the number of detections")]
            )
    indices = detector.selected if detector.selected in axes else None

    def pad_rows(graph: Graph) -> Graph:
        b, outputs = Builder(SIMPLIFY), dict(graph.outputs)
        found = outputs[count]
        b.origins = found.node.origins if found.node else ()
        for name, axis in axes.items():
            x = outputs[name]
            real = b.reshape(b.greater(found, np.arange(rows)), with_item((1,) * x.rank, axis, rows))
            outputs[name] = b.where(real, x, padding_for(x.dtype))
        for name in counts:  # the model's own, which it takes from a shape
            outputs[name] = b.reshape(b.cast(found, outputs[name].dtype), outputs[name].shape)
        return graph.with_outputs(outputs)

    return replace(
        model,
        graph=dump("pad detections", pad_rows(model.graph)),
        prequantized=model.prequantized and replace(model.prequantized, graph=pad_rows(model.prequantized.graph)),
        detections=DetectionOutputs(
            count=count, most=rows, axes=axes, indices=indices, own_counts=tuple(counts) or None
        ),
    )


def _import_with_rows(source: "OnnxSource", detector: Detector, inputs: Inputs, rows: int) -> tuple[Imported, Trace]:
    """Changes the graph in memory: the node gets a `rows` attribute, and the count as a second output."""
    graph = source.proto.graph
    node = _find_suppression(graph)
    assert node
    if detector.count in node.output:
        node.attribute.pop()
    else:
        node.output.append(detector.count)
        graph.output.append(onnx.helper.make_tensor_value_info(detector.count, onnx.TensorProto.INT32, [1]))
    node.attribute.append(onnx.helper.make_attribute("rows", rows))
    return import_model(source, inputs, trace := Trace()), trace


def _own_limit(trace: Trace) -> int:
    """The most rows that the original's settings allow."""
    _, scores, each, *_ = next(step.inputs for (_, op, _), step in trace.steps.items() if op == "NonMaxSuppression")
    return int(scores.shape[0] * scores.shape[1] * (each.numbers or (0,))[0])


def _padding_error(source: "OnnxSource", detector: Detector, faults: list[Refusal]) -> RefusedError:
    flags = " ".join(f"--outputs {shlex.quote(name)}" for name in (detector.boxes, detector.scores))
    hint = f"`{flags}` converts the model up to the suppression, which the app must then do itself"
    return RefusedError(f"no target can express `{source.located.label}`: {describe(faults)}", hint)


def _row_axis(name: str, value: Value, longer: Value) -> int | None:
    growth = np.subtract(longer.shape, value.shape).tolist() if value.rank == longer.rank else [2]
    if set(growth) - {0, 1} or sum(growth) > 1:
        hint = "end the model sooner with `--outputs`, or export it with one row for each detection"
        raise RefusedError(f"the output `{name}` does not have one row for each detection", hint)
    return growth.index(1) if any(growth) else None


def _padding_faults(short: tuple[Graph, Trace], long: tuple[Graph, Trace]) -> list[Refusal]:
    """The nodes whose result the padding would change, from two imports that differ by one row."""
    found = []
    for place, step in short[1].steps.items():
        if (twin := long[1].steps.get(place)) and (reason := _fault_of(step, twin)):
            found.append(Refusal(place[0], reason))
    return found or [Refusal(origin, _MIXES) for origin in _find_mixing(short[0], long[0])]


def _fault_of(step: Step, twin: Step) -> str | None:
    op, pairs = step.node.op_type, list(zip(step.inputs, twin.inputs, strict=True))
    if op in ("Shape", "Size"):
        return None
    counts = [index for index, (x, y) in enumerate(pairs) if x.shape == y.shape and x.numbers != y.numbers]
    if counts and not _passes_on(step, counts):
        return _COUNTS
    has_rows = any(x.shape != y.shape for x, y in pairs)
    results = zip(step.outputs, twin.outputs, strict=True)
    return _MIXES if has_rows and any(len(_row_axes(x.shape, y.shape)) != 1 for x, y in results) else None


def _passes_on(step: Step, counts: list[int]) -> bool:
    op = step.node.op_type
    if op in _TAKES_A_SIZE and counts == [1]:
        return True
    if op == "Equal":  # exporters test each size for -1
        return any(_is_negative(x) for x in step.inputs)
    only_data = op not in ("Gather", "Slice") or counts == [0]
    return op in _TAKES_A_COUNT and only_data and all(x.is_constant for x in step.inputs)


def _is_negative(x: Operand) -> bool:
    return bool(x.numbers) and max(x.numbers or ()) < 0


def _row_axes(short: Shape, long: Shape) -> list[int]:
    return [axis for axis, (one, other) in enumerate(zip(short, long, strict=False)) if one != other]


def _find_mixing(short: Graph, long: Graph) -> Iterator[Origin]:
    """Those whose result has a row for each detection, but takes it from other rows too."""
    mine, theirs = ([x for x in graph.nodes if x.origin.op != "NonMaxSuppression"] for graph in (short, long))
    for node, twin in zip(mine, theirs, strict=False):
        rows = [_row_axes(x.shape, y.shape) for x, y in zip(node.inputs, twin.inputs, strict=False)]
        if node.op != twin.op or (any(rows) and _mixes(node, twin, rows)):
            yield node.origin
            return


def _mixes(node: Node, twin: Node, rows: list[list[int]]) -> bool:
    """`rows` has the axes of each input along which the detections lie."""
    first = node.inputs[0]
    if len(_row_axes(node.output.shape, twin.output.shape)) != 1:
        return True
    if node.op in ("Concat", "Gather", "Softmax", "LogSoftmax", "CumSum", "TopK", "ArgMax", "ArgMin"):
        return any(node["axis"] in axes for axes in (rows if node.op == "Concat" else rows[:1]))
    if node.op == "Slice":
        return any(node["ranges"][axis] != range(first.shape[axis]) for axis in rows[0])
    if node.op in ("Pad", "ReflectPad"):
        return any(any(node["pads"][axis]) for axis in rows[0])
    if node.op in ("MatMul", "Dense", "LayerNorm"):
        return first.rank - 1 in rows[0]
    if node.op in ("LSTM", "GRU"):
        return rows[0] != [1]
    return node.op in (*SPATIAL, "InstanceNorm", "GridSample") and any(rows[0])
