"""Works out from the rejections what the user could change: when no build holds, or a better one nearly did."""

import math
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import numpy as np

from edgekit.bundle.common import BudgetUse, RejectedCandidate, group_rejections
from edgekit.converters.base import Candidate
from edgekit.errors import EdgekitError, MachineError, RefusedError
from edgekit.planning import rejections
from edgekit.planning.budgets import bytes_to_allow
from edgekit.planning.build import BuildContext
from edgekit.planning.operators import EXPORT_HINT, cut_hint, flags_for_cpu_route
from edgekit.planning.pipeline import check_on_accelerator, place
from edgekit.planning.ranking import screen
from edgekit.planning.rejections import Rejection
from edgekit.planning.strategies import search_precision
from edgekit.targets import TARGETS
from edgekit.tensors import size_text
from edgekit.verification.evaluators.stream import LATE_STATE
from edgekit.verification.gates import USUAL_FLOOR_DB
from edgekit.verification.probes import GUESSED_RANGES

R = TypeVar("R", bound=Rejection)
Rejected = Mapping[Candidate, R]

_HINT_STEP = 10_000  # bytes; suggested settings are rounded to it, always so that they work
_NEAR_MISS_DB = 10.0
_ROOM_FOR_NOISE = 1.1
_LAST_HINT = "no other target converts it either; `--outputs` can show how far the model is right"
_UNFIT_FORMAT = (rejections.OperatorRejection, rejections.VendorRejection)


def record_rejections(rejected: Rejected[Rejection]) -> tuple[RejectedCandidate, ...]:
    return tuple(
        RejectedCandidate(target=each.target, accelerator=each.accelerator, precision=each.precision, reason=why.reason)
        for each, why in rejected.items()
    )


def describe_near_misses(context: BuildContext, rejected: Rejected[Rejection]) -> list[str]:
    inaccurate = _of_kind(rejected, rejections.AccuracyRejection)
    near = {key: own for key, own in inaccurate.items() if own.highest_floor_db > context.floor_db - _NEAR_MISS_DB}
    return list(filter(None, (_floor_hint(near), _probe_hint(context, inaccurate))))


def explain_refusal(context: BuildContext, rejected: Rejected[Rejection], label: str) -> EdgekitError:
    tried = {key: own for key, own in rejected.items() if not isinstance(own, rejections.UnwritableRejection)}
    if tried and len(missing := _of_kind(tried, rejections.MachineRejection)) == len(tried):
        first = next(iter(missing.values()))
        return MachineError(first.reason, first.hint)
    reasons = group_rejections(record_rejections(tried or rejected))
    lines = [f"no build of `{label}` fits `{context.profile.name}`", *(f"  {who}: {why}" for who, why in reasons)]
    inaccurate = _of_kind(tried, rejections.AccuracyRejection)
    too_large = _of_kind(tried, rejections.BudgetRejection)
    hints = (
        next((f"for {key}, {own.hint}" for key, own in too_large.items() if own.hint), None),
        _budget_hint(context, too_large),
        _measurement_hint(context, _of_kind(tried, rejections.MeasurementRejection)),
        _only_zeros_hint(context, inaccurate),
        _probe_hint(context, inaccurate),
        _floor_hint(inaccurate),
        _prequantized_hint(context) if inaccurate else None,
        _target_hint(context, tried) if _of_kind(tried, _UNFIT_FORMAT) else None,
        _cut_hint(context, _of_kind(tried, rejections.OperatorRejection)),
        context.model.exactness.hint(tried),
        context.profile.placement.min_mac_share and "lower `min_mac_share` under `[placement]`, or see `edgekit check`",
    )
    return RefusedError("\n".join(lines), "; or ".join(hint for hint in hints if hint) or _route_hint(context, tried))


def _of_kind(rejected: Rejected[Rejection], kind: type[R] | tuple[type[R], ...]) -> dict[Candidate, R]:
    return {candidate: rejection for candidate, rejection in rejected.items() if isinstance(rejection, kind)}


def _budget_hint(context: BuildContext, rejected: Rejected[rejections.BudgetRejection]) -> str | None:
    """The least that the budgets must be, for a candidate that is then checked to be right."""

    def overshoot(candidate: Candidate) -> float:
        return max(own.used_bytes / own.limit_bytes for own in rejected[candidate].budgets if own.limit_bytes)

    context = replace(context, enforces_budgets=False)
    for candidate in sorted(rejected, key=overshoot):
        try:
            build = check_on_accelerator(context, place(context, search_precision(context, candidate)))
        except Rejection:
            continue
        if over := [budget for budget in build.with_every_size().budgets if budget.excess]:
            settings = " and ".join(f"`{budget.name}_mb = {_round_up_mb(budget)}`" for budget in over)
            nearest = f"{candidate} is nearest, and would fit with {settings} under `[budget]`"
            return "; or ".join([nearest, *filter(None, (_shrinking_hint(budget, candidate) for budget in over))])
    return None


def _round_up_mb(budget: BudgetUse) -> str:
    return f"{math.ceil(bytes_to_allow(budget) / _HINT_STEP) * _HINT_STEP / 1e6:g}"


def _shrinking_hint(budget: BudgetUse, candidate: Candidate) -> str | None:
    sizes = {term.name: term.bytes or 0 for term in budget.terms}
    if budget.name == "memory" and sizes["activations"] > budget.excess:
        return f"make the input smaller, since activations take {size_text(sizes['activations'])}"
    if budget.name == "package" and (room := (budget.limit_bytes or 0) - sizes["model"]) >= _HINT_STEP:
        setting = f"{candidate.target} = {room // _HINT_STEP * _HINT_STEP / 1e6:g}"
        trim = f"trim the {candidate.target} runtime from {size_text(budget.used_bytes - sizes['model'])}"
        return f"{trim} until you can set `{setting}` under `[runtime_mb]`"
    return None


