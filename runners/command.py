"""Runs a bundle on one input, here or on a device."""

import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from edgekit.bundle import AnyBundle, Bundle
from edgekit.bundle.signature import ModelFiles
from edgekit.bundle.writing import check_runtime_path, save_tensors
from edgekit.errors import InputError, MachineError, writing
from edgekit.isolation import VendorError, isolated
from edgekit.paths import Paths, user_path
from edgekit.publishing import workspace
from edgekit.runners.devices.harness import HarnessOptions
from edgekit.runners.devices.job import HarnessJob
from edgekit.runners.devices.session import DeviceSession, open_device_session
from edgekit.runners.inputs import read_calls, read_padded_calls
from edgekit.runners.llama_server import LlamaServer, completion_request
from edgekit.runners.local import run_model
from edgekit.runners.padded import HarnessSession, run_padded
from edgekit.runners.routes import RouteChoice, choose_route, engine_of, first_stage_routes
from edgekit.runners.sizes import ShapeChoice
from edgekit.runners.tasks import Question, answer_all, answer_one, open_pipeline, picture_sizes, read_question
from edgekit.runtime.backends import installed_version, runtime_name
from edgekit.runtime.backends.base import Engine
from edgekit.runtime.mapping import feed_of, results_of, setup_of
from edgekit.runtime.noise import NoiseGenerator
from edgekit.runtime.signature import with_shapes
from edgekit.runtime.tasks.answers import Answer
from edgekit.targets import describe_target
from edgekit.tensors import Array, Tensors

T = TypeVar("T")
FileName = str | os.PathLike[str]
Inputs = Mapping[str, Array] | FileName

_TIMEOUT_S = 900
_log = logging.getLogger(__name__)


def run_bundle(
    bundle: AnyBundle,
    inputs: Any = None,
    *,
    text: str | None = None,
    output: FileName | None = None,
    shape: ShapeChoice = (),
    seed: int | None = None,
    output_tokens: int | None = None,
    on: str | None = None,
    accelerator: str | None = None,
    harness: str = "auto",
    libraries: Paths = (),
) -> Any:
    """As `edgekit.run`, once the model is a bundle."""
    options = HarnessOptions.parse(harness, libraries)
    if is_question(bundle, inputs):
        given = {"-o": output, "--shape": shape or None, "--seed": seed, "--output-tokens": output_tokens}
        if flag := next((flag for flag, value in given.items() if value is not None), None):
            raise InputError(
                f"`{flag}` does not apply to a task's answer", "drop it; `--json` prints the answer as data"
            )
        return _answer(bundle.as_tensors(), read_question(bundle.as_tensors(), inputs, text), on, accelerator, options)
    if bundle.is_language and text is not None and inputs is None:
        inputs, text = text, None
    if inputs is None or text is not None:
        raise InputError(
            f"`{bundle.label}` takes one input, and is not for a task on text", "give it, with no `--text`"
        )
    if bundle.is_language:
        bundle = bundle.as_language()
        if shape or seed is not None:
            raise InputError(f"a language model has no `{'--shape' if shape else '--seed'}`", "drop it")
        request = completion_request(bundle, inputs, output_tokens)
        destination = _check_output(output, ".txt", bundle.path, inputs if isinstance(inputs, os.PathLike) else None)
        if on is None and harness == "auto":
            options = replace(options, harness="python")  # nothing is timed, so nothing need be compiled
        with open_device_session(on or "local", options) as session:
            text = LlamaServer.stage(session, bundle, accelerator).complete(request, _TIMEOUT_S)
        _save_whole(destination, lambda file: file.write_bytes(f"{text}\n".encode()))
        return text

    bundle = bundle.as_tensors()
    destination = _check_output(output, ".npz", bundle.path, None if isinstance(inputs, Mapping) else inputs)
    if output_tokens is not None:
        raise InputError(f"`{bundle.label}` is not a language model", "drop `--output-tokens`")
    _check_device_flags(on, accelerator, options)
    noise = NoiseGenerator(seed or 0)
    if seed is not None and not bundle.signature.has_noise:
        _log.warning("`--seed` changes nothing, as the bundle has no random operator")
    if on is None and bundle.manifest.is_padded:
        routes = [*first_stage_routes(bundle), RouteChoice(bundle, Engine(), None)]
        calls = read_padded_calls(bundle, inputs, shape)
        runs = _run_here(bundle, partial(isolated, run_padded, bundle, routes, calls, noise))
    elif on is None:
        runs = _run_size_here(bundle, *read_calls(bundle.manifest, inputs, shape))
    else:
        with open_device_session(on, options) as session:
            chosen = choose_route(bundle, session.device, accelerator)
            if chosen.note:
                _log.info(chosen.note)
            if bundle.manifest.is_padded:
                routes, calls = [*first_stage_routes(bundle), chosen], read_padded_calls(bundle, inputs, shape)
                runs = run_padded(bundle, routes, calls, noise, partial(HarnessSession, session, _TIMEOUT_S))
            else:
                runs = _run_on_device(
                    session.suited_to(bundle.manifest), chosen, *read_calls(chosen.bundle.manifest, inputs, shape)
                )
    if (found := bundle.manifest.detections) and any(np.max(each[found.count]) >= found.most for each in runs):
        _log.warning("all %d rows are filled, so there may be more; convert with more `--max-detections`", found.most)
    results = runs[0] if len(runs) == 1 else _stack(bundle, runs)
    _save_whole(destination, lambda file: save_tensors(file, results))
    return results


