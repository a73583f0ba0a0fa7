"""Measures a model of tensors on a device, from staging its files to the figures."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from time import monotonic
from typing import Any

from edgekit.benching.awake import keep_awake
from edgekit.benching.meters import AnyMeter, find_meter
from edgekit.benching.meters.battery import battery_percent
from edgekit.benching.meters.external import ExternalMeter
from edgekit.benching.meters.perfetto import PerfettoMeter
from edgekit.benching.meters.power import NotMeasuredError, estimate_draw
from edgekit.benching.meters.thermal import Thermometer
from edgekit.benching.method import Method
from edgekit.benching.stats import profile_of, round_figure, spread_of, stages_of, sustained_of, totals_ms
from edgekit.bundle.common import BaseManifest, ReadyOrigin
from edgekit.bundle.folder import checksum
from edgekit.bundle.golden import GoldenSample
from edgekit.bundle.manifest import Cost
from edgekit.bundle.measurement import Conditions, Device, GoldenResult, Measurement, Power
from edgekit.bundle.signature import ModelFiles
from edgekit.errors import InputError, RefusedError
from edgekit.runners.devices.job import HarnessJob, JobResult, Timing
from edgekit.runners.devices.session import DeviceSession
from edgekit.runtime.backends.base import Engine
from edgekit.runtime.capacities import visible_inputs
from edgekit.runtime.golden import GoldenCheck
from edgekit.runtime.mapping import feed_of, setup_of
from edgekit.runtime.measures import Judgement
from edgekit.targets import ACCELERATORS, describe_accelerator, describe_target
from edgekit.tensors import Array
from edgekit.vocabulary import DEFAULT_PERFORMANCE_MODE, PerformanceMode, Precision

_EMULATION_SLOWDOWN = 30  # by which a timeout is multiplied
_PROFILE_MS, _PROFILE_RUNS = 2000, (3, 30)
_RUNS_FOR_P99 = 1000
_SPARE_S = 600  # in a recording, for loading the model

Figures = dict[str, Any]  # some of a measurement's fields


class WrongAnswerError(RefusedError):
    """The model gives other outputs on the device. Another try would not help."""


@dataclass(frozen=True)
class ModelUnderTest:
    """A model's files, the processor that is to run them, and the outputs that they must give."""

    label: str
    precision: Precision
    folder: Path
    model: ModelFiles
    engine: Engine
    golden: GoldenSample
    precompiled: str | None = None
    cost: Cost | None = None
    whole: bool = False  # the accelerator was expected to take all of it
    notes: tuple[str, ...] = ()
    ready: ReadyOrigin | None = None
    fp16_bars: dict[str, float] | None = None

    def judge(self, runs: Iterable[list[Array]]) -> Judgement:
        exact = self.precision == "fp32" and not self.engine.half
        golden = replace(self.golden, bars=self.fp16_bars) if self.fp16_bars and self.engine.half else self.golden
        first_only = islice(runs, 1) if self.ready and self.ready.keeps_state else runs
        return GoldenCheck(*golden.expected).judge_runs(self.model, first_only, exact)

    def check_golden(self, runs: Iterable[list[Array]], device: str) -> GoldenResult:
        """Raises WrongAnswerError."""
        if not (verdict := self.judge(runs)).fault:
            return GoldenResult(sqnr_db=verdict.sqnr_db, agreement=verdict.agreement)
        fix = "use `--arithmetic fp32`" if self.engine.half else "check the release of the runtime's library"
        accelerator, fault = self.engine.accelerator, verdict.describe_fault()
        fix = fix if accelerator == "cpu" else "try `--accelerator cpu`"
        if self.ready:
            where = f"on {accelerator} on `{device}` than in {self.ready.reference}"
            raise WrongAnswerError(f"`{self.label}` gives other outputs {where}: for the golden sample, {fault}", fix)
        raise WrongAnswerError(
            f"`{self.label}` is wrong on {accelerator} on `{device}`: for the golden sample, {fault}",
            f"{fix}; `edgekit convert --on` finds a build that is right there",
        )


def with_reference(found: Measurement, manifest: BaseManifest) -> Measurement:
    """The result of a ready file says what it was held to."""
    if not (ready := manifest.ready):
        return found
    notes = [ready.describe(manifest.source.name), *manifest.notes]
    notes += ["it keeps a state from call to call, so only its first call was checked"] * ready.keeps_state
    notes += [f"it ran from Python, since {ready.python_only}"] * bool(ready.python_only and found.harness == "python")
    return found.model_copy(update={"golden_reference": ready.reference, "notes": (*notes, *found.notes)})


def digest_model(folder: Path, names: Iterable[str]) -> str:
    """Of a model's files, each of which may be a folder."""
    paths = (path for name in names for path in (folder / name, *sorted((folder / name).rglob("*"))))
    return hashlib.sha256("".join(map(checksum, filter(Path.is_file, paths))).encode()).hexdigest()


