"""Reads what `run` was given as the inputs of one call or of many, and warns of anything that is not used."""

import logging
import math
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress

import numpy as np

from edgekit.bundle import Bundle
from edgekit.bundle.manifest import Size, TensorManifest
from edgekit.bundle.signature import ModelFiles, Port, range_text
from edgekit.errors import InputError
from edgekit.paths import user_path
from edgekit.runners.sizes import ShapeChoice, size_for, size_named
from edgekit.runtime.mapping import spec_of
from edgekit.runtime.signature import PortLike, caller_inputs, first_outside, initial_state
from edgekit.samples.arrays import UNNAMED, conform, is_numpy_file, read_whole, split_rows, stored_names
from edgekit.samples.files import SampleFile, some_names
from edgekit.samples.loading import read_media
from edgekit.tensors import Array, Spec, Tensors, cast_exactly

_log = logging.getLogger(__name__)


def read_calls(
    manifest: TensorManifest, inputs: Mapping[str, Array] | str | os.PathLike[str], shape: ShapeChoice
) -> tuple[ModelFiles, list[Tensors]]:
    """The size to run, and each call's inputs. A later call leaves out the states that are to be fed back."""
    named = size_named(manifest, shape)
    model: ModelFiles = named
    states = [state.input for state in manifest.states or ()]
    if isinstance(inputs, Mapping):
        arrays = {name: array for name, array in inputs.items() if name in _input_names(manifest)} or dict(inputs)
        model, calls = _split(manifest, named if shape else None, arrays, inputs, "the input")
    elif (file := SampleFile(user_path(inputs))).kind == "arrays" or is_numpy_file(file):
        names = stored_names(file)
        fed = [name for name in manifest.shapes if name not in states]
        arrays = read_whole(file, fed if names in ([], [UNNAMED]) else _input_names(manifest))
        model, calls = _split(manifest, named if shape else None, arrays, set(names) - {UNNAMED}, file)
    else:
        calls = _prepare_media(file, caller_inputs(named), named)
    _warn_of_stacking(calls)
    for call in calls:
        _check_ranges(model, call)
    return model, [initial_state(model) | calls[0], *calls[1:]]


def read_padded_calls(
    bundle: Bundle, inputs: Mapping[str, Array] | str | os.PathLike[str], shape: ShapeChoice
) -> list[Tensors]:
    """Each call's inputs, in the original's shapes. The runtime says what is missing, or does not fit."""
    manifest, whole = bundle.manifest, bundle.signature
    ports, fed_back = {each.name: each.ports[0] for each in whole.inputs}, (whole.states | whole.caches).values()
    needed, known = [name for name in ports if name not in fed_back], [*ports, *manifest.source.constants]
    where: object = "the input"
    if isinstance(inputs, Mapping):
        arrays, names = {name: np.asarray(array) for name, array in inputs.items() if name in known}, set(inputs)
    elif (file := SampleFile(user_path(inputs))).kind == "arrays" or is_numpy_file(file):
        where, names = file, set(stored_names(file)) - {UNNAMED}
        arrays = read_whole(file, known if names else needed)
    else:
        size = size_named(next((stage for stage in whole.stages if stage.preprocessing), whole.stages[0]), shape)
        sized = {port.name: port for port in size.inputs}
        _warn_of_stacking(calls := _prepare_media(file, [sized.get(name, ports[name]) for name in needed], size))
        return calls
    _check_constants(manifest, arrays)
    given = {name: _own_spec(port, arrays.get(name)) for name, port in ports.items() if name in (*arrays, *needed)}
    # What is given once, beside a stack, starts a state or stays in a model with caches.
    may_stay = ports if whole.caches else fed_back
    once = {name: spec for name, spec in given.items() if name in may_stay and name in arrays}
    once = {name: spec for name, spec in once.items() if arrays[name].size == math.prod(spec.shape)}
    calls = split_rows(arrays, {name: spec for name, spec in given.items() if name not in once}, where)
    calls[0] |= conform(arrays, once, where)
    _warn_of_unused(names.difference(known))
    _warn_of_stacking(calls)
    return calls


def _own_spec(port: PortLike, array: Array | None) -> Spec:
    """Of the array, or of each row that it stacks. A leading axis of 1 may be missing."""
    rank, shape = len(port.shape), port.shape if array is None else array.shape
    if len(shape) == rank + 1:
        shape = shape[1:]
    elif len(shape) == rank - 1 and port.shape[0] == 1:
        shape = (1, *shape)
    return Spec(np.dtype(port.dtype), shape)


