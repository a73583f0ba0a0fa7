"""Expands a plan into jobs for the available devices, and converts its models once for each profile."""

import logging
import re
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import NamedTuple

import edgekit
from edgekit.benching.probing import profile_for
from edgekit.bundle import AnyBundle, open_bundle
from edgekit.errors import InputError, MachineError, RefusedError, some_of
from edgekit.lab.hosts.bundle_cache import bundle_digest
from edgekit.lab.hosts.execution import outcome_of
from edgekit.lab.records import LabJob, Outcome
from edgekit.lab.running.plan import LabPlan, PlannedModel
from edgekit.lab.selectors import DeviceId, LabDevice, Selector
from edgekit.publishing import workspace

Inventory = Mapping[DeviceId, LabDevice]

_MOST_LISTED = 8
_FOLDER = Path("out", "lab")
_log = logging.getLogger(__name__)


class _DeviceGroup(NamedTuple):
    devices: str
    profiles: list[str]
    example: LabDevice | None


def expand_plan(plan: LabPlan, inventory: Inventory) -> list[LabJob]:
    """A model's jobs have no bundle yet, and `profile` is as `convert` takes it."""
    device_groups = list(_device_groups(plan, inventory))
    bundles = {name: _bundle_fields(bundle) for name, bundle in plan.bundles.items()}
    cases = dict.fromkeys(
        [(name, None, group.devices) for name in bundles for group in device_groups]
        + [
            (name, profile, group.devices)
            for name, model in plan.models.items()
            for group in device_groups
            for profile in ([model.profile] if model.profile else group.profiles or [_nearest_profile(group)])
        ]
    )
    plan.check_size(len(cases))
    # Repeats go round the whole plan, so that they meet different hours and temperatures.
    everything = product(range(1, plan.repeats + 1), cases, plan.settings)
    return [
        LabJob.model_validate(
            {"number": number, "name": name, "profile": profile, "devices": on, "settings": settings, "repeat": repeat}
            | ({} if profile else bundles[name])
        )
        for number, (repeat, (name, profile, on), settings) in enumerate(everything, 1)
    ]


def _bundle_fields(bundle: AnyBundle) -> dict[str, object]:
    """The fields of a job that come from its bundle."""
    path, metric = bundle.path, bundle.manifest.metric
    return {"bundle": str(path.resolve()), "bundle_sha256": bundle_digest(path), "metric": metric}


def find_devices(selector: Selector, plan: LabPlan, inventory: Inventory) -> list[DeviceId]:
    return sorted(device for device, attached in inventory.items() if selector.matches(device, attached, plan.groups))


def no_device_error(plan: LabPlan, inventory: Inventory) -> MachineError:
    wanted = some_of((f"`{selector}`" for selector, _ in plan.devices), _MOST_LISTED)
    there = some_of((f"`{each.device}` ({inventory[each].device.model})" for each in sorted(inventory)), _MOST_LISTED)
    hint = f"the lab has {there}" if there else 'attach a device, or measure this machine with `devices = ["local"]`'
    return MachineError(f"no device matches {wanted}", hint)


def _device_groups(plan: LabPlan, inventory: Inventory) -> Iterator[_DeviceGroup]:
    hosts_of = Counter(device.device for device in inventory)
    for selector, profiles in plan.devices:
        found = find_devices(selector, plan, inventory)
        if not found:
            _log.warning("No device matches `%s` now", selector)
        if not selector.each or not found:  # its jobs wait for a device, and fail without one
            yield _DeviceGroup(str(selector), profiles, inventory[found[0]] if found else None)
            continue
        for device in found:  # by its name alone if it can be, so that its history follows it to another host
            yield _DeviceGroup(
                device.device if hosts_of[device.device] == 1 else str(device), profiles, inventory[device]
            )


def _nearest_profile(group: _DeviceGroup) -> str:
    if group.devices == "local":
        return "host"
    if not group.example:
        hint = 'attach it, or name a profile, as in `profiles = ["android-cpu"]`'
        raise InputError(f"`{group.devices}` is not attached, so its profile is unknown", hint)
    return profile_for(group.example.device)["extends"]


def with_bundles(jobs: list[LabJob], plan: LabPlan) -> list[tuple[LabJob, Outcome | None]]:
    """Convert each model once a profile. A refusal is the outcome of that model's jobs, and the others go on."""
    cases = dict.fromkeys((job.name, job.profile) for job in jobs)
    converted = {(name, profile): _try_converting(plan, name, profile) for name, profile in cases if profile}
    outcomes = (converted[job.name, job.profile] if job.profile else ({}, None) for job in jobs)
    return [(job.model_copy(update=fields), refusal) for job, (fields, refusal) in zip(jobs, outcomes, strict=True)]


def _try_converting(plan: LabPlan, name: str, profile: str) -> tuple[dict[str, object], Outcome | None]:
    label = Path(profile).name.removesuffix(".toml")
    _log.info("Converting %s for %s", name, label)
    try:
        bundle = _convert_model(plan.models[name], profile, f"{name}-{label}")
    except RefusedError as error:
        return {"profile": label}, outcome_of(error)
    except InputError as error:
        raise InputError(f"converting `{name}`: {error.message}", error.hint) from error
    return {"profile": label, **_bundle_fields(bundle)}, None


def _convert_model(model: PlannedModel, profile: str, stem: str) -> AnyBundle:
    """In a folder named after its content, so that a later run does not replace it under an unfinished one."""
    with workspace(_FOLDER) as work:
        bundle = edgekit.convert(**model.arguments, device=profile, output=work / "bundle")
        home = _FOLDER / "-".join((re.sub(r"[^\w-]+", "-", stem), bundle_digest(bundle.path)[:10]))
        try:
            return open_bundle(home)
        except InputError:
            shutil.rmtree(home, ignore_errors=True)
            return open_bundle(bundle.path.rename(home))