def measure(session: DeviceSession, tested: ModelUnderTest, method: Method) -> Measurement:
    """Raises WrongAnswerError if the golden sample is wrong before or after the timing."""
    device = session.device
    check_cpus(device, method)
    if method.prompt_tokens or method.output_tokens:
        raise InputError(f"`{tested.label}` is not a language model", "drop `prompt_tokens` and `output_tokens`")
    target = tested.model.target
    runtime = describe_target(target)
    if method.half is not None and not runtime.selectable_arithmetic:
        raise InputError(f"{target}'s arithmetic follows from the model and its accelerator", "drop `--arithmetic`")
    if method.threads != 1 and not runtime.has_cpu:
        raise InputError(f"{runtime.title} computes on the GPU, in no threads of the CPU", "drop `--threads`")
    half = tested.engine.half if method.half is None else method.half
    mode = _choose_performance_mode(tested.engine.accelerator, method)
    options = {**tested.engine.options, **({"performance_mode": mode} if mode else {})}
    tested = replace(tested, engine=replace(tested.engine, options=options, threads=method.threads, half=half))
    setup = setup_of(tested.model, tested.folder, tested.engine, tested.precompiled)
    harness, files = session.harness_for(setup), session.stage(setup)
    job = HarnessJob(setup, [feed_of(tested.model, tested.golden.inputs)], method.timeout_s, cpus=method.cpus)

    if method.profile and harness.kind == "python" and not runtime.wheel_times_operators:
        hint = "use `--harness native`, or drop `--profile`"
        raise InputError(f"from Python, {setup.target} does not time its operators", hint)
    if withheld := why_withheld(session, tested.engine.accelerator):
        result = session.run(replace(job, timeout_s=job.timeout_s * _EMULATION_SLOWDOWN), files)
        figures: Figures = {"energy_not_measured": "it is only emulated"}
    else:
        result, figures = run_timed(session, job, files, method)
        figures["first_ms"] = round_figure(totals_ms(result.call_times("call"))[0])
        figures["stages_ms"] = stages_of(result.call_times("times"))
    golden = tested.check_golden(result.results(), device.name)
    if method.profile and not withheld:
        inference_ms = figures["stages_ms"].inference
        runs = min(max(int(_PROFILE_MS / inference_ms), _PROFILE_RUNS[0]), _PROFILE_RUNS[1])
        with keep_awake(session):
            profiled = session.run(replace(job, profile_runs=runs), files)
        figures["profile"] = profile_of(profiled, inference_ms, tested.cost)

    version = result.text("loaded") or harness.runtime_version or "of an unknown release"
    share = float(result.text("share"))
    found = Measurement(
        model=tested.label,
        model_sha256=digest_model(tested.folder, [tested.precompiled] if tested.precompiled else tested.model.files),
        target=tested.model.target,
        precision=tested.precision,
        shapes={port.name: port.shape for port in visible_inputs(tested.model)},
        device=device,
        harness=harness.kind,
        runtime=f"{harness.runtime_title} {version}".strip(),
        accelerator=tested.engine.accelerator,
        accelerated_share=share if share >= 0 and tested.engine.accelerator != "cpu" else None,
        performance_mode=mode,
        arithmetic="fp16" if half else "fp32",
        threads=method.threads if runtime.takes_threads else None,
        cpus=method.cpus or None,
        golden=golden,
        **figures,
    )
    notes = (*tested.notes, *filter(None, [withheld, harness.note]), *_notes(found, tested, method))
    return found.model_copy(update={"notes": notes})


def _choose_performance_mode(accelerator: str, method: Method) -> PerformanceMode | None:
    if describe_accelerator(accelerator).has_performance_mode:
        return method.performance_mode or DEFAULT_PERFORMANCE_MODE
    if method.performance_mode:
        others = ", ".join(name for name, each in ACCELERATORS.items() if each.has_performance_mode)
        hint = f"drop `--performance-mode`, which applies only to {others}"
        raise InputError(f"the model runs on {accelerator} here, which has no performance modes", hint)
    return None


def check_cpus(device: Device, method: Method) -> None:
    if method.cpus and device.cores and method.cpus[-1] >= device.cores:
        raise InputError(f"`{device.name}` has no CPU {method.cpus[-1]}", f"choose from 0 to {device.cores - 1}")


def why_withheld(session: DeviceSession, accelerator: str) -> str | None:
    if session.transport.emulated:
        return "timings and memory are withheld: an emulator's say nothing of a device"
    libraries = describe_accelerator(accelerator).simulated_on_pc_by
    if libraries and session.device.machine == "x86_64":
        return f"timings and memory are withheld: on a PC, {libraries} only simulate the NPU"
    return None


def run_timed(
    session: DeviceSession, job: HarnessJob, files: list[str], method: Method, default: Timing | None = None
) -> tuple[JobResult, Figures]:
    """`default` is the length of a run if neither a flag nor a meter sets it."""
    with keep_awake(session) as wakefulness:
        result, figures = _run_with_sensors(session, job, files, method, default)
    return result, figures | {"conditions": figures["conditions"].model_copy(update=wakefulness._asdict())}


