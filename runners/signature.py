"""Between a tensor as the original model has it and the same tensor as the runtime sees it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgekit.bundle.signature import ModelFiles, Port
from edgekit.errors import InputError
from edgekit.runners.runtimes.session import Engine, Setup
from edgekit.targets import describe_target
from edgekit.tensors import Array, Tensors, cast_exactly


def to_runtime(port: Port, array: Array) -> Array:
    seen = port.runtime
    if seen.scale:
        limits = np.iinfo(seen.dtype)
        array = np.clip(np.rint(array / np.float32(seen.scale)) + (seen.zero_point or 0), limits.min, limits.max)
    if (cast := cast_exactly(array.transpose(seen.perm) if seen.perm else array, seen.spec.dtype)) is None:
        message = f"`{port.name}` holds values beyond {seen.dtype}, in which this runtime takes it"
        raise InputError(message, "use `--target ort`, which keeps 64-bit integers")
    return np.array(cast.reshape(seen.shape), order="C")


def from_runtime(port: Port, array: Array) -> Array:
    seen = port.runtime
    if -1 in port.shape:  # an open axis, which the runtime has settled
        return array.astype(port.dtype)
    array = array.reshape(seen.shape)
    if seen.scale:
        array = (array.astype(np.float32) - (seen.zero_point or 0)) * np.float32(seen.scale)
    with np.errstate(all="ignore"):
        return (array.transpose(seen.perm) if seen.perm else array).reshape(port.shape).astype(port.dtype, order="C")


def setup_of(model: ModelFiles, folder: Path, engine: Engine, precompiled: str | None = None) -> Setup:
    inputs, outputs = ({port.name: port.runtime for port in side} for side in (model.inputs, model.outputs))
    files = [precompiled] if precompiled else model.files[: 2 if describe_target(model.target).separate_weights else 1]
    return Setup(
        model.target,
        [folder / name for name in files],
        {tensor.name: tensor.spec for tensor in inputs.values()},
        {tensor.name: tensor.spec for tensor in outputs.values()},
        engine,
        model.entry,
        {outputs[state.output].name: inputs[state.input].name for state in model.states or ()},
    )


def feed_of(model: ModelFiles, sample: Tensors) -> Tensors:
    """A sample may leave out the states, which are then fed back."""
    return {port.runtime.name: to_runtime(port, sample[port.name]) for port in model.inputs if port.name in sample}


def results_of(model: ModelFiles, arrays: Sequence[Array]) -> Tensors:
    return {port.name: from_runtime(port, array) for port, array in zip(model.outputs, arrays, strict=True)}
