"""Reads the signature of any model in OpenVINO's IR."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.converters.ready import FileInfo, FileTensor, Reader, lowest_precision, weights_beside
from edgekit.errors import InputError


def _describe_port(port: Any) -> FileTensor:
    if not port.names:
        raise InputError("an input or output of the file has no name", "name it with `set_names`, and save it again")
    kind, shape, name = port.element_type, port.partial_shape, port.any_name
    if kind.get_type_name() in ("string", "bf16", "dynamic") or kind.bitwidth < 8:
        raise InputError(f"`{name}` is {kind.get_type_name()}", "edgekit takes only NumPy's numbers and booleans")
    dims = tuple(size.get_length() if size.is_static else None for size in shape) if shape.rank.is_static else None
    return FileTensor(name, np.dtype(kind.to_dtype()), dims, (name, *sorted(port.names - {name})))


def _describe(files: Sequence[Path], signature: str | None) -> FileInfo:
    import openvino

    model = openvino.Core().read_model(*files)
    nodes = model.get_ops()
    operators = Counter(node.get_type_name() for node in nodes)
    widened = (node.input_value(0).node for node in nodes if node.get_type_name() == "Convert")
    stored = {node.get_output_element_type(0).get_type_name() for node in widened if node.get_type_name() == "Constant"}
    precision = lowest_precision(
        {
            "int8": operators["FakeQuantize"],
            "w4": stored & {"i4", "u4", "nf4"},
            "w8": stored & {"i8", "u8"},
            "fp16": "f16" in stored
            or any(x.element_type == openvino.Type.f16 for node in nodes for x in node.outputs()),
        }
    )
    for kind in ("Constant", "Parameter", "Result"):
        del operators[kind]
    inputs, outputs = (tuple(dict.fromkeys(map(_describe_port, side))) for side in (model.inputs, model.outputs))
    return FileInfo(inputs, outputs, precision, operators, keeps_state=bool(model.get_variables()))


READER = Reader(_describe, weights_beside)
