"""Between a tensor as the original model has it and the same tensor as the runtime sees it."""

import numpy as np

from edgekit.bundle.manifest import Port
from edgekit.errors import InputError
from edgekit.tensors import Array, cast_exactly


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
    array = array.reshape(seen.shape)
    if seen.scale:
        array = (array.astype(np.float32) - (seen.zero_point or 0)) * np.float32(seen.scale)
    with np.errstate(all="ignore"):
        return (array.transpose(seen.perm) if seen.perm else array).reshape(port.shape).astype(port.dtype, order="C")
