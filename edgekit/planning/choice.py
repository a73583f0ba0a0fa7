"""Takes the winner of the contest or, when there is none, works out what would."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgekit.bundle.manifest import Budget, summarise
from edgekit.converters.base import Candidate, why_unwritable
from edgekit.errors import EdgekitError, RefusedError
from edgekit.planning.budgets import bytes_to_allow
from edgekit.planning.contest import Contest
from edgekit.planning.operators import operator_hint
from edgekit.planning.search import Search
from edgekit.planning.trials import Loser, Trials, Winner
from edgekit.source.reading import parse_model
from edgekit.targets import TARGETS
from edgekit.tensors import size_text
from edgekit.verification.evidence import LATE_STATE
from edgekit.verification.probes import GUESSED_RANGES
from edgekit.vocabulary import Objective

_HINT_STEP = 10_000  # bytes; suggested settings are rounded to it, always so that they work
_NEAR_MISS_DB = 10.0
_ROOM_FOR_NOISE = 1.1


def choose(
    contest: Contest, candidates: Sequence[Candidate], label: str, objective: Objective | None = None
) -> tuple[Winner, list[Loser]]:
    winner, losers = contest.run_all(candidates, objective) if objective else contest.run(candidates)
    if not winner:
        raise _refusal(contest.search, losers, label)
    near_miss = _accuracy_hint([loser for loser in losers if _just_missed(loser)])
    hints = filter(None, (near_miss, _probe_hint(contest.search.trials, losers)))
    return replace(winner, notes=(*winner.notes, *hints)), losers


def _just_missed(loser: Loser) -> bool:
    floor = loser.accuracy.min_sqnr_db if loser.accuracy else None
    return floor is not None and loser.highest_floor_db > floor - _NEAR_MISS_DB


def _refusal(search: Search, losers: list[Loser], label: str) -> EdgekitError:
    trials = search.trials
    tried = [loser for loser in losers if not why_unwritable(loser.candidate)]
    if tried and all(loser.missing_runtime for loser in tried):
        assert tried[0].missing_runtime
        return tried[0].missing_runtime
    reasons = summarise(tuple(loser.record() for loser in tried or losers))
    lines = [f"no build of `{label}` fits `{trials.profile.name}`", *(f"  {who}: {why}" for who, why in reasons)]
    found = (
        _budget_hint(search, tried),
        _measured_hint(trials, tried),
        _probe_hint(trials, tried),
        _accuracy_hint(tried),
        _quantized_hint(trials, tried),
        _operator_hint(trials, tried),
        trials.variants and trials.variants.hint([loser.candidate for loser in tried]),
        trials.profile.placement.min_mac_share and "lower `min_mac_share` under `[placement]`, or see `edgekit check`",
    )
    hints = [hint for hint in found if hint]
    return RefusedError("\n".join(lines), "; or ".join(hints) or _route_hint(losers))


def _overshoot(loser: Loser) -> float:
    return max(budget.used_bytes / budget.limit_bytes for budget in loser.budgets if budget.limit_bytes)


def _budget_hint(search: Search, losers: list[Loser]) -> str | None:
    """The least that the budgets must be, for a candidate that is then checked to be right."""
    for loser in sorted((loser for loser in losers if loser.budgets), key=_overshoot):
        if isinstance(found := Contest(search).attempt(loser.candidate, within_budgets=False), Winner):
            if not (over := [budget for budget in found.budgets if budget.excess]):
                continue
            settings = " and ".join(f"`{budget.name}_mb = {_rounded_up_mb(budget)}`" for budget in over)
            ways = [f"{loser.candidate} is nearest, and would fit with {settings} under `[budget]`"]
            return "; or ".join(ways + [way for budget in over if (way := _way_to_shrink(budget, loser.candidate))])
    return None


def _rounded_up_mb(budget: Budget) -> str:
    return f"{math.ceil(bytes_to_allow(budget) / _HINT_STEP) * _HINT_STEP / 1e6:g}"


def _way_to_shrink(budget: Budget, candidate: Candidate) -> str | None:
    sizes = {term.name: term.bytes or 0 for term in budget.terms}
    if budget.name == "memory" and sizes["activations"] > budget.excess:
        return f"make the input smaller, since activations take {size_text(sizes['activations'])}"
    if budget.name == "package" and (room := (budget.limit_bytes or 0) - sizes["model"]) >= _HINT_STEP:
        setting = f"{candidate.target} = {room // _HINT_STEP * _HINT_STEP / 1e6:g}"
        trim = f"trim the {candidate.target} runtime from {size_text(budget.used_bytes - sizes['model'])}"
        return f"{trim} until you can set `{setting}` under `[runtime_mb]`"
    return None


def _measured_hint(trials: Trials, losers: list[Loser]) -> str | None:
    def overshoots(loser: Loser) -> dict[str, tuple[float, float]]:
        found = loser.measured
        assert found and found.latency_ms
        figures = {"latency_ms": found.latency_ms.p50, "energy_mj": found.energy_mj, "memory_mb": found.peak_memory_mb}
        limits = dict(trials.profile.budget)
        return {
            key: (used / limits[key], used) for key, used in figures.items() if used and used > (limits[key] or used)
        }

    over = {loser.candidate: found for loser in losers if loser.measured and (found := overshoots(loser))}
    if not (nearest := min(over, key=lambda candidate: max(over[candidate].values()), default=None)):
        return None
    settings = " and ".join(f"`{key} = {used * _ROOM_FOR_NOISE:.3g}`" for key, (_, used) in over[nearest].items())
    return f"{nearest} is nearest, and should fit with {settings} under `[budget]`"


def _accuracy_hint(losers: list[Loser]) -> str | None:
    below = [
        loser for loser in losers if loser.accuracy and 0 < loser.highest_floor_db < (loser.accuracy.min_sqnr_db or 0)
    ]
    if not (best := max(below, key=lambda loser: loser.highest_floor_db, default=None)):
        return None
    verb = "would" if best.comparison and best.comparison.is_complete else "may"
    return f"`--min-sqnr {math.floor(best.highest_floor_db)}` {verb} accept {best.candidate}"


def _probe_hint(trials: Trials, losers: list[Loser]) -> str | None:
    for loser in losers:
        if loser.comparison and (probe := loser.comparison.failed_probe) and probe.name != LATE_STATE:
            first, inputs = trials.reference.inputs[0], probe.reference.inputs[0]
            changed = [name for name in first if not np.array_equal(first[name], inputs[name])]
            flags = " ".join(f"--input-range {shlex.quote(f'{name}=LOW..HIGH')}" for name in changed)
            samples = " or `--samples`" * (probe.name in GUESSED_RANGES)
            return f"if the model never meets {probe.name}, `{flags}`{samples} may let {loser.candidate} through"
    return None


def _quantized_hint(trials: Trials, losers: list[Loser]) -> str | None:
    ops = {origin.op for node in trials.model.graph.nodes for origin in node.origins}
    if any(loser.accuracy for loser in losers) and any("QuantizeLinear" in op or "QLinear" in op for op in ops):
        return (
            "convert the float model: this one rounds to integers as it runs, and runtimes break the ties differently"
        )
    return None


def _operator_hint(trials: Trials, losers: list[Loser]) -> str | None:
    if not (refused := min((loser.refused for loser in losers if loser.refused), key=len, default=None)):
        return None
    original = parse_model(
        trials.reference.original.path
    ).graph  # not kept meanwhile, since it holds a copy of the weights
    if cut := trials.reference.original.cut:
        cut.apply(original)
    return operator_hint(original, trials.model.graph, refused)


def _route_hint(losers: list[Loser]) -> str:
    targets = {loser.candidate.target for loser in losers}
    if all(why_unwritable(loser.candidate) for loser in losers):
        return "choose one of those precisions, with `--precision` or in the profile's routes"
    if all("`--samples`" in loser.reason for loser in losers):
        return "add `--samples`"
    if others := [target for target in TARGETS if target not in targets]:
        return f"try another target ({', '.join(others)}); `--device host` allows them all"
    return "`--outputs` can end the model before the node at fault"