def _run_with_sensors(
    session: DeviceSession, job: HarnessJob, files: list[str], method: Method, default: Timing | None
) -> tuple[JobResult, Figures]:
    transport, figures = session.transport, {}
    meter: AnyMeter | None = None
    try:
        if method.runs and not method.duration_s and method.meter != "none":
            raise NotMeasuredError("`--runs` alone leaves no time for a meter; give `--duration`")
        meter = find_meter(transport, method.meter, describe_accelerator(job.setup.engine.accelerator).processor)
    except NotMeasuredError as error:
        figures = {"energy_not_measured": str(error)}
    thermometer = Thermometer.of(transport)
    thermal_probes = thermometer.probes() if method.sustained else []
    timing = method.timing(bool(meter), coarse=bool(meter and meter.coarse))
    timing = default if default and not (meter or method.runs or method.duration_s) else timing
    job = replace(job, timing=timing, probes=thermal_probes + ([meter.probe] if meter and meter.probe else []))

    began = monotonic()
    before, cooled = thermometer.cool_down(method.cool_down_s, method.cool_below_c)
    waited_s = round(monotonic() - began, 1)
    charge = battery_percent(transport) if session.device.os == "android" else None
    with _recording(meter, timing.least_s + 2 * timing.idle_s + _SPARE_S):
        result = session.run(job, files)
    end_c = thermometer.now().temperature_c
    if cooled and any(record.text == "waiting" for record in result.records["phase"]):
        cooled = False  # another machine's job has run since

    calls, base, peak = result.call_times("times"), result.number("memory_before"), result.number("memory_peak")
    readings = thermometer.readings(map(result.samples, range(len(thermal_probes))))
    return result, figures | (_energy_figures(meter, result, len(thermal_probes)) if meter else {}) | {
        "load_ms": round_figure(result.number("loaded") / 1e6),
        "latency_ms": spread_of(totals_ms(calls), result.number("times")),  # `calls` is an even sample of the runs
        "peak_memory_mb": round((peak - base) / 1e6, 2) if peak else None,  # all of a server counts
        "conditions": Conditions(
            start_c=before.temperature_c, end_c=end_c, cooled=cooled, waited_s=waited_s, battery_percent=charge
        ),
        "sustained": sustained_of(calls, readings) if method.sustained else None,
    }


def _recording(meter: AnyMeter | None, most_s: float) -> AbstractContextManager[None]:
    """Of a meter that the harness does not read itself."""
    if isinstance(meter, PerfettoMeter):
        return meter.recording(most_s)
    return meter.recording() if isinstance(meter, ExternalMeter) else nullcontext()


def _energy_figures(meter: AnyMeter, result: JobResult, probe: int) -> Figures:
    busy = result.span("timing")
    try:
        if isinstance(meter, ExternalMeter):
            trace = meter.trace(result.clock_offset_s)
        else:
            trace = meter.trace(result.samples(probe))
        watts, idle_watts, uncertainty = estimate_draw(trace, result.span("idle"), busy, result.span("idle again"))
    except NotMeasuredError as error:
        return {"energy_not_measured": str(error)}
    ms_a_run = (busy[1] - busy[0]) * 1e3 / (result.number("times") or 1)
    power = Power(
        meter=meter.name,
        covers=meter.covers,
        watts=round_figure(watts),
        idle_watts=round_figure(idle_watts),
        uncertainty_mj=round_figure(uncertainty * ms_a_run),
        seconds=round(busy[1] - busy[0], 2),
    )
    return {"energy_mj": round_figure((watts - idle_watts) * ms_a_run), "power": power}


def condition_notes(found: Measurement, method: Method) -> Iterator[str]:
    if found.conditions.cooled is False and method.cool_down_s:
        yield "the device had not cooled, so it may have run slower; `--cool-down` sets the wait"
    if found.device.os == "android" and not found.conditions.kept_awake:
        yield "the phone refused a wake lock and key events, so it may have slept; keep its screen on yourself"


def _notes(found: Measurement, tested: ModelUnderTest, method: Method) -> Iterator[str]:
    if not found.latency_ms:
        return
    if found.latency_ms.runs < _RUNS_FOR_P99:
        yield f"p99 rests on only {found.latency_ms.runs} runs; `--runs {_RUNS_FOR_P99}` makes it firm"
    yield from condition_notes(found, method)
    if tested.whole and found.accelerated_share is not None and found.accelerated_share < 1:
        yield f"{found.accelerator} was expected to take all of the model, and left some of it to the CPU"
    if found.accelerator != "cpu":
        yield "the memory that the accelerator's driver holds is not counted"
    if method.profile and not found.profile:
        yield "the runtime timed no operators"
    if found.harness == "python":
        has_native = describe_target(tested.model.target).in_c_library and not (
            tested.ready and tested.ready.python_only
        )
        native = "; `--harness native` runs it as an app does" * has_native
        yield f"Python adds microseconds to each call, and some memory{native}"
