"""Lists a plan's jobs, for the devices that are there."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import product
from typing import NamedTuple

from edgekit.benching.probing import profile_for
from edgekit.bundle import Bundle, LanguageBundle
from edgekit.errors import InputError, MachineError
from edgekit.lab.hosts.shelf import bundle_digest
from edgekit.lab.records import Job
from edgekit.lab.running.plan import Plan
from edgekit.lab.selectors import Offer, Selector, Slot

Offers = Mapping[Slot, Offer]

_MOST_LISTED = 8
_log = logging.getLogger(__name__)


class _Place(NamedTuple):
    devices: str
    profiles: list[str]
    example: Offer | None


def expand(plan: Plan, offers: Offers) -> list[Job]:
    """A model's jobs have no bundle yet, and `profile` is as `convert` takes it."""
    places = list(_places(plan, offers))
    bundles = {name: described(bundle) for name, bundle in plan.bundles.items()}
    cases = dict.fromkeys(
        [(name, None, place.devices) for name in bundles for place in places]
        + [
            (name, profile, place.devices)
            for name, model in plan.models.items()
            for place in places
            for profile in ([model.profile] if model.profile else place.profiles or [_nearest_profile(place)])
        ]
    )
    plan.check_size(len(cases))
    # Repeats go round the whole plan, so that they meet different hours and temperatures.
    everything = product(range(1, plan.repeats + 1), cases, plan.settings)
    return [
        Job.model_validate(
            {"number": number, "name": name, "profile": profile, "devices": on, "settings": settings, "repeat": repeat}
            | ({} if profile else bundles[name])
        )
        for number, (repeat, (name, profile, on), settings) in enumerate(everything, 1)
    ]


def described(bundle: Bundle | LanguageBundle) -> dict[str, object]:
    """The fields of a job that come from its bundle."""
    metric = bundle.manifest.accuracy.metric if isinstance(bundle, Bundle) else None
    return {
        "bundle": str(bundle.path.resolve()),
        "bundle_sha256": bundle_digest(bundle.path),
        "metric": metric and metric.converted,
    }


def matching(selector: Selector, plan: Plan, offers: Offers) -> list[Slot]:
    return sorted(slot for slot, offer in offers.items() if selector.matches(slot, offer, plan.groups))


def no_device(plan: Plan, offers: Offers) -> MachineError:
    wanted = ", ".join(f"`{selector}`" for selector, _ in plan.devices[:_MOST_LISTED])
    there = ", ".join(f"`{slot.device}` ({offers[slot].device.model})" for slot in sorted(offers)[:_MOST_LISTED])
    hint = f"the lab has {there}" if there else 'attach a device, or measure this machine with `devices = ["local"]`'
    return MachineError(f"no device matches {wanted}", hint)


def _places(plan: Plan, offers: Offers) -> Iterator[_Place]:
    hosts_of = Counter(slot.device for slot in offers)
    for selector, profiles in plan.devices:
        slots = matching(selector, plan, offers)
        if not slots:
            _log.warning("No device matches `%s` now", selector)
        if not selector.each or not slots:  # its jobs wait for a device, and fail without one
            yield _Place(str(selector), profiles, offers[slots[0]] if slots else None)
            continue
        for slot in slots:  # by its name alone if it can be, so that its history follows it to another host
            yield _Place(slot.device if hosts_of[slot.device] == 1 else str(slot), profiles, offers[slot])


def _nearest_profile(place: _Place) -> str:
    if place.devices == "local":
        return "host"
    if not place.example:
        hint = 'attach it, or name a profile, as in `profiles = ["android-cpu"]`'
        raise InputError(f"`{place.devices}` is not there to say what to convert for", hint)
    return profile_for(place.example.device)["extends"]
