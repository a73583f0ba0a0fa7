"""The candidates that a profile allows, best first. A candidate is a target, an accelerator and a precision."""

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from itertools import groupby
from typing import get_args

from edgekit.bundle.placement import Placement
from edgekit.converters.base import Candidate, scheme_of, why_unwritable
from edgekit.device_profiles import Profile
from edgekit.errors import InputError, choices_hint
from edgekit.graph.imported import Imported, Prequantized
from edgekit.quantization.prequantized import arrives_as, holds_own_blocks
from edgekit.targets import Accelerator, Target
from edgekit.vocabulary import Auto, Io, Precision

_MOST_PARTITIONS = 3
_LEAST_SHARE = 0.8  # of the MACs


def check_choice(flag: str, value: object, known: Sequence[str]) -> None:
    if value not in known:
        raise InputError(f"`{value}` is not a value of `--{flag}`", choices_hint(str(value), known))


def list_candidates(
    profile: Profile,
    target: Target | Auto,
    precision: Precision | Auto,
    io: Io,
    accelerator: Accelerator | Auto = "auto",
) -> list[Candidate]:
    check_choice("accelerator", accelerator, ("auto", *get_args(Accelerator)))
    check_choice("target", target, ("auto", *get_args(Target)))
    check_choice("precision", precision, ("auto", *get_args(Precision)))
    check_choice("io", io, get_args(Io))
    hint = "choose one of those, add a route in a profile of your own, or use `--device host`"
    routes = [route for route in profile.routes if target in ("auto", route.target)]
    if not routes:
        offered = ", ".join(dict.fromkeys(route.target for route in profile.routes))
        raise InputError(f"`{profile.name}` has no {target} route; it has {offered}", hint)
    offered = ", ".join(dict.fromkeys(route.accelerator for route in routes))
    if not (routes := [route for route in routes if accelerator in ("auto", route.accelerator)]):
        what = "route" if target == "auto" else f"{target} route"
        raise InputError(f"`{profile.name}` has no {what} to {accelerator}; it has {offered}", hint)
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
        what = ("route" if target == "auto" else target) + f" to {accelerator}" * (accelerator != "auto")
        raise InputError(f"`{profile.name}` has no {what} at {precision}; it has {offered}", hint)
    return found


def group_by_route(allowed: Sequence[Candidate]) -> list[list[Candidate]]:
    return [list(route) for _, route in groupby(allowed, lambda candidate: (candidate.target, candidate.accelerator))]


def with_floats_first(allowed: Sequence[Candidate]) -> list[Candidate]:
    """Each route's weight-only precisions last. Generated inputs understate the error that they make on real ones."""
    routes = (sorted(route, key=lambda each: each.precision in ("w8", "w4")) for route in group_by_route(allowed))
    return [candidate for route in routes for candidate in route]


def with_own_precision_first(allowed: Sequence[Candidate], prequantized: Prequantized) -> list[Candidate]:
    """So that a model that arrives quantized keeps its size. The accelerators keep their order.

    A route that has `w8` among its precisions also takes weights that came in 4 bits, if it can keep their blocks.
    """
    own, ordered = arrives_as(prequantized), list[Candidate]()

    def keeps_blocks(candidate: Candidate) -> bool:
        scheme = None if why_unwritable(candidate) else scheme_of(candidate)
        return scheme is not None and holds_own_blocks(prequantized, scheme)

    for _, group in groupby(allowed, lambda candidate: candidate.accelerator):
        members = list(group)
        first = [each for each in members if each.precision == ("w8" if own == "w4" else own)]
        packed = filter(keeps_blocks, (replace(each, precision="w4") for each in first if own == "w4"))
        ordered += dict.fromkeys((*packed, *first, *(each for each in members if each.precision == "w8"), *members))
    return ordered


def order_candidates(allowed: Sequence[Candidate], model: Imported, precision: str, generated: bool) -> list[Candidate]:
    """`precision` is the one that was asked for, and `generated` says that there are no samples."""
    allowed = with_floats_first(allowed) if generated else list(allowed)
    allowed = [each for own in allowed for each in _with_dynamic_twin(own)] if model.padding.caches else allowed
    return (
        with_own_precision_first(allowed, model.prequantized) if model.prequantized and precision == "auto" else allowed
    )


def _with_dynamic_twin(candidate: Candidate) -> list[Candidate]:
    """A decoder's step reads each weight for one row, so its time and memory are those of its weights."""
    twin = replace(candidate, dynamic=True)
    differs = candidate.precision == "w8" and not why_unwritable(candidate) and scheme_of(twin) != scheme_of(candidate)
    return [twin, candidate] if differs else [candidate]


def cpu_alternatives(candidate: Candidate, profile: Profile) -> list[Candidate]:
    """What an accelerated build may fall back on, with its own file or another."""
    others = list_candidates(profile, candidate.target, "auto", candidate.io) if candidate.accelerator != "cpu" else []
    return [other for other in others if other.accelerator == "cpu"]


class Grade(IntEnum):
    """How well a candidate is placed. Each trip to the CPU and back costs a call and a copy."""

    WHOLE = 0
    EDGES = 1  # the CPU works only before and after the accelerator
    SPLIT = 2
    POOR = 3  # most likely slower than the CPU alone


def grade(candidate: Candidate, placement: Placement | None) -> Grade:
    """What cannot be judged keeps its place in the profile."""
    if not placement or placement.whole or candidate.accelerator == "cpu":
        return Grade.WHOLE
    if placement.mac_share < _LEAST_SHARE or placement.partitions > _MOST_PARTITIONS:
        return Grade.POOR
    return Grade.EDGES if placement.partitions == 1 else Grade.SPLIT


def why_below_min_share(candidate: Candidate, placement: Placement | None, profile: Profile) -> str | None:
    if (least := profile.placement.min_mac_share) is None:
        return None
    demand = f"the profile demands {least:.4g} of the MACs on an accelerator"
    if candidate.accelerator == "cpu":
        return demand
    if not placement:
        return f"{demand}, and edgekit has no rules for this one"
    return None if placement.mac_share >= least else f"{demand}, but {why_not_whole(placement)}"


def why_not_whole(placement: Placement) -> str:
    first, *others = list(placement.reasons()) or ["the runtime cuts it up"]
    return f"it has only {placement.extent}; {first}" + "; `edgekit check` lists the rest" * bool(others)
