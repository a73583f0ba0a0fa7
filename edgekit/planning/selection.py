"""Candidate selection, for models of every kind: build each in turn, and record why it was turned down."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from edgekit.planning.rejections import Rejection, SplitRejection

C = TypeVar("C")
B = TypeVar("B")


class BuildCost(NamedTuple):
    value: float
    text: str


def select(
    attempts: Iterable[tuple[C, Callable[[], B]]], cost: Callable[[B], BuildCost] | None = None
) -> tuple[B | None, dict[C, Rejection]]:
    """The first build that holds or, given a cost, the cheapest of all; and why each other candidate was rejected.

    A candidate may come up several times. It is tried again only after a SplitRejection.
    """
    outcomes: dict[C, B | Rejection] = {}
    for candidate, attempt in attempts:
        if candidate not in outcomes or isinstance(outcomes[candidate], SplitRejection):
            try:
                outcomes[candidate] = attempt()
                if not cost:
                    break
            except Rejection as rejection:
                outcomes[candidate] = rejection.detach()
    builds = {candidate: each for candidate, each in outcomes.items() if not isinstance(each, Rejection)}
    best = min(builds.values(), key=lambda build: cost(build).value if cost else 0, default=None)

    def explain(outcome: B | Rejection) -> Rejection:
        if isinstance(outcome, Rejection):
            return outcome
        assert cost and best is not None
        return Rejection(f"it takes {cost(outcome).text}, against {cost(best).text}")

    return best, {candidate: explain(each) for candidate, each in outcomes.items() if each is not best}
