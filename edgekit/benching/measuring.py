"""One measurement, from staging the model to the figures."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from time import monotonic
from typing import Any

from edgekit.benching.latency import latency_of, rounded, stages_of, totals_ms
from edgekit.benching.method import Method
from edgekit.benching.operators import profile_of
from edgekit.benching.subject import Subject
from edgekit.benching.sustained import sustained_of
from edgekit.bundle.measurement import Conditions, Device, Measurement, Power
from edgekit.errors import InputError
from edgekit.runners.device_session import DeviceSession
from edgekit.runners.heat import Thermometer
from edgekit.runners.job import Job, Outcome, Timing
from edgekit.runners.meters import find_meter
from edgekit.runners.meters.base import Meter, NotMeasuredError
from edgekit.runners.meters.battery import battery_percent
from edgekit.runners.meters.energy import draw
from edgekit.runners.meters.external import ExternalMeter
from edgekit.runners.signature import feed_of, setup_of
from edgekit.targets import describe_accelerator, describe_target

_EMULATION_PATIENCE = 30  # times as long
_PROFILE_MS, _PROFILE_RUNS = 2000, (3, 30)
_RUNS_FOR_P99 = 1000

Figures = dict[str, Any]  # some of a measurement's fields


def measure(device_session: DeviceSession, subject: Subject, method: Method) -> Measurement:
    """Raises WrongAnswerError if the golden sample is wrong before or after the timing."""
    device = device_session.device
    check_cpus(device, method)
    if method.prompt_tokens or method.output_tokens:
        raise InputError(f"`{subject.label}` is not a language model", "drop `prompt_tokens` and `output_tokens`")
    target = subject.model.target
    runtime = describe_target(target)
    if method.half is not None and not runtime.selectable_arithmetic:
        raise InputError(f"{target}'s arithmetic follows from the model and its accelerator", "drop `--arithmetic`")
    if method.threads != 1 and not runtime.has_cpu:
        raise InputError(f"{runtime.title} computes on the GPU, in no threads of the CPU", "drop `--threads`")
    half = subject.engine.half if method.half is None else method.half
    subject = replace(subject, engine=replace(subject.engine, threads=method.threads, half=half))
    setup = setup_of(subject.model, subject.folder, subject.engine, subject.precompiled)
    harness, files = device_session.harness_for(setup), device_session.stage(setup)
    job = Job(setup, [feed_of(subject.model, subject.golden.inputs)], method.patience_s, cpus=method.cpus)

    if method.profile and harness.kind == "python" and not runtime.wheel_times_operators:
        hint = "use `--harness native`, or drop `--profile`"
        raise InputError(f"from Python, {setup.target} does not time its operators", hint)
    if pretence := why_withheld(device_session, subject.engine.accelerator):
        outcome = device_session.run(replace(job, patience_s=job.patience_s * _EMULATION_PATIENCE), files)
        figures: Figures = {"energy_not_measured": "it is only emulated"}
    else:
        outcome, figures = timed(device_session, job, files, method)
        figures["first_ms"] = rounded(totals_ms(outcome.call_times("call"))[0])
        figures["stages_ms"] = stages_of(outcome.call_times("times"))
    golden = subject.judged(outcome.results(), device.name)
    if method.profile and not pretence:
        inference_ms = figures["stages_ms"].inference
        runs = min(max(int(_PROFILE_MS / inference_ms), _PROFILE_RUNS[0]), _PROFILE_RUNS[1])
        figures["profile"] = profile_of(
            device_session.run(replace(job, profile_runs=runs), files), inference_ms, subject.cost
        )

    version = outcome.records["loaded"][0].text or harness.runtime_version or "of an unknown release"
    share = float(outcome.records["share"][0].text)
    found = Measurement(
        model=subject.label,
        model_sha256=subject.digest(),
        target=subject.model.target,
        precision=subject.precision,
        shapes=subject.model.shapes,
        device=device,
        harness=harness.kind,
        runtime=f"{harness.runtime_title} {version}".strip(),
        accelerator=subject.engine.accelerator,
        accelerated_share=share if share >= 0 and subject.engine.accelerator != "cpu" else None,
        arithmetic="fp16" if half else "fp32",
        threads=method.threads if runtime.takes_threads else None,
        cpus=method.cpus or None,
        golden=golden,
        **figures,
    )
    return found.model_copy(
        update={"notes": (*subject.notes, *filter(None, [pretence, harness.note]), *_notes(found, subject, method))}
    )


def check_cpus(device: Device, method: Method) -> None:
    if method.cpus and device.cores and method.cpus[-1] >= device.cores:
        raise InputError(f"`{device.name}` has no CPU {method.cpus[-1]}", f"choose from 0 to {device.cores - 1}")


def why_withheld(device_session: DeviceSession, accelerator: str) -> str | None:
    if device_session.transport.emulated:
        return "timings and memory are withheld: an emulator's say nothing of a device"
    libraries = describe_accelerator(accelerator).simulated_on_pc_by
    if libraries and device_session.device.machine == "x86_64":
        return f"timings and memory are withheld: on a PC, {libraries} only simulate the NPU"
    return None


def timed(
    device_session: DeviceSession, job: Job, files: list[str], method: Method, usual: Timing | None = None
) -> tuple[Outcome, Figures]:
    """`usual` stands in for the method's own length of a run that neither a flag nor a meter sets."""
    transport, figures = device_session.transport, {}
    meter: Meter | ExternalMeter | None = None
    try:
        if method.runs and not method.duration_s and method.meter != "none":
            raise NotMeasuredError("`--runs` alone leaves no time for a meter; give `--duration`")
        meter = find_meter(transport, method.meter)
    except NotMeasuredError as error:
        figures = {"energy_not_measured": str(error)}
    thermometer = Thermometer.of(transport)
    heat_probes = thermometer.probes() if method.sustained else []
    timing = usual if usual and not (meter or method.runs or method.duration_s) else method.timing(bool(meter))
    job = replace(job, timing=timing, probes=heat_probes + ([meter.probe] if isinstance(meter, Meter) else []))

    began = monotonic()
    before, cooled = thermometer.cool_down(method.cool_down_s, method.cool_below_c)
    waited_s = round(monotonic() - began, 1)
    charge = battery_percent(transport) if device_session.device.os == "android" else None
    with meter.recording() if isinstance(meter, ExternalMeter) else nullcontext():
        outcome = device_session.run(job, files)
    end_c = thermometer.now().temperature_c
    if cooled and any(record.text == "waiting" for record in outcome.records["phase"]):
        cooled = False  # another machine's job has run since

    calls, base, peak = outcome.call_times("times"), outcome.number("memory_before"), outcome.number("memory_peak")
    readings = [
        (second, thermometer.sampled(probe, sample))
        for number, probe in enumerate(heat_probes)
        for second, sample in outcome.samples(number)
    ]
    return outcome, figures | (_energy(meter, outcome, len(heat_probes)) if meter else {}) | {
        "load_ms": rounded((outcome.number("loaded") or 0) / 1e6),
        "latency_ms": latency_of(calls, outcome.number("times") or 0),
        "peak_memory_mb": round((peak - (base or 0)) / 1e6, 2) if peak else None,  # all of a server counts
        "conditions": Conditions(
            start_c=before.temperature_c, end_c=end_c, cooled=cooled, waited_s=waited_s, battery_percent=charge
        ),
        "sustained": sustained_of(calls, readings) if method.sustained else None,
    }


