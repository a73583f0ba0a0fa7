"""Takes the first candidate that holds or, when none does, works out what would."""

import math
from collections.abc import Sequence
from contextlib import suppress

from edgekit.bundle.manifest import Budget, summarise
from edgekit.converters.base import TARGETS, Options, format_of, lowered
from edgekit.errors import EdgekitError, RefusedError
from edgekit.graph.ir import Origin
from edgekit.graph.support import cutting_hint, refusals
from edgekit.planning.candidates import why_unwritable
from edgekit.planning.trials import Loser, Trials, Winner
from edgekit.source.cutting import flag_that_cuts_off
from edgekit.source.reading import parse_model
from edgekit.tensors import size_text


def choose(trials: Trials, candidates: Sequence[Options], label: str) -> tuple[Winner, list[Loser]]:
    losers: list[Loser] = []
    for options in candidates:
        result = trials.attempt(options)
        if isinstance(result, Winner):
            return result, losers
        losers.append(result)
    raise _refusal(trials, losers, label)


def _refusal(trials: Trials, losers: list[Loser], label: str) -> EdgekitError:
    tried = [loser for loser in losers if not why_unwritable(loser.options)]
    if tried and all(loser.missing_runtime for loser in tried):
        assert tried[0].missing_runtime
        return tried[0].missing_runtime
    reasons = summarise(tuple(loser.record() for loser in tried or losers))
    lines = [f"no build of `{label}` fits `{trials.profile.name}`", *(f"  {who}: {why}" for who, why in reasons)]
    found = (
        _budget_hint(trials, tried),
        _accuracy_hint(tried),
        _quantized_hint(trials, tried),
        _operator_hint(trials, tried),
    )
    hints = [hint for hint in found if hint]
    return RefusedError("\n".join(lines), "; or ".join(hints) or _route_hint(losers))


def _overshoot(loser: Loser) -> float:
    return max(budget.used_bytes / budget.limit_bytes for budget in loser.budgets if budget.limit_bytes)


def _budget_hint(trials: Trials, losers: list[Loser]) -> str | None:
    """The least that the budgets must be, for a candidate that is then checked to be right."""
    for loser in sorted((loser for loser in losers if loser.budgets), key=_overshoot):
        if isinstance(trials.attempt(loser.options, within_budgets=False), Winner):
            over = [budget for budget in loser.budgets if budget.excess]
            settings = " and ".join(f"`{budget.name}_mb = {_rounded_up_mb(budget)}`" for budget in over)
            ways = [f"{loser.options} is nearest, and would fit with {settings} under `[budget]`"]
            return "; or ".join(ways + [way for budget in over if (way := _way_to_shrink(budget, loser.options))])
    return None


def _rounded_up_mb(budget: Budget) -> str:
    return f"{math.ceil(budget.used_bytes / 1e4) / 100:.2f}".rstrip("0").rstrip(".")


def _way_to_shrink(budget: Budget, options: Options) -> str | None:
    sizes = {term.name: term.bytes or 0 for term in budget.terms}
    if budget.name == "memory" and sizes["activations"] > budget.excess:
        return f"give a smaller `--shape`, since activations take {size_text(sizes['activations'])}"
    if budget.name == "package" and (libraries := budget.used_bytes - sizes["model"]) > budget.excess:
        trimmed = f"trim the {options.target} runtime from {size_text(libraries)}"
        return f"{trimmed} to {size_text(libraries - budget.excess)} and give its size under `[runtime_mb]`"
    return None


def _accuracy_hint(losers: list[Loser]) -> str | None:
    reached = [
        (min(figures), loser)
        for loser in losers
        if loser.accuracy and loser.accuracy.min_sqnr_db is not None
        if (figures := [output.sqnr_db for output in loser.accuracy.outputs if output.sqnr_db is not None])
        if 0 < min(figures) < loser.accuracy.min_sqnr_db
    ]
    if not reached:
        return None
    best, loser = max(reached, key=lambda pair: pair[0])
    return f"`--min-sqnr {math.floor(best)}` would accept {loser.options}"


def _quantized_hint(trials: Trials, losers: list[Loser]) -> str | None:
    ops = {origin.op for node in trials.model.graph.nodes for origin in node.origins}
    if any(loser.accuracy for loser in losers) and any("QuantizeLinear" in op or "QLinear" in op for op in ops):
        return (
            "convert the float model: this one rounds to integers as it runs, and runtimes break the ties differently"
        )
    return None


def _operator_hint(trials: Trials, losers: list[Loser]) -> str | None:
    """For the candidate that refuses the fewest nodes: the targets that take each, and the flag that cuts them off."""
    if not (refused := min((loser.refused for loser in losers if loser.refused), key=len, default=None)):
        return None
    graph, origins = trials.model.graph, dict.fromkeys(refusal.origin for refusal in refused)
    takers: dict[Origin, list[str]] = {origin: [] for origin in origins}
    for target in TARGETS:
        with suppress(ImportError, EdgekitError):  # a target that cannot be used here is no advice
            also_refused = refusals(lowered(graph, Options(target))[0], format_of(target).support)
            for origin in origins.keys() - {refusal.origin for refusal in also_refused}:
                takers[origin].append(target)
    by_targets: dict[str, list[str]] = {}
    for origin, targets in takers.items():
        by_targets.setdefault(", ".join(targets) or "no target", []).append(str(origin))

    original = parse_model(trials.truth.path).graph
    if trials.truth.cut:
        trials.truth.cut.apply(original)
    flag = flag_that_cuts_off(original, {origin.name for origin in origins}, graph.tensors)
    taken = "; ".join(f"{targets} can take {', '.join(nodes)}" for targets, nodes in by_targets.items())
    return f"{taken}; or {cutting_hint(flag)}"


def _route_hint(losers: list[Loser]) -> str:
    targets = {loser.options.target for loser in losers}
    if all(why_unwritable(loser.options) for loser in losers):
        options = losers[0].options
        return f"pass `--precision {format_of(options.target).precisions(options.accelerator)[-1]}`, or leave it out"
    if others := [target for target in TARGETS if target not in targets]:
        return f"try another target ({', '.join(others)}); `--device host` allows them all"
    return "`--outputs` can end the model before the node at fault"
