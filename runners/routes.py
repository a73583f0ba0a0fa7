"""Chooses which of a bundle's models runs on a device, and on which processor."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, cast

from edgekit.bundle import Bundle
from edgekit.bundle.manifest import BundleRoute
from edgekit.bundle.measurement import Device
from edgekit.device_profiles.npu_use import identify_chip
from edgekit.errors import InputError, choices_hint
from edgekit.runners.devices.properties import machine_name
from edgekit.runtime.backends.base import Engine
from edgekit.targets import Accelerator, describe_target

_APPLE = ("ios", "watchos", "macos")


class RouteChoice(NamedTuple):
    bundle: Bundle  # the one given, or its fallback
    engine: Engine
    note: str | None
    precompiled: str | None = None

    @property
    def as_planned(self) -> bool:
        return self.engine.accelerator == self.bundle.manifest.route.accelerator != "cpu"


def engine_of(route: BundleRoute) -> Engine:
    options = {key: str(value) for key, value in (route.options or {}).items() if key != "provider"}
    return Engine(route.accelerator, options, half=route.arithmetic == "fp16")


def is_platform(device: Device, system: str | None, abi: str | None) -> bool:
    """Whether the device is of the kind that a profile describes. A Mac stands in for Apple's others."""
    if system in (None, "host"):
        return device.model != "emulated"
    same_system = device.os == system or (system in _APPLE and device.os == "macos")
    return same_system and (system != "linux" or device.machine == machine_name(abi or device.machine))


def choose_route(bundle: Bundle, device: Device, accelerator: str | None) -> RouteChoice:
    """The bundle's accelerator on its own kind of device, and on any other the CPU, if its runtime has one."""
    manifest, note = bundle.manifest, None
    route, platform = manifest.route, manifest.profile.get("platform", {})
    runtime = describe_target(manifest.target)
    known = [name for name, delegate in runtime.delegates.items() if delegate.in_harness]
    if accelerator == "cpu" and not runtime.has_cpu:
        hint = f"for the CPU, convert with `--target {runtime.cpu_fallback}`"
        raise InputError(f"{runtime.title} runs only on a GPU", hint)
    if accelerator not in (None, *known):
        hint = choices_hint(str(accelerator), known)
        raise InputError(f"the harness has no accelerator `{accelerator}` for {manifest.target}", hint)
    if not accelerator and not is_platform(device, platform.get("os"), platform.get("abi")):
        accelerator = "cpu" if runtime.has_cpu else route.accelerator
        instead = f", so its CPU ran in place of {route.accelerator}" * (route.accelerator != accelerator)
        note = f"`{device.name}` is not a device like `{manifest.profile['name']}`{instead}; the figures are its own"
    if accelerator in (None, route.accelerator):
        return _choose_planned(bundle, device, note)
    if other := next((each for each in manifest.other_routes or () if each.accelerator == accelerator), None):
        return RouteChoice(bundle, engine_of(other), note)
    if accelerator == "cpu" and route.fallback and route.fallback.bundle:
        bundle = Bundle.open(bundle.path / route.fallback.bundle)
    half = accelerator != "cpu" and manifest.precision != "fp32"
    return RouteChoice(bundle, Engine(cast(Accelerator, accelerator), half=half), note)


def first_stage_routes(bundle: Bundle) -> list[RouteChoice]:
    """That of the first stage, if there is one. It always runs on the CPU, in fp32."""
    return [RouteChoice(stage, Engine(), None) for stage in bundle.stages[:-1]]


def _choose_planned(bundle: Bundle, device: Device, note: str | None) -> RouteChoice:
    route = bundle.manifest.route
    engine, precompiled, changed = fit_to_chip(route, bundle.manifest.profile.get("platform", {}), device)
    return RouteChoice(bundle, engine, changed or note, precompiled)


def fit_to_chip(
    route: BundleRoute, platform: Mapping[str, Any], device: Device
) -> tuple[Engine, str | None, str | None]:
    """The engine, the precompiled file if the device can use it, and a note if it cannot.

    That file runs only on its own chip, and another's `soc_model` would mislead the device's compiler.
    """
    planned = identify_chip(route.accelerator, platform.get("soc"), platform.get("soc_model"))
    found, engine = identify_chip(route.accelerator, device.soc), engine_of(route)
    if not planned or not found or planned.soc_model == found.soc_model:
        return engine, route.precompiled, None
    note = f"the bundle is precompiled for {planned.name}, so this {found.name} compiled the model itself"
    options = {key: value for key, value in engine.options.items() if key != "soc_model"}
    return replace(engine, options=options), None, note if route.precompiled else None
