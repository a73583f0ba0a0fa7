"""The file's standard metadata, as it applies to the inputs and outputs that are converted."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from edgekit.bundle.metadata import ModelMetadata, TensorMetadata
from edgekit.bundle.tflite_metadata import edge_tensors, read_metadata
from edgekit.frontends.tflite import flatbuffer
from edgekit.frontends.tflite.entry import Entry, Selection


def read_port_metadata(selection: Selection, entry: Entry) -> ModelMetadata:
    """It describes only the main subgraph."""
    if not entry.is_main or not entry.model.metadata:
        return ModelMetadata()
    whole = read_metadata(content := entry.content or selection.path.read_bytes())
    taken, given = edge_tensors(content)
    inputs = [_for_input(entry, tensor) for tensor in _by_port(entry.inputs, taken, whole.inputs)]
    outputs, faults = [], [*whole.faults]
    for tensor in _by_port(entry.outputs, given, whole.outputs):
        own = entry.graph.tensors[entry.outputs[tensor.name]]
        if tensor.labels and not tensor.labels_values and len(tensor.labels) != (1, *flatbuffer.shape_of(own))[-1]:
            faults.append(f"the file's labels for `{tensor.name}` were not used, since they do not fit its last axis")
            tensor = replace(tensor, labels=())
        is_integers = entry.keeps_type(tensor.name) and flatbuffer.is_quantized(own)
        outputs.append(replace(tensor, min_score=None) if is_integers else tensor)
    found = replace(whole, inputs=tuple(inputs), outputs=tuple(outputs))
    if not found.class_names and any(tensor.labels for tensor in outputs):
        faults.append(
            "the file's labels were not used, since its outputs have different ones and a bundle has one list"
        )
    return replace(found, faults=tuple(dict.fromkeys(faults)))


def _by_port(
    ports: Mapping[str, int], indices: Sequence[int], described: Sequence[TensorMetadata]
) -> Iterator[TensorMetadata]:
    by_index = dict(zip(indices, described, strict=False))
    return (replace(by_index[index], name=name) for name, index in ports.items() if index in by_index)


def _for_input(entry: Entry, tensor: TensorMetadata) -> TensorMetadata:
    """A mean and a std lead to the floats that an input stands for. One of bytes takes the pixels as they are."""
    kind = flatbuffer.type_name(entry.graph.tensors[entry.inputs[tensor.name]].type)
    if not entry.keeps_type(tensor.name) or kind.startswith("float"):
        return tensor
    if kind == "uint8" and tensor.content in ("rgb", "grey"):
        return replace(tensor, mean=(0.0,), std=(1.0,))
    return TensorMetadata(tensor.name, tensor.description)
