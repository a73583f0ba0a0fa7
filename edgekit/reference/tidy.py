"""A copy of the user's model that computes the same, without the untidiness that stops a runtime from loading it."""

from collections.abc import Sequence
from pathlib import Path

import onnx

from edgekit.source.cutting import Cut
from edgekit.source.ordering import running_order
from edgekit.source.reading import (
    OLDEST_OPSET,
    STANDARD_DOMAINS,
    all_graphs,
    all_nodes,
    all_tensors,
    external_bytes,
    parse_model,
)

_WIDELY_READ_OPSET = 21


def tidied(path: Path, cut: Cut | None, outputs: Sequence[str] = ()) -> onnx.ModelProto:
    """The model with its nodes in order, its weights inside, and no declared shapes but its inputs'."""
    model = parse_model(path)
    for tensor in all_tensors(model):
        if tensor.data_location == tensor.EXTERNAL:
            tensor.raw_data = external_bytes(tensor, path.parent)
            tensor.data_location = tensor.DEFAULT
            tensor.ClearField("external_data")
    if cut:
        cut.apply(model.graph)
    if outputs:
        model.graph.ClearField("output")
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    for graph in reversed(list(all_graphs(model.graph))):
        graph.ClearField("value_info")
        for output in graph.output:
            if output.type.HasField("tensor_type"):
                output.type.tensor_type.ClearField("shape")
        nodes = [graph.node[index] for index in running_order(graph.node, [value.name for value in graph.output])]
        graph.ClearField("node")
        graph.node.extend(nodes)
        for node in graph.node:
            node.ClearField("name")  # exporters repeat them
    _declare_oldest_opset(model)
    return model


def _declare_oldest_opset(model: onnx.ModelProto) -> None:
    """Exporters stamp the newest opset, which runtimes lag behind. Keep one in which each operator used is the same."""
    used = {node.op_type for node in all_nodes(model) if node.domain in STANDARD_DOMAINS}
    for entry in model.opset_import:
        if entry.domain in STANDARD_DOMAINS and not model.functions:
            versions = [
                onnx.defs.get_schema(op, entry.version).since_version for op in used if onnx.defs.has(op, entry.version)
            ]
            entry.version = max([*versions, min(entry.version, _WIDELY_READ_OPSET), OLDEST_OPSET])
    needed = onnx.helper.find_min_ir_version_for(list(model.opset_import), ignore_unknown=True)
    model.ir_version = max(min(model.ir_version, 10), needed, 4)