def is_question(bundle: AnyBundle, inputs: object) -> bool:
    """Whether `run` is to give a task's answer, and not tensors."""
    is_arrays = isinstance(inputs, str | os.PathLike) and os.fspath(inputs).lower().endswith((".npz", ".npy"))
    has_task = not bundle.is_language and bundle.as_tensors().manifest.task
    return bool(has_task) and not is_arrays and not isinstance(inputs, Mapping)


def _check_device_flags(on: str | None, accelerator: str | None, options: HarnessOptions) -> None:
    if on is None and (accelerator or options != HarnessOptions()):
        hint = "add `--on`, or `--on local`"
        raise InputError("`--accelerator`, `--harness` and `--libraries` are for a device", hint)


def _answer(
    bundle: Bundle, question: Question, on: str | None, accelerator: str | None, options: HarnessOptions
) -> Answer:
    _check_device_flags(on, accelerator, options)
    if on is None:
        return _run_here(bundle, partial(isolated, answer_all, bundle, [question]))[0]
    with open_device_session(on, options) as session:

        def choose(model: Bundle) -> RouteChoice:
            return choose_route(
                model, session.device, None if model.manifest.route.accelerator == "cpu" else accelerator
            )

        pipeline = open_pipeline(bundle, choose, partial(HarnessSession, session, _TIMEOUT_S))
        return answer_one(pipeline, picture_sizes(bundle), question)


def _stack(bundle: Bundle, runs: list[Tensors]) -> Tensors:
    """A cache is given as the last call left it."""
    caches = bundle.signature.caches
    for name in runs[0]:
        if name not in caches and len({each[name].shape for each in runs}) > 1:
            message = f"the input takes {len(runs)} calls, and `{name}` has another shape in each, so cannot be stacked"
            raise InputError(message, "run each call's input on its own")
    return {name: runs[-1][name] if name in caches else np.stack([each[name] for each in runs]) for name in runs[0]}


def _run_size_here(bundle: Bundle, model: ModelFiles, calls: list[Tensors]) -> list[Tensors]:
    route = bundle.manifest.route
    engine = (
        Engine(options=engine_of(route).options) if bundle.manifest.ready and route.accelerator == "cpu" else Engine()
    )
    return _run_here(bundle, partial(run_model, model, bundle.model_folder, calls, engine))


def _run_here(bundle: Bundle, run_calls: Callable[[], list[T]]) -> list[T]:
    manifest = bundle.manifest
    installed_version(manifest.target)
    check_runtime_path(bundle.path)
    if not (runtime := describe_target(manifest.target)).has_cpu:
        hint = "`--on local` or `--on ssh:HOST` uses a GPU"
        _log.warning("this ran in %s on the CPU, not in %s; %s", runtime.stand_in, runtime.title, hint)
    try:
        return run_calls()
    except VendorError as error:
        checked_in = manifest.accuracy.runtime if manifest.accuracy else runtime_name(manifest.target)
        hint = f"check the input's values, such as indices; the bundle was checked in {checked_in}"
        # The runtime that checked the bundle can be failing only on this input.
        kind = InputError if runtime_name(manifest.target) == checked_in else MachineError
        raise kind(f"{manifest.target} could not run `{bundle.label}`: {error}", hint) from error


def _run_on_device(
    session: DeviceSession, chosen: RouteChoice, model: ModelFiles, calls: list[Tensors]
) -> list[Tensors]:
    if any(-1 in port.shape or port.open_axes for port in model.outputs):  # a harness must be told its outputs' sizes
        here = _run_size_here(chosen.bundle, model, calls[:1])[0]
        model = with_shapes(model, {}, {name: array.shape for name, array in here.items()})
    setup = setup_of(model, chosen.bundle.model_folder, chosen.engine, chosen.precompiled)
    job = HarnessJob(setup, [feed_of(model, call) for call in calls], _TIMEOUT_S)
    runs = (results_of(model, arrays) for arrays in session.run(job, session.stage(setup)).results()[: len(calls)])
    return [{port.name: each[port.name].reshape(port.shape) for port in model.outputs} for each in runs]


def _check_output(output: FileName | None, suffix: str, *inputs: FileName | None) -> Path | None:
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
    with workspace(file.parent) as work, writing(file):
        save(work / file.name)
        (work / file.name).replace(file)
