"""Adds standard metadata to a written file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from edgekit.bundle.metadata import ModelMetadata, TensorMetadata
from edgekit.bundle.signature import ModelFiles, Port
from edgekit.bundle.tflite_metadata import edge_tensors, write_with_metadata


def add_metadata(file: Path, model: ModelFiles, metadata: ModelMetadata) -> None:
    graph = schema.Model.GetRootAs(content := file.read_bytes()).Subgraphs(0)
    taken, given = ([*map(graph.Tensors, side)] for side in edge_tensors(content))
    inputs = _for_tensors(taken, model.inputs, metadata.inputs)
    outputs = _for_tensors(given, model.outputs, metadata.outputs)
    write_with_metadata(content, replace(metadata, inputs=inputs, outputs=outputs), file)


def _for_tensors(
    tensors: Sequence[Any], ports: Sequence[Port], described: Sequence[TensorMetadata]
) -> tuple[TensorMetadata, ...]:
    by_name = {port.runtime.name: (port, own) for port, own in zip(ports, described, strict=True)}
    return tuple(_before_quantizing(tensor, *by_name[tensor.Name().decode()]) for tensor in tensors)


def _before_quantizing(tensor: Any, port: Port, own: TensorMetadata) -> TensorMetadata:
    """A reader normalises pixels and then quantizes them. Where they are taken as they are, the two must cancel."""
    scales = tensor.Quantization()
    if not own.mean or port.spec.dtype.kind == "f" or port.runtime.scale or not (scales and scales.ScaleLength()):
        return own
    return replace(own, mean=(float(scales.ZeroPoint(0)),), std=(1 / scales.Scale(0),))
