"""Holds a build to the profile's budgets as they are measured on a device."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from edgekit.benching.measuring import measure, why_withheld
from edgekit.benching.method import Method, parse_method
from edgekit.benching.subject import Subject
from edgekit.bundle.manifest import Term, describe_excess
from edgekit.bundle.measurement import Measurement, ms_text
from edgekit.converters.base import arithmetic
from edgekit.device_profiles import Profile
from edgekit.errors import InputError, MachineError, RefusedError
from edgekit.paths import Paths
from edgekit.planning.advice import route_of
from edgekit.planning.budgets import with_only
from edgekit.planning.trials import Loser, Trials, Winner
from edgekit.runners.device_session import DeviceSession, open_device_session
from edgekit.runners.harnesses import HarnessOptions
from edgekit.runners.meters import find_meter
from edgekit.runners.meters.base import NotMeasuredError
from edgekit.runners.routes import engine_of, is_platform
from edgekit.runners.transports.base import DeviceError
from edgekit.verification.golden import Build, GoldenMaker
from edgekit.vocabulary import Objective

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Gauge:
    device_session: DeviceSession
    method: Method
    label: str
    needs_energy: bool
    goldens: GoldenMaker

    def held(self, trials: Trials, winner: Winner) -> Winner | Loser:
        candidate, route = winner.candidate, route_of(winner.candidate, bool(trials.model.detections))
        build = Build(winner.built, winner.folder, candidate, arithmetic(candidate) == "fp16")
        try:
            golden, _ = self.goldens.make(trials.model, trials.reference, build, trials.tolerance(candidate))
        except RefusedError as error:
            return Loser(candidate, error.message)
        whole = bool(winner.placement and winner.placement.whole)
        model, engine = winner.built.model, engine_of(route)
        subject = Subject(
            self.label, candidate.precision, winner.folder, model, engine, golden, winner.precompiled, whole=whole
        )
        _log.info("Measuring %s on %s", candidate, self.device_session.device.name)
        try:
            found = measure(self.device_session, subject, self.method)
        except DeviceError:
            raise
        except (RefusedError, MachineError) as error:
            return Loser(candidate, error.message, missing_runtime=error if isinstance(error, MachineError) else None)
        if not found.latency_ms:
            return Loser(candidate, found.notes[0])
        if self.needs_energy and found.energy_mj is None:
            return Loser(candidate, f"its energy was not measured: {found.energy_not_measured}")
        weighed = winner.budgets
        if found.peak_memory_mb and candidate.accelerator == "cpu":  # a driver's memory is not seen
            peak = Term(name=f"peak on {found.device.name}", bytes=round(found.peak_memory_mb * 1e6), basis="measured")
            weighed = tuple(with_only(budget, peak) if budget.name == "memory" else budget for budget in weighed)
        if excess := " and ".join(filter(None, (*_excess(found, trials.profile), describe_excess(weighed)))):
            return Loser(candidate, excess, measured=found)
        return replace(winner, budgets=weighed, measured=found)


def _excess(found: Measurement, profile: Profile) -> Iterator[str]:
    latency, energy = profile.budget.latency_ms, profile.budget.energy_mj
    if latency and found.latency_ms and found.latency_ms.p50 > latency:
        yield f"it takes {ms_text(found.latency_ms.p50)} on the device, over the budget of {ms_text(latency)}"
    if energy and found.energy_mj and found.energy_mj > energy:
        yield f"it takes {found.energy_mj:.4g} mJ on the device, over the budget of {energy:g} mJ"


@contextmanager
def gauge_at(
    on: str,
    profile: Profile,
    optimize: Objective | None,
    goldens: GoldenMaker,
    label: str,
    harness: str,
    libraries: Paths,
    **flags: Any,
) -> Iterator[Gauge]:
    wish, method = HarnessOptions.parsed(harness, libraries), parse_method(**flags)
    with open_device_session(on, wish) as device_session:
        if reason := why_withheld(device_session, "cpu"):
            raise InputError(f"`--on {on}` cannot judge budgets: {reason}", "name a real device")
        if not is_platform(device_session.device, profile.platform.os, profile.platform.abi):
            hint = f"connect one that is, or write a profile for this one with `edgekit devices probe --on {on}`"
            raise InputError(f"{device_session.device} is not a device like `{profile.name}`", hint)
        needs_energy = optimize == "energy" or bool(profile.budget.energy_mj)
        try:
            if needs_energy:
                find_meter(device_session.transport, method.meter)
        except NotMeasuredError as error:
            hint = "give it a meter, or drop `--optimize energy` and the budget's `energy_mj`"
            raise MachineError(f"energy cannot be measured on `{device_session.device.name}`: {error}", hint) from error
        metered = needs_energy or method.meter != "auto"  # it takes a minute a candidate
        yield Gauge(device_session, method if metered else replace(method, meter="none"), label, needs_energy, goldens)
