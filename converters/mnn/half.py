"""fp16 storage. Alone, MNN's converter narrows every constant: it clamps a mask to 65504 and zeroes an epsilon."""

from collections.abc import Callable, Iterable

import numpy as np

from edgekit.converters.half import halved
from edgekit.converters.mnn.net import Operator, Type, operators, operators_in_loops
from edgekit.graph.ir import FLOAT
from edgekit.tensors import Array

_DISGUISE = Type.ABS_VAL  # which the converter does not narrow and never makes from ONNX


def with_half_weights(
    model: bytearray, wide: Iterable[Array], narrow_all: Callable[[bytearray], bytearray]
) -> bytearray:
    """Narrow only the weights that survive it. The others pass through `narrow_all` as another type of operator."""
    model, true_types = bytearray(model), []
    # The converter transposes, splits and pads weights, so the wide ones are known by their numbers alone.
    numbers = np.unique(np.concatenate([np.zeros(1, FLOAT), *(array.ravel() for array in wide)]))
    for op in _every_operator(model):
        if (half := halved(op.weights)) is not None and not _all_among(op.weights, numbers):
            op.weights[:] = half  # the converter would truncate where this rounds
        elif op.weights.size:
            true_types.append(op.type)
            op.stored_type[:] = _DISGUISE
    model = narrow_all(model)
    disguised = [op for op in _every_operator(model) if op.type == _DISGUISE]
    for op, true_type in zip(disguised, true_types, strict=True):
        op.stored_type[:] = true_type
    return model


def _every_operator(model: bytearray) -> list[Operator]:
    return operators(model) + operators_in_loops(model)


def _all_among(array: Array, ordered: Array) -> bool:
    return bool(array.max() in ordered and (ordered.take(ordered.searchsorted(array), mode="clip") == array).all())