def _measurement_hint(context: BuildContext, rejected: Rejected[rejections.MeasurementRejection]) -> str | None:
    limits = dict(context.profile.budget)

    def overruns(rejection: rejections.MeasurementRejection) -> dict[str, float]:
        found = rejection.measured
        assert found.latency_ms
        figures = {"latency_ms": found.latency_ms.p50, "energy_mj": found.energy_mj, "memory_mb": found.peak_memory_mb}
        return {key: used for key, used in figures.items() if used and used > (limits[key] or used)}

    over = {candidate: found for candidate, rejection in rejected.items() if (found := overruns(rejection))}
    if not over:
        return None
    nearest = min(over, key=lambda candidate: max(used / limits[key] for key, used in over[candidate].items()))
    settings = " and ".join(f"`{key} = {used * _ROOM_FOR_NOISE:.3g}`" for key, used in over[nearest].items())
    return f"{nearest} is nearest, and should fit with {settings} under `[budget]`"


def _floor_hint(rejected: Rejected[rejections.AccuracyRejection]) -> str | None:
    below = {key: own for key, own in rejected.items() if 0 < own.highest_floor_db < (own.accuracy.min_sqnr_db or 0)}
    if not below:
        return None
    candidate, best = max(below.items(), key=lambda pair: pair[1].highest_floor_db)
    verb = "would" if best.comparison and best.comparison.is_complete else "may"
    return f"`--min-sqnr {math.floor(best.highest_floor_db)}` {verb} accept {candidate}"


def _probe_hint(context: BuildContext, rejected: Rejected[rejections.AccuracyRejection]) -> str | None:
    for candidate, rejection in rejected.items():
        if rejection.comparison and (probe := rejection.comparison.failed_probe) and probe.name != LATE_STATE:
            first, inputs = context.largest.reference.inputs[0], probe.reference.inputs[0]
            changed = [name for name in first if not np.array_equal(first[name], inputs[name])]
            flags = " ".join(f"--input-range {shlex.quote(f'{name}=LOW..HIGH')}" for name in changed)
            samples = " or `--samples`" * (probe.name in GUESSED_RANGES)
            return f"if the model never meets {probe.name}, `{flags}`{samples} may let {candidate} through"
    return None


def _only_zeros_hint(context: BuildContext, rejected: Rejected[rejections.AccuracyRejection]) -> str | None:
    """An integer kernel that does not know a way of quantizing may give zeros in place of an error."""
    reference = context.largest.reference
    outputs = (output for own in rejected.values() for output in own.accuracy.outputs if reference.own_rounding)
    for name in (x.name for x in outputs if (x.sqnr_db or 0) < 0 and x.name in reference.outputs[0]):
        if not any(reference.comparable(name, run).any() for run in reference.outputs):
            return f"check the original itself: in {reference.engine} its `{name}` is zero for every input"
    return None


def _prequantized_hint(context: BuildContext) -> str | None:
    if (own := context.largest.reference.own_rounding) and own.floor_db < USUAL_FLOOR_DB:
        fact = f"the original agrees with itself to {own.figure_db:.1f} dB when its runtime rounds in another way"
        return f"convert the float model{', or try real `--samples`' * context.generated}: {fact}"
    ops = {origin.op for node in context.largest.model.graph.nodes for origin in node.origins}
    if not any("QuantizeLinear" in op or "QLinear" in op for op in ops):
        return None
    return "convert the float model: this one rounds to integers as it runs, and runtimes break the ties differently"


def _cut_hint(context: BuildContext, rejected: Rejected[rejections.OperatorRejection]) -> str | None:
    if not (refused := min((rejection.refused for rejection in rejected.values()), key=len, default=None)):
        return None
    original, graph = context.largest.reference.original.file, context.largest.model.graph
    return cut_hint(original, graph, (refusal.origin for refusal in refused))


def _target_hint(context: BuildContext, tried: Rejected[Rejection]) -> str | None:
    """Another target, once it has converted the whole model and passed the check. The device's own come first."""
    profile, context = context.profile, replace(context, enforces_budgets=False)
    own = [route.target for route in profile.routes if route.accelerator == "cpu" and "fp32" in route.precisions]
    for target in dict.fromkeys((*own, *TARGETS)):
        if all(candidate.target != target for candidate in tried):
            with suppress(Rejection, ImportError):
                screen(context, candidate := context.model.sized(Candidate(target)))
                search_precision(context, candidate)
                hint = f"`{flags_for_cpu_route(context.request, target, target in own)}` converts the whole model"
                return hint + f", but `{profile.name}` has no such route" * (target not in own)
    return None


def _route_hint(context: BuildContext, tried: Rejected[Rejection]) -> str:
    if not tried:
        return "choose one of those precisions, with `--precision` or in the profile's routes"
    if len(_of_kind(tried, rejections.NeedsSamplesRejection)) == len(tried):
        return "add `--samples`"
    if _of_kind(tried, _UNFIT_FORMAT):  # the other targets have been tried
        return EXPORT_HINT if _of_kind(tried, rejections.OperatorRejection) else _LAST_HINT
    if context.request.precision not in ("auto", "fp32"):
        return "drop `--precision`, so that the others are tried too"
    return _target_hint(context, tried) or _LAST_HINT
