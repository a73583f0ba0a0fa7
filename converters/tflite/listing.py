"""The operators that a `.tflite` file is to hold."""

from dataclasses import replace
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from edgekit.converters.listing import (
    MOST_KEPT,
    QUANTIZED,
    Listing,
    Operator,
    Tensor,
    readers_of,
    without_constant_work,
)
from edgekit.converters.tflite.emitter import Emitter

_TYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}


def listing(emitter: Emitter) -> Listing:
    file = emitter.fill()

    def tensor(entry: Any) -> Tensor:
        data = file.buffers[entry.buffer].data
        kind = QUANTIZED * bool(entry.quantization) + _TYPES[entry.type]
        values = data if data is not None and data.size <= MOST_KEPT else None
        return Tensor(entry.name, kind, tuple(entry.shape), data is not None, values)

    tensors, codes = list(map(tensor, file.tensors)), list(file.codes)
    outputs_at = set(file.outputs.values())

    def operator(index: int, entry: Any) -> Operator:
        kind, version = codes[entry.opcodeIndex]
        attrs = {"version": version, "gives_output": not outputs_at.isdisjoint(entry.outputs)}
        attrs |= vars(entry.builtinOptions) if entry.builtinOptions else {}
        inputs, outputs = (tuple(tensors[at] for at in side) for side in (entry.inputs, entry.outputs))
        return Operator(kind, inputs, outputs, attrs, emitter.made_by.get(index), (outputs[0].name,))

    operators = without_constant_work((operator(*pair) for pair in enumerate(file.operators)), ["DEQUANTIZE"])
    readers = readers_of(operators)
    return [replace(each, attrs={**each.attrs, **_about(readers[each])}) for each in operators]


def _about(readers: list[Operator]) -> dict[str, Any]:
    """What decides the runtime's fusions."""
    return {
        "read_by": [reader.kind for reader in readers],
        "added_to_another_shape": any(
            reader.kind == "ADD" and len({x.shape for x in reader.inputs}) > 1 for reader in readers
        ),
    }