def _prepare_media(file: SampleFile, ports: Iterable[PortLike], size: Size) -> list[Tensors]:
    calls, notes = read_media(file, {port.name: spec_of(port) for port in ports}, size.preprocessing)
    for note in notes:
        _log.warning("%s", note)
    return calls


def _warn_of_stacking(calls: list[Tensors]) -> None:
    if len(calls) > 1:
        _log.warning("the input takes %d calls, whose outputs are stacked on a new first axis", len(calls))


def _warn_of_unused(names: Iterable[str]) -> None:
    if unused := sorted(map(str, names)):
        _log.warning("not used, as the bundle has no such input: %s", some_names(unused))


def _check_ranges(model: ModelFiles, sample: Tensors) -> None:
    """Raises InputError for a value outside those for which the bundle is exact."""
    for port in (port for port in model.inputs if port.name in sample):
        if port.valid_range and (stray := first_outside(sample[port.name], port.valid_range)) is not None:
            message = f"`{port.name}` holds {stray}, and the bundle is exact only within {range_text(port.valid_range)}"
            if cast_exactly(sample[port.name], port.runtime.spec.dtype) is None and not port.runtime.scale:
                message += f"; that is beyond {port.runtime.dtype}, in which this runtime takes it"
            raise InputError(message, "convert again with an `--input-range` that covers it")


def _input_names(manifest: TensorManifest) -> list[str]:
    return [*manifest.shapes, *manifest.source.constants]


def _split(
    manifest: TensorManifest, model: ModelFiles | None, arrays: Tensors, names: Iterable[str], where: object
) -> tuple[ModelFiles, list[Tensors]]:
    """A state may be given once, to start from, or for every call."""
    arrays = {name: np.asarray(array) for name, array in arrays.items()}
    _check_constants(manifest, arrays)
    for port in manifest.inputs if manifest.ready else ():  # whose users may well have its stored values at hand
        if port.runtime.scale and port.name in arrays and arrays[port.name].dtype.kind in "iu":
            arrays[port.name] = _dequantize(port, arrays[port.name])
    states = [state.input for state in manifest.states or ()]
    model = model or _pick_size(manifest, arrays, states)
    calls = split_rows(arrays, {port.name: spec_of(port) for port in caller_inputs(model)}, where)
    for port in (port for port in model.inputs if port.name in states and port.name in arrays):
        given = split_rows(arrays, {port.name: port.spec}, where)
        if len(given) not in (1, len(calls)):
            message = f"{where} stacks {len(given)} of the state `{port.name}`, for {len(calls)} calls"
            raise InputError(message, "give one to start from, or leave it out to start from zeros")
        for call, state in zip(calls, given, strict=False):
            call |= state
    _warn_of_unused(name for name in names if name not in _input_names(manifest))
    return model, calls


def _dequantize(port: Port, stored: Array) -> Array:
    if cast_exactly(stored, port.runtime.spec.dtype) is None:
        message = f"`{port.name}` is stored as {port.runtime.dtype}, and was given integers beyond that"
        raise InputError(message, "give its stored values, or give floats to have them quantized")
    return port.real_values(stored)


def _pick_size(manifest: TensorManifest, arrays: Tensors, states: list[str]) -> ModelFiles:
    """That of the arrays as they are, or else that of their rows."""
    shapes = {name: array.shape for name, array in arrays.items() if name in manifest.shapes}
    try:
        return size_for(manifest, shapes)
    except InputError:
        with suppress(InputError):
            return size_for(manifest, {name: shape[1:] for name, shape in shapes.items() if name not in states})
        raise


def _check_constants(manifest: TensorManifest, arrays: Tensors) -> None:
    for name, frozen in manifest.source.constants.items():
        if name in arrays and not _is_same(arrays[name], np.asarray(frozen)):
            message = f"`{name}` was frozen to another value when the bundle was converted"
            raise InputError(message, "leave it out, or convert again with another `--const`")


def _is_same(given: Array, frozen: Array) -> bool:
    """The manifest holds a float as it was rounded to the input's type."""
    try:
        return bool(np.allclose(given, frozen, rtol=1e-3 * (frozen.dtype.kind == "f"), atol=0, equal_nan=True))
    except (TypeError, ValueError):
        return False
