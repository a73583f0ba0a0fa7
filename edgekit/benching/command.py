"""`edgekit.bench`: a bundle or a ready file, measured on a device or through a server."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from edgekit.benching.answers import time_answer
from edgekit.benching.generating import measure_generation
from edgekit.benching.measuring import ModelUnderTest, measure, with_reference
from edgekit.benching.method import Duration, Method, check_count, parse_method, seconds_of
from edgekit.benching.servers.address import names_a_server, parse_address
from edgekit.benching.servers.measuring import measure_server
from edgekit.benching.stages import coverage_notes, split_shapes
from edgekit.bundle import AnyBundle, Bundle
from edgekit.bundle.golden import GoldenSample
from edgekit.bundle.measurement import Device, Measurement
from edgekit.errors import InputError
from edgekit.paths import Paths
from edgekit.ready import ReadyOptions, is_ready_file, open_model
from edgekit.report.saving import check_can_save, save_result
from edgekit.runners.devices.harness import HarnessOptions
from edgekit.runners.devices.session import DeviceSession, open_device_session
from edgekit.runners.routes import choose_route
from edgekit.runners.sizes import ShapeChoice, size_named
from edgekit.runners.tasks import Question, read_question
from edgekit.runners.transports.base import LOCK_WAIT_S
from edgekit.vocabulary import PerformanceMode

if TYPE_CHECKING:
    from edgekit.samples import SamplesOption

_MOST_CLIENTS = 512
_NO_SAVING = "use `--json`, or let `edgekit lab` keep the results"


def bench(
    bundle: AnyBundle | str | os.PathLike[str] | None = None,
    *,
    on: str = "local",
    shape: ShapeChoice = (),
    signature: str | None = None,
    samples: "SamplesOption | None" = None,
    input: object = None,
    text: str | None = None,
    prompt_tokens: int | None = None,
    output_tokens: int | None = None,
    model: str | None = None,
    concurrency: int | None = None,
    threads: int | None = None,
    cpus: str | Sequence[int] | None = None,
    accelerator: str | None = None,
    arithmetic: Literal["fp32", "fp16"] | None = None,
    performance_mode: PerformanceMode | None = None,
    duration: Duration | None = None,
    runs: int | None = None,
    sustained: Duration | None = None,
    profile: bool = False,
    meter: str | None = None,
    cool_down: Duration | None = None,
    timeout: Duration = "2m",
    lock_wait: Duration | None = None,
    harness: str | None = None,
    libraries: Paths = (),
    save: bool = False,
) -> Measurement:
    """Measure a bundle's latency, memory and energy on a device, and check its golden sample there.

    A ready file has no original, so it is held to this machine's CPU: on a synthetic input, or on one of `samples`.
    For a task, `input` (a photo or a recording) or `text` also times the whole answer, on this machine.
    If `on` is a URL, it times that server, which needs no bundle.

    The arguments are the flags of `edgekit bench`. Raises RefusedError if the answer is wrong or the accelerator
    does not take the model, InputError for bad input, and MachineError if the device or the harness fails.
    """
    method = parse_method(
        threads=1 if threads is None else threads,
        cpus=cpus,
        arithmetic=arithmetic,
        performance_mode=performance_mode,
        duration=duration,
        runs=runs,
        sustained=sustained,
        profile=profile,
        meter="auto" if meter is None else meter,
        cool_down="2m" if cool_down is None else cool_down,
        timeout=timeout,
        prompt_tokens=prompt_tokens,
        output_tokens=output_tokens,
    )
    lock_wait_s = LOCK_WAIT_S if lock_wait is None else seconds_of(lock_wait, "--lock-wait", may_be_zero=True)
    check_count("concurrency", concurrency, 1, _MOST_CLIENTS)
    if names_a_server(on):
        _refuse(
            "a server",
            threads=threads,
            cpus=cpus,
            accelerator=accelerator,
            arithmetic=arithmetic,
            performance_mode=performance_mode,
            lock_wait=lock_wait,
            sustained=sustained,
            profile=profile,
            meter=meter not in (None, "none"),
            cool_down=cool_down is not None and method.cool_down_s,
            harness=harness,
            libraries=libraries,
        )
    else:
        _refuse("a device", model=model, concurrency=concurrency)
    if save and is_ready_file(bundle):
        raise InputError("`--save` keeps the result in a bundle, and this is a ready file", _NO_SAVING)
    options = ReadyOptions(shape=shape, signature=signature, samples=samples, accelerator=accelerator)
    if bundle is None:
        options.refuse("a server with no model's file", "shape", "accelerator")
    loaded = None if bundle is None else open_model(bundle, options, "shape", "accelerator")
    shape = () if is_ready_file(bundle) else shape  # it has only that size now
    if loaded and loaded.is_language:
        _refuse("a language model", shape=shape)
    elif loaded:
        _refuse("a model of tensors", prompt_tokens=prompt_tokens, output_tokens=output_tokens)
    question = None if input is None and text is None else _read_question(loaded, on, input, text)
    if save and not loaded:
        raise InputError("`--save` keeps the result in a bundle, and none was named", "name one, or use `--json`")
    if save and loaded:
        check_can_save(loaded)

    if names_a_server(on):
        found = measure_server(parse_address(on), loaded, method, model, shape, concurrency or 1)
        found = with_reference(found, loaded.manifest) if loaded else found
    elif not loaded:
        raise InputError("no bundle was named", "give a bundle, a model's file, or `--on http://HOST`")
    else:
        with open_device_session(on, HarnessOptions.parse(harness or "auto", libraries), lock_wait_s) as session:
            found = measure_bundle(session, loaded, method, accelerator, shape)
            if question:
                found = found.model_copy(update={"answer_ms": time_answer(loaded.as_tensors(), question, method)})
    if save and loaded:
        save_result(loaded, found)
    return found


def measure_bundle(
    session: DeviceSession, bundle: AnyBundle, method: Method, accelerator: str | None, shape: ShapeChoice = ()
) -> Measurement:
    if bundle.is_language:
        _refuse("a language model", shape=shape)
        return with_reference(measure_generation(session, bundle.as_language(), method, accelerator), bundle.manifest)
    bundle, session = bundle.as_tensors(), session.suited_to(bundle.manifest)
    for_first, for_main = split_shapes(bundle, shape)
    tested = model_under_test(bundle, session.device, accelerator, for_main)
    notes = coverage_notes(bundle, tested.model, shape)
    found = measure(session, replace(tested, notes=(*tested.notes, *notes)), method)
    brief = replace(method, profile=False)
    brief = replace(brief, sustained=False, duration_s=None) if method.sustained else brief
    on_cpu = replace(brief, half=None, performance_mode=None)
    if bundle.first_stage:
        first = measure(session, model_under_test(bundle.first_stage, session.device, "cpu", for_first), on_cpu)
        found = found.model_copy(update={"first_stage": first})
    before = {}
    for model in bundle.models[:-1]:
        settings = (on_cpu, None) if model.manifest.route.accelerator == "cpu" else (brief, accelerator)
        before[model.path.name] = measure_bundle(session, model, *settings)
    return with_reference(found.model_copy(update={"before": before or None}), bundle.manifest)


def _read_question(bundle: AnyBundle | None, on: str, given: object, text: str | None) -> Question:
    if not bundle or bundle.is_language or not bundle.as_tensors().manifest.task:
        raise InputError("`--input` and `--text` are for a task's bundle", "drop them")
    if on != "local":
        raise InputError(
            "a whole answer is timed only on this machine", "drop `--input` or `--text` to time each model there"
        )
    return read_question(bundle.as_tensors(), given, text)


def _refuse(where: str, **flags: object) -> None:
    if flag := next((name for name, value in flags.items() if value), None):
        raise InputError(f"`--{flag.replace('_', '-')}` does not apply to {where}", "drop it")


def model_under_test(
    bundle: Bundle, device: Device, accelerator: str | None, shape: ShapeChoice = ()
) -> ModelUnderTest:
    chosen = choose_route(bundle, device, accelerator)
    manifest = chosen.bundle.manifest
    size = size_named(manifest, shape)
    return ModelUnderTest(
        label=manifest.source.name,
        precision=manifest.precision,
        folder=chosen.bundle.model_folder,
        model=size,
        engine=chosen.engine,
        golden=GoldenSample.read(chosen.bundle.path, size.golden),
        precompiled=chosen.precompiled,
        cost=manifest.cost,
        whole=chosen.as_planned and bool(manifest.placement and manifest.placement.whole),
        notes=(chosen.note,) if chosen.note else (),
        ready=manifest.ready,
        fp16_bars=size.golden.fp16_bars,
    )
