"""A model that ends in NonMaxSuppression gives as many rows as it finds. Runtimes need a fixed number, and a count."""

from dataclasses import dataclass

import onnx

from edgekit.errors import InputError
from edgekit.source.ordering import running_order
from edgekit.source.reading import STANDARD_DOMAINS

USUAL_ROWS, MOST_ROWS = 100, 10_000


@dataclass(frozen=True)
class Detector:
    """The original's names for what its NonMaxSuppression reads and gives, and the name of the new output."""

    boxes: str
    scores: str
    selected: str
    centred: bool
    count: str


def find_detector(graph: onnx.GraphProto) -> Detector | None:
    if not (node := _suppression(graph)):
        return None
    taken = {*(value.name for value in graph.input), *(name for other in graph.node for name in other.output)}
    count = next(name for tries in range(len(taken) + 1) if (name := "num_detections" + "_" * tries) not in taken)
    centred = any(attribute.name == "center_point_box" and attribute.i for attribute in node.attribute)
    return Detector(node.input[0], node.input[1], node.output[0], centred, count)


def checked_rows(max_detections: int | None, detector: Detector | None) -> int:
    """0 leaves the number to the model."""
    if max_detections is not None and not detector:
        raise InputError("`--max-detections` is for a model with one NonMaxSuppression, and this has not", "drop it")
    if max_detections is not None and not 1 <= max_detections <= MOST_ROWS:
        raise InputError(f"`--max-detections` cannot be {max_detections}", f"give a number from 1 to {MOST_ROWS:,}")
    return max_detections or 0


def fix_rows(graph: onnx.GraphProto, detector: Detector, rows: int) -> None:
    """Changes the graph in memory, for the importer alone."""
    node = _suppression(graph)
    assert node
    if detector.count in node.output:
        node.attribute.pop()
    else:
        node.output.append(detector.count)
        graph.output.append(onnx.helper.make_tensor_value_info(detector.count, onnx.TensorProto.INT32, [1]))
    node.attribute.append(onnx.helper.make_attribute("rows", rows))


def _suppression(graph: onnx.GraphProto) -> onnx.NodeProto | None:
    if not any(node.op_type == "NonMaxSuppression" for node in graph.node):
        return None
    needed = (graph.node[index] for index in running_order(graph.node, [value.name for value in graph.output]))
    found = [node for node in needed if node.op_type == "NonMaxSuppression" and node.domain in STANDARD_DOMAINS]
    return found[0] if len(found) == 1 and len(found[0].input) > 1 else None
