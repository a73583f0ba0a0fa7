"""Orders candidates by how well they are placed. Each trip to the CPU and back costs a call and a copy."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import groupby

from edgekit.bundle.placement import Placement
from edgekit.converters.base import Candidate
from edgekit.device_profiles import Profile

_MOST_PARTITIONS = 3
_LEAST_SHARE = 0.8  # of the MACs


class Grade(IntEnum):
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


def rounds(candidates: Sequence[Candidate]) -> Iterator[tuple[Candidate, Grade]]:
    """Each candidate with the worst grade at which it may now win, in order of preference.

    One accelerator's candidates go whole first. Split ones wait for the next accelerator, and poor ones for the CPU.
    """
    waiting: list[Candidate] = []
    for accelerator, group in groupby(candidates, lambda candidate: candidate.accelerator):
        members = list(group)
        if accelerator == "cpu":
            yield from ((candidate, Grade.SPLIT) for candidate in waiting)
        yield from ((candidate, allowed) for allowed in (Grade.WHOLE, Grade.EDGES) for candidate in members)
        waiting += members
    yield from ((candidate, allowed) for allowed in (Grade.SPLIT, Grade.POOR) for candidate in waiting)


def why_short_of_demand(candidate: Candidate, placement: Placement | None, profile: Profile) -> str | None:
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
