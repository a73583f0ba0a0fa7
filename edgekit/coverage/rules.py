"""Applies an accelerator's data file to the operators of a listing."""

from typing import Any, NamedTuple

from edgekit.converters.listing import Listing, Operator
from edgekit.coverage.facts import cause_of, phrase_for, values_of
from edgekit.device_profiles.accelerator_rules import Condition, Limit, Range, Rules
from edgekit.device_profiles.schema import Platform
from edgekit.vocabulary import Cause


class FallbackReason(NamedTuple):
    """Why an accelerator leaves an operator to the CPU."""

    cause: Cause
    reason: str
    fix: str | None = None
    beyond_repair: bool = False
    fatal: bool = False


RefusedOperators = dict[Operator, FallbackReason]


def find_refused(listing: Listing, rules: Rules, platform: Platform, cautious: bool = False) -> RefusedOperators:
    """`cautious` adds the operators that are taken, but are better avoided."""
    refused = {operator: found for operator in listing if (found := _why_refused(operator, rules, platform, cautious))}
    if rules.whole_only:
        return {operator: why._replace(fatal=True) for operator, why in refused.items()}
    return refused | {
        operator: FallbackReason("operator", f"the runtime has no {operator.kind} for the CPU either", fatal=True)
        for operator in refused
        if operator.kind in rules.no_fallback
    }


def _why_refused(operator: Operator, rules: Rules, platform: Platform, cautious: bool) -> FallbackReason | None:
    for limit in rules.limits:
        if (cautious or not limit.fragile) and _applies(limit, operator, platform):
            for fact, condition in limit.needs.items():
                if wrong := [value for value in values_of(fact, operator, platform) if not _holds(condition, value)]:
                    reason = limit.why or f"{phrase_for(fact)} is {_as_text(wrong[0])}{_describe_condition(condition)}"
                    return FallbackReason(cause_of(fact), reason, limit.fix, limit.beyond_repair, limit.fatal)
    return None if operator.kind in rules.operators else FallbackReason("operator", f"it has no {operator.kind}")


def _applies(limit: Limit, operator: Operator, platform: Platform) -> bool:
    if operator.kind in limit.but or operator.kind not in (limit.operators or (operator.kind,)):
        return False
    asked = ((condition, values_of(fact, operator, platform)) for fact, condition in limit.when.items())
    return all(values and all(_holds(condition, value) for value in values) for condition, values in asked)


def _holds(condition: Condition, value: Any) -> bool:
    if not isinstance(condition, Range):
        return value in condition if isinstance(condition, tuple) else bool(value == condition)
    too_low = condition.at_least is not None and value < condition.at_least
    too_high = condition.at_most is not None and value > condition.at_most
    return not (too_low or too_high or value in condition.none_of)


def _as_text(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value).lower() if isinstance(value, bool) else str(value)


def _describe_condition(condition: Condition) -> str:
    if not isinstance(condition, Range):
        allowed = condition if isinstance(condition, tuple) else (condition,)
        return f", and must be {' or '.join(map(_as_text, allowed))}"
    bounds = (("at least", condition.at_least), ("at most", condition.at_most))
    stated = " and ".join(f"{side} {bound:.10g}" for side, bound in bounds if bound is not None)
    return f", and must be {stated}" if stated else ", which it does not take"