def _energy(meter: Meter | ExternalMeter, outcome: Outcome, probe: int) -> Figures:
    busy = outcome.span("timing")
    try:
        trace = meter.trace(outcome.samples(probe)) if isinstance(meter, Meter) else meter.trace(outcome.clock_offset_s)
        watts, idle_watts, uncertainty = draw(trace, outcome.span("idle"), busy, outcome.span("idle again"))
    except NotMeasuredError as error:
        return {"energy_not_measured": str(error)}
    ms_a_run = (busy[1] - busy[0]) * 1e3 / (outcome.number("times") or 1)
    power = Power(
        meter=meter.name,
        covers=meter.covers,
        watts=rounded(watts),
        idle_watts=rounded(idle_watts),
        uncertainty_mj=rounded(uncertainty * ms_a_run),
        seconds=round(busy[1] - busy[0], 2),
    )
    return {"energy_mj": rounded((watts - idle_watts) * ms_a_run), "power": power}


def warmth_notes(found: Measurement, method: Method) -> Iterator[str]:
    if found.conditions.cooled is False and method.cool_down_s:
        yield "the device had not cooled, so it may have run slower; `--cool-down` sets the wait"


def _notes(found: Measurement, subject: Subject, method: Method) -> Iterator[str]:
    if not found.latency_ms:
        return
    if found.latency_ms.runs < _RUNS_FOR_P99:
        yield f"p99 rests on only {found.latency_ms.runs} runs; `--runs {_RUNS_FOR_P99}` makes it firm"
    yield from warmth_notes(found, method)
    if subject.whole and found.accelerated_share is not None and found.accelerated_share < 1:
        yield f"{found.accelerator} was expected to take all of the model, and left some of it to the CPU"
    if found.accelerator != "cpu":
        yield "the memory that the accelerator's driver holds is not counted"
    if method.profile and not found.profile:
        yield "the runtime timed no operators"
    if found.harness == "python":
        native = "; `--harness native` runs it as an app does" * describe_target(subject.model.target).in_c_library
        yield f"Python adds microseconds to each call, and some memory{native}"
