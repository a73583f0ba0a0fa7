"""fp16 storage. Alone, MNN's converter narrows every constant: it clamps a mask to 65504 and zeroes an epsilon."""

from collections.abc import Callable

from edgekit.converters.half import halved
from edgekit.converters.mnn.flatbuffer import operators

_DISGUISE = 0  # the type AbsVal, which the converter does not narrow and never makes from ONNX


def with_half_weights(model: bytearray, narrow_all: Callable[[bytearray], bytearray]) -> bytearray:
    """Narrow only the weights that survive it. The others pass through `narrow_all` as another type of operator."""
    model, true_types = bytearray(model), []
    for op in operators(model):
        if (half := halved(op.weights)) is not None:
            op.weights[:] = half  # the converter would truncate where this rounds
        elif op.weights.size:
            true_types.append(op.type.item())
            op.type[:] = _DISGUISE
    model = narrow_all(model)
    disguised = [op for op in operators(model) if op.type.item() == _DISGUISE]
    for op, true_type in zip(disguised, true_types, strict=True):
        op.type[:] = true_type
    return model
