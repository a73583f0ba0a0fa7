"""Candidate selection, for models of every kind: build each in turn, and record why it was turned down."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from edgekit.planning.rejections import Rejection

C = TypeVar("C")
B = TypeVar("B")


class Cost(NamedTuple):
    value: float
    text: str


@dataclass(frozen=True)
class Selection(Generic[C, B]):
    build: B | None
    rejections: dict[C, Rejection]  # in the order in which the candidates first came up


def select(attempts: Iterable[tuple[C, Callable[[], B]]], cost: Callable[[B], Cost] | None = None) -> Selection[C, B]:
    """The first build that holds or, given a cost, the cheapest of all. A candidate's last attempt is what counts."""
    builds: dict[C, B] = {}
    rejections: dict[C, Rejection] = {}
    order: list[C] = []
    for candidate, attempt in attempts:
        order.append(candidate)
        try:
            builds[candidate] = attempt()
        except Rejection as rejection:
            rejections[candidate] = detach(rejection)
        if builds and not cost:
            break
    best = min(builds, key=lambda candidate: cost(builds[candidate]).value if cost else 0, default=None)
    if cost and best is not None:
        least = cost(builds[best]).text
        rejections |= {key: Rejection(f"it takes {cost(build).text}, against {least}") for key, build in builds.items()}
    others = {candidate: rejections[candidate] for candidate in order if candidate != best}
    return Selection(None if best is None else builds[best], others)


def detach(rejection: Rejection) -> Rejection:
    """For one that is kept: its traceback would keep every graph of the build in memory."""
    rejection.__context__ = rejection.__cause__ = None
    return rejection.with_traceback(None)
