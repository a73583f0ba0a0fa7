"""`edgekit.run`: one call of a bundle, here or on a device."""

import logging
import os
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

import numpy as np

from edgekit.bundle import Bundle, LanguageBundle, open_bundle
from edgekit.bundle.signature import ModelFiles
from edgekit.bundle.writing import save_tensors
from edgekit.errors import InputError, MachineError, writing
from edgekit.isolation import VendorError
from edgekit.paths import Paths, user_path
from edgekit.runners.answering import answer, question_for
from edgekit.runners.harnesses import Wish
from edgekit.runners.job import Job
from edgekit.runners.llama_server import Llama
from edgekit.runners.local import run_model
from edgekit.runners.routes import Chosen, choose_route
from edgekit.runners.runtimes import installed_version, runtime_name
from edgekit.runners.signature import feed_of, results_of, setup_of
from edgekit.runners.sizes import ShapeChoice, size_for, size_named
from edgekit.runners.station import Station, station_at
from edgekit.samples.arrays import conform, stored_shapes
from edgekit.samples.finding import File
from edgekit.samples.fitting import read_sample
from edgekit.tensors import Array, Shape, Tensors

FileName = str | os.PathLike[str]
Inputs = Mapping[str, Array] | FileName

_PATIENCE_S = 900
_log = logging.getLogger(__name__)


@overload
def run(bundle: LanguageBundle, inputs: Inputs, **flags: Any) -> str: ...
@overload
def run(bundle: Bundle, inputs: Inputs, **flags: Any) -> Tensors: ...
@overload
def run(bundle: FileName, inputs: Mapping[str, Array], **flags: Any) -> Tensors: ...
@overload
def run(bundle: Bundle | LanguageBundle | FileName, inputs: Inputs, **flags: Any) -> Tensors | str: ...
def run(  # type: ignore[misc]  # the overloads only say what comes back
    bundle: Bundle | LanguageBundle | FileName,
    inputs: Inputs,
    *,
    output: FileName | None = None,
    shape: ShapeChoice = (),
    output_tokens: int | None = None,
    on: str | None = None,
    accelerator: str | None = None,
    harness: str = "auto",
    libraries: Paths = (),
) -> Tensors | str:
    """Run a bundle in its runtime, with the original model's names, types and layouts.

    `inputs` is arrays by name, an `.npz` file of them, or an image or a recording if the bundle's samples were such.
    Arrays pick one of several sizes by themselves, and `shape` does so for the others.
    `output` names an `.npz` file to save the results in. Without `on`, it runs on this machine's CPU.

    A language model takes a prompt, or the `Path` of a file of one, and gives its answer; `output` is then `.txt`.
    """
    bundle = bundle if isinstance(bundle, Bundle | LanguageBundle) else open_bundle(bundle)
    wish = Wish.parsed(harness, libraries)
    if isinstance(bundle, LanguageBundle):
        if shape:
            raise InputError("a language model has no `--shape`", "drop it")
        question = question_for(bundle, inputs, output_tokens)
        destination = _checked_output(output, ".txt", bundle.path, inputs if isinstance(inputs, os.PathLike) else None)
        if on is None and harness == "auto":
            wish = replace(wish, harness="python")  # nothing is timed, so nothing need be compiled
        with station_at(on or "local", wish) as station:
            text = answer(Llama.staged(station, bundle, accelerator), question, _PATIENCE_S)
        _save_whole(destination, lambda file: file.write_bytes(f"{text}\n".encode()))
        return text

    destination = _checked_output(output, ".npz", bundle.path, None if isinstance(inputs, Mapping) else inputs)
    if output_tokens is not None:
        raise InputError(f"`{bundle.path}` is not a language model", "drop `--output-tokens`")
    if on is None and (accelerator or wish != Wish()):
        raise InputError(
            "`--accelerator`, `--harness` and `--libraries` are for a device", "add `--on`, or `--on local`"
        )
    if on is None:
        model, sample = _read(bundle, inputs, shape)
        results = _here(bundle, model, sample)
    else:
        with station_at(on, wish) as station:
            chosen = choose_route(bundle, station.device, accelerator)
            results = _on_device(station, chosen, *_read(chosen.bundle, inputs, shape))
    _save_whole(destination, lambda file: save_tensors(file, results))
    return results


