"""The range of pixels that a model is written for, where it scales its own input."""

import numpy as np
import onnx
from onnx import numpy_helper

from edgekit.source.signature import fed_inputs
from edgekit.vocabulary import Pixels

_KEEPS_VALUES = ("Cast", "Identity", "Reshape", "Transpose", "Unsqueeze")
# The bounds of the usual means and deviations, and of 255 itself, as each operator would hold them.
_SIGNS: dict[str, list[tuple[float, float, Pixels]]] = {
    "Sub": [(90, 140, "0-255"), (0.35, 0.55, "0-1")],
    "Div": [(50, 256, "0-255")],
    "Mul": [(1 / 256, 1 / 50, "0-255"), (255, 255, "0-1")],
}


def implied_pixels(graph: onnx.GraphProto) -> dict[str, Pixels]:
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {
        node.output[0]: node.attribute[0].t
        for node in graph.node
        if node.op_type == "Constant" and node.attribute and node.attribute[0].name == "value"
    }
    found = {value.name: _implied(graph, value.name, constants) for value in fed_inputs(graph)}
    return {name: pixels for name, pixels in found.items() if pixels}


def _implied(graph: onnx.GraphProto, name: str, constants: dict[str, onnx.TensorProto]) -> Pixels | None:
    readers = [node for node in graph.node if name in node.input and node.op_type != "Shape"]
    if len(readers) != 1:
        return None
    (node,) = readers
    if node.op_type in _KEEPS_VALUES:
        return _implied(graph, node.output[0], constants)
    other = next((constants[operand] for operand in node.input if operand in constants), None)
    if other is None or (node.input[0] != name and node.op_type != "Mul"):
        return None
    if np.prod(other.dims) not in (1, 3) or other.data_location == onnx.TensorProto.EXTERNAL:
        return None
    values = numpy_helper.to_array(other).astype(float)
    signs = _SIGNS.get(node.op_type, [])
    return next((pixels for low, high, pixels in signs if low <= values.min() and values.max() <= high), None)
