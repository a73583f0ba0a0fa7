"""The stage of `convert --on`: measures a build on a device, and holds that to the profile's budgets."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from edgekit.benching.measuring import ModelUnderTest, measure, why_withheld
from edgekit.benching.meters import find_meter
from edgekit.benching.meters.power import NotMeasuredError
from edgekit.benching.method import Method, parse_method
from edgekit.bundle.common import BudgetTerm, describe_excess
from edgekit.bundle.measurement import Measurement, ms_text
from edgekit.converters.route import describe_route
from edgekit.device_profiles import Profile
from edgekit.errors import InputError, MachineError, RefusedError
from edgekit.planning.build import Build, BuildContext
from edgekit.planning.rejections import MachineRejection, MeasurementRejection, Rejection
from edgekit.planning.request import ConvertRequest
from edgekit.runners.devices.harness import HarnessOptions
from edgekit.runners.devices.session import DeviceSession, open_device_session
from edgekit.runners.routes import fit_to_chip, is_platform
from edgekit.runners.transports.base import DeviceError
from edgekit.verification.golden import GoldenMaker

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DeviceBench:
    session: DeviceSession
    method: Method
    label: str
    needs_energy: bool
    goldens: GoldenMaker

    def measure(self, context: BuildContext, build: Build) -> Build:
        """At the largest size. A first stage counts towards the budgets too."""
        found = self._time(context, build)
        if context.first_stage and build.first_stage:
            found = found.model_copy(update={"first_stage": self._time(context.first_stage, build.first_stage)})
        package, memory = build.budgets
        if found.peak_memory_mb and build.candidate.accelerator == "cpu":  # a driver's memory is not seen
            peak = round(sum(stage.peak_memory_mb or 0 for stage in _stages_of(found)) * 1e6)
            memory = memory.with_terms([BudgetTerm(name=f"peak on {found.device.name}", bytes=peak, basis="measured")])
        excesses = (*_describe_overruns(found, context.profile), describe_excess((package, memory)))
        if excess := " and ".join(filter(None, excesses)):
            raise MeasurementRejection(excess, found)
        return replace(build, budgets=(package, memory), measured=found)

    def _time(self, context: BuildContext, build: Build) -> Measurement:
        candidate, placement = build.candidate, build.draft.placement
        _log.info("Measuring %s on %s", candidate, self.session.device.name)
        try:
            golden, _ = build.make_golden(context, self.goldens, build.size)
            route = describe_route(candidate).model_copy(update={"precompiled": build.precompiled})
            engine, precompiled, _ = fit_to_chip(route, dict(candidate.platform), self.session.device)
            whole = bool(placement and placement.whole)
            subject = ModelUnderTest(
                self.label,
                candidate.precision,
                build.folder,
                build.written.model,
                engine,
                golden,
                precompiled,
                whole=whole,
            )
            found = measure(self.session, subject, self.method)
        except DeviceError:
            raise
        except MachineError as error:
            raise MachineRejection(error.message, error.hint) from None
        except RefusedError as error:
            raise Rejection(error.message) from None
        if not found.latency_ms:
            raise Rejection(found.notes[0])
        if self.needs_energy and found.energy_mj is None:
            raise Rejection(f"its energy was not measured: {found.energy_not_measured}")
        return found


def _stages_of(found: Measurement) -> list[Measurement]:
    return [*filter(None, [found.first_stage]), found]


def _describe_overruns(found: Measurement, profile: Profile) -> Iterator[str]:
    latency, energy = profile.budget.latency_ms, profile.budget.energy_mj
    took = sum(stage.latency_ms.p50 for stage in _stages_of(found) if stage.latency_ms)
    used = sum(stage.energy_mj or 0 for stage in _stages_of(found))
    if latency and took > latency:
        yield f"it takes {ms_text(took)} on the device, over the budget of {ms_text(latency)}"
    if energy and used > energy:
        yield f"it takes {used:.4g} mJ on the device, over the budget of {energy:g} mJ"


@contextmanager
def open_bench(request: ConvertRequest, on: str, label: str, goldens: GoldenMaker) -> Iterator[DeviceBench]:
    (profile,) = request.profiles
    harness = HarnessOptions.parse(request.harness, request.libraries)
    method = parse_method(threads=request.threads, duration=request.duration, meter=request.meter)
    with open_device_session(on, harness) as session:
        if reason := why_withheld(session, "cpu"):
            raise InputError(f"`--on {on}` cannot judge budgets: {reason}", "name a real device")
        if not is_platform(session.device, profile.platform.os, profile.platform.abi):
            hint = f"connect one that is, or write a profile for this one with `edgekit devices probe --on {on}`"
            raise InputError(f"{session.device} is not a device like `{profile.name}`", hint)
        needs_energy = request.optimize == "energy" or bool(profile.budget.energy_mj)
        try:
            if needs_energy:
                find_meter(session.transport, method.meter)
        except NotMeasuredError as error:
            hint = "give it a meter, or drop `--optimize energy` and the budget's `energy_mj`"
            raise MachineError(f"energy cannot be measured on `{session.device.name}`: {error}", hint) from error
        if not needs_energy and method.meter == "auto":  # metering takes a minute a candidate
            method = replace(method, meter="none")
        yield DeviceBench(session, method, label, needs_energy, goldens)
