"""Cuts a listing into the stretches that run on the accelerator in one call, as the runtimes do."""

from collections.abc import Collection

from edgekit.converters.listing import Listing, Operator


def partitions(listing: Listing, refused: Collection[Operator]) -> list[Listing]:
    return [turn for turn in stretches(listing, refused) if turn[0] not in refused]


def stretches(listing: Listing, refused: Collection[Operator]) -> list[Listing]:
    """The two sides take turns, each running all that it can. Whichever gives fewer partitions goes first."""
    ways = (_in_turns(listing, refused, cpu_first) for cpu_first in (True, False))
    return min(ways, key=lambda turns: sum(turn[0] not in refused for turn in turns))


def _in_turns(listing: Listing, refused: Collection[Operator], cpu_first: bool) -> list[Listing]:
    made_in: dict[str, int] = {}
    turns: dict[int, Listing] = {}
    for operator in listing:
        earliest = max((made_in.get(tensor.name, 0) for tensor in operator.inputs), default=0)
        is_cpu_turn = (earliest % 2 == 0) == cpu_first
        turn = earliest + (is_cpu_turn != (operator in refused))
        made_in |= {tensor.name: turn for tensor in operator.outputs}
        turns.setdefault(turn, []).append(operator)
    return [turns[turn] for turn in sorted(turns)]


def crossing_bytes(listing: Listing, on_cpu: Collection[Operator]) -> int:
    """Of the tensors that one side makes and the other reads, in one run. The model's own edges do not count."""
    makers = {tensor.name: operator in on_cpu for operator in listing for tensor in operator.outputs}
    crossing = {
        tensor.name: tensor.nbytes
        for operator in listing
        for tensor in operator.inputs
        if tensor.name in makers and makers[tensor.name] != (operator in on_cpu)
    }
    return sum(crossing.values())
