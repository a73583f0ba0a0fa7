"""Reads what `run` was given as the inputs of one call or of many, and warns of anything that is not used."""

import logging
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress

import numpy as np

from edgekit.bundle.manifest import TensorManifest
from edgekit.bundle.signature import ModelFiles, range_text
from edgekit.errors import InputError
from edgekit.paths import user_path
from edgekit.runners.sizes import ShapeChoice, size_for, size_named
from edgekit.runtime.mapping import spec_of
from edgekit.runtime.signature import caller_inputs, first_outside, initial_state
from edgekit.samples.arrays import UNNAMED, is_numpy_file, read_whole, split_rows, stored_names
from edgekit.samples.files import SampleFile, some_names
from edgekit.samples.loading import read_media
from edgekit.tensors import Array, Tensors, cast_exactly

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
        specs = {port.name: spec_of(port) for port in caller_inputs(named)}
        calls, notes = read_media(file, specs, named.preprocessing)
        for note in notes:
            _log.warning("%s", note)
    if len(calls) > 1:
        _log.warning("the input takes %d calls, whose outputs are stacked on a new first axis", len(calls))
    for call in calls:
        _check_ranges(model, call)
    return model, [initial_state(model) | calls[0], *calls[1:]]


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
    if unused := sorted(str(name) for name in names if name not in _input_names(manifest)):
        _log.warning("not used, as the bundle has no such input: %s", some_names(unused))
    return model, calls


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
