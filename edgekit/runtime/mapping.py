"""Converts between the caller's tensors, which are as in the original model, and the runtime's."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..targets import describe_target
from ..tensors import Array, Spec, Tensors, cast_exactly
from .backends.base import Engine, Setup
from .signature import ModelLike, PortLike, TensorLike


def spec_of(tensor: TensorLike) -> Spec:
    return Spec(np.dtype(tensor.dtype), tensor.shape)


def to_runtime(port: PortLike, array: Array) -> Array:
    converted = view_for_runtime(port, array)
    return converted.copy() if np.may_share_memory(converted, array) else converted


def view_for_runtime(port: PortLike, array: Array) -> Array:
    """Where there is nothing to convert, it shares the array's memory."""
    inner = port.runtime
    cast = values_for_runtime(port, array.transpose(inner.perm) if inner.perm else array)
    return np.asarray(cast.reshape(inner.shape), order="C")


def values_for_runtime(port: PortLike, array: Array) -> Array:
    """In the runtime's type, and the array's own shape."""
    inner = port.runtime
    if inner.scale:
        limits = np.iinfo(inner.dtype)
        array = np.clip(np.rint(array / np.float32(inner.scale)) + (inner.zero_point or 0), limits.min, limits.max)
    if (cast := cast_exactly(array, np.dtype(inner.dtype))) is None:
        message = f"`{port.name}` holds values beyond {inner.dtype}, in which this runtime takes it"
        raise InputError(message, "use `--target ort`, which keeps 64-bit integers")
    return cast


def view_input(port: PortLike, buffer: Array) -> Array:
    """The runtime's buffer for an input, with the original's axes."""
    if not (perm := port.runtime.perm):
        return buffer.reshape(port.shape)
    return buffer.reshape([port.shape[axis] for axis in perm]).transpose(np.argsort(perm))


def view_output(port: PortLike, buffer: Array) -> Array:
    """The same for an output."""
    inner = port.runtime
    return (buffer.reshape(inner.shape).transpose(inner.perm) if inner.perm else buffer).reshape(port.shape)


def values_from_runtime(port: PortLike, array: Array) -> Array:
    """A copy, in the original's type."""
    if (inner := port.runtime).scale:
        array = np.asarray((array.astype(np.float32) - (inner.zero_point or 0)) * np.float32(inner.scale))
    if array.dtype == port.dtype:
        return array.copy()
    with np.errstate(all="ignore"):
        return array.astype(port.dtype, order="C")


def from_runtime(port: PortLike, array: Array) -> Array:
    if -1 in port.shape or port.open_axes is not None:  # an open axis, which the runtime has settled
        return values_from_runtime(port, array)
    return values_from_runtime(port, view_output(port, array))


def setup_of(model: ModelLike, folder: Path, engine: Engine, precompiled: str | None = None) -> Setup:
    inputs, outputs = ({port.name: port.runtime for port in side} for side in (model.inputs, model.outputs))
    files = [precompiled] if precompiled else model.files[: 2 if describe_target(model.target).separate_weights else 1]
    return Setup(
        model.target,
        [folder / name for name in files],
        {tensor.name: spec_of(tensor) for tensor in inputs.values()},
        {tensor.name: spec_of(tensor) for tensor in outputs.values()},
        engine,
        model.entry,
        {outputs[state.output].name: inputs[state.input].name for state in model.states or ()},
        precompiled=bool(precompiled),
    )


def feed_of(model: ModelLike, sample: Tensors) -> Tensors:
    """A sample may leave out the states, which are then fed back."""
    return {port.runtime.name: to_runtime(port, sample[port.name]) for port in model.inputs if port.name in sample}


def results_of(model: ModelLike, arrays: Sequence[Array]) -> Tensors:
    return {port.name: from_runtime(port, array) for port, array in zip(model.outputs, arrays, strict=True)}
