"""The builds that a profile allows, best first."""

from collections.abc import Sequence
from itertools import groupby
from typing import get_args

from edgekit.converters.base import Candidate, why_unwritable
from edgekit.device_profiles import Profile
from edgekit.errors import InputError, choices_hint
from edgekit.targets import Target
from edgekit.vocabulary import Auto, Io, Precision


def candidates(profile: Profile, target: Target | Auto, precision: Precision | Auto, io: Io) -> list[Candidate]:
    for flag, value, known in (
        ("target", target, ("auto", *get_args(Target))),
        ("precision", precision, ("auto", *get_args(Precision))),
        ("io", io, get_args(Io)),
    ):
        if value not in known:
            raise InputError(f"`{value}` is not a value of `--{flag}`", choices_hint(str(value), known))
    routes = [route for route in profile.routes if target in ("auto", route.target)]
    if not routes:
        offered = ", ".join(dict.fromkeys(route.target for route in profile.routes))
        raise InputError(f"`{profile.name}` has no {target} route; it has {offered}", _WIDEN)
    found = [
        Candidate(route.target, allowed, route.accelerator, io, profile.platform)
        for route in routes
        for allowed in route.precisions
        if precision in ("auto", allowed)
    ]
    if not found and precision != "auto":
        asked = [Candidate(route.target, precision, route.accelerator, io, profile.platform) for route in routes]
        if all(map(why_unwritable, asked)):  # no other profile would help, so each is refused with its own reason
            return asked
    if not found:
        offered = ", ".join(dict.fromkeys(allowed for route in routes for allowed in route.precisions))
        raise InputError(
            f"`{profile.name}` has no {'route' if target == 'auto' else target} at {precision}; it has {offered}",
            _WIDEN,
        )
    return found


_WIDEN = "choose one of those, add a route in a profile of your own, or use `--device host`"


def by_route(allowed: Sequence[Candidate]) -> list[list[Candidate]]:
    return [list(route) for _, route in groupby(allowed, lambda candidate: (candidate.target, candidate.accelerator))]


def with_floats_first(allowed: Sequence[Candidate]) -> list[Candidate]:
    """Each route's weight-only precisions last. Generated inputs understate the error that they make on real ones."""
    return [
        candidate
        for route in by_route(allowed)
        for candidate in sorted(route, key=lambda o: o.precision in ("w8", "w4"))
    ]