def _read(bundle: Bundle, inputs: Inputs, shape: ShapeChoice) -> tuple[ModelFiles, Tensors]:
    """Arrays choose their size. A state that is left out starts at zero."""
    manifest, named = bundle.manifest, size_named(bundle.manifest, shape)
    file = None if isinstance(inputs, Mapping) else File(user_path(inputs))
    given: Mapping[str, Shape] = {}
    if isinstance(inputs, Mapping):
        given = {name: np.shape(array) for name, array in inputs.items()}
    elif file and file.kind in ("arrays", None):
        given = stored_shapes(file, manifest.shapes)
    model = size_for(manifest, given) if given and not shape else named
    specs = {port.name: port.spec for port in model.inputs}
    zeros = {
        state.input: np.zeros(*specs.pop(state.input)[::-1]) for state in model.states or () if state.input not in given
    }
    if isinstance(inputs, Mapping):
        return model, zeros | conform(inputs, specs, "the inputs given")
    return model, zeros | read_sample(File(user_path(inputs)), specs, named.preprocessing)


def _here(bundle: Bundle, model: ModelFiles, sample: Tensors) -> Tensors:
    manifest = bundle.manifest
    installed_version(manifest.target)
    if manifest.target == "tensorrt":
        _log.warning("this ran in ONNX Runtime on the CPU, not in TensorRT; `--on local` or `--on ssh:HOST` uses a GPU")
    try:
        return run_model(model, bundle.path, [sample])[0]
    except VendorError as error:
        hint = f"check the input's values, such as indices; the bundle was checked in {manifest.accuracy.runtime}"
        # The runtime that checked the bundle can be failing only on this input.
        kind = InputError if runtime_name(manifest.target) == manifest.accuracy.runtime else MachineError
        raise kind(f"{manifest.target} could not run `{bundle.path}`: {error}", hint) from error


def _on_device(station: Station, chosen: Chosen, model: ModelFiles, sample: Tensors) -> Tensors:
    if chosen.note:
        _log.info(chosen.note)
    if any(-1 in port.shape for port in model.outputs):  # a harness must be told its outputs' sizes
        here = _here(chosen.bundle, model, sample)
        model = model.model_copy(
            update={"outputs": tuple(port.reshaped(here[port.name].shape) for port in model.outputs)}
        )
    job = Job(
        setup_of(model, chosen.bundle.path, chosen.engine, chosen.precompiled), [feed_of(model, sample)], _PATIENCE_S
    )
    return results_of(model, station.run(job, station.stage(job.setup)).results()[0])


def _checked_output(output: FileName | None, suffix: str, *inputs: FileName | None) -> Path | None:
    if output is None:
        return None
    file, keep = user_path(output), [user_path(path) for path in inputs if path]
    if file.is_dir() or any(parent.is_file() for parent in file.parents) or file.suffix.lower() != suffix:
        article = "an" if suffix == ".npz" else "a"
        raise InputError(f"`{file}` is not the name of {article} `{suffix}` file", f"write `-o output{suffix}`")
    if clash := next((path for path in keep if file.resolve().is_relative_to(path.resolve())), None):
        raise InputError(f"writing `{file}` would change the input `{clash}`", "name another file with `-o`")
    return file


def _save_whole(file: Path | None, save: Callable[[Path], object]) -> None:
    if not file:
        return
    with writing(file):
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".edgekit-", dir=file.parent) as work:
            save(Path(work, file.name))
            Path(work, file.name).replace(file)
