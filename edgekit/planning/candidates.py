"""The builds that a profile allows, best first."""

from collections.abc import Sequence
from itertools import groupby
from typing import get_args

from edgekit.converters.base import Options, format_of, scheme_of
from edgekit.device_profiles import Profile
from edgekit.errors import InputError, RefusedError, choices_hint
from edgekit.vocabulary import Accelerator, Auto, Io, Precision, Target


def candidates(profile: Profile, target: Target | Auto, precision: Precision | Auto, io: Io) -> list[Options]:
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
        Options(route.target, allowed, route.accelerator, io, profile.platform)
        for route in routes
        for allowed in route.precisions
        if precision in ("auto", allowed)
    ]
    if not found and precision != "auto":
        asked = [Options(route.target, precision, route.accelerator, io, profile.platform) for route in routes]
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


def by_route(allowed: Sequence[Options]) -> list[list[Options]]:
    return [list(route) for _, route in groupby(allowed, lambda options: (options.target, options.accelerator))]


def with_floats_first(allowed: Sequence[Options]) -> list[Options]:
    """Each route's weight-only precisions last. Generated inputs understate the error that they make on real ones."""
    return [
        options for route in by_route(allowed) for options in sorted(route, key=lambda o: o.precision in ("w8", "w4"))
    ]


def why_unwritable(options: Options) -> str | None:
    """What rules a candidate out before any work is done."""
    precisions = format_of(options.target).precisions(options.accelerator)
    if not precisions:
        reached = " or ".join(
            f'"{name}"' for name in get_args(Accelerator) if format_of(options.target).precisions(name)
        )
        return f"{options.target} does not run on {options.accelerator}; its route needs `accelerator = {reached}`"
    if options.precision not in precisions:
        return f"edgekit writes {options.target} for this route only in {', '.join(precisions)}"
    try:
        scheme_of(options)
    except RefusedError as error:  # the profile's system is too old for the precision
        return error.message
    return None


def arithmetic(options: Options) -> Precision:
    """What the device computes floats in. Most CPU runtimes widen fp16 weights on loading, and NPUs have no fp32."""
    if options.precision != "fp32" and format_of(options.target).half_arithmetic:
        return "fp16"
    if options.accelerator not in ("cpu", "gpu") and not options.platform.npu_floats:
        return "fp32"  # whatever floats there are stay on the CPU
    if options.accelerator == "cpu" or (options.accelerator in ("gpu", "nnapi") and options.precision == "fp32"):
        return "fp32"
    return "fp16"
