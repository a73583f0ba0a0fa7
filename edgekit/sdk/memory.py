"""Holds the models of one SDK to the profiles' memory budgets, as an app that has them all open would."""

from collections.abc import Sequence

from edgekit.errors import RefusedError
from edgekit.sdk.contents import Model, Tier
from edgekit.tensors import size_text


def check_memory(models: Sequence[Model], instances: int, hint: str) -> None:
    """Each bundle fitted its own profile alone. A device opens one tier of each model."""
    profiles = {tier.profile.name: tier.profile for model in models for tier in model.tiers}
    for name, profile in profiles.items() if models[1:] else ():
        if not (limit_mb := profile.budget.memory_mb):
            continue
        used = {model.name: _tier_on(model, name, limit_mb).bundle.manifest.budget("memory") for model in models}
        if (total := instances * sum(budget.used_bytes for budget in used.values())) > limit_mb * 1e6:
            least = "at least " * any(budget.lower_bound for budget in used.values())
            terms = ", ".join(f"`{model}` {size_text(instances * each.used_bytes)}" for model, each in used.items())
            raise RefusedError(
                f"open together, the models take {least}{size_text(total)} of memory ({terms}), "
                f"over the {size_text(limit_mb * 1e6)} that `{name}` allows",
                hint,
            )


def _tier_on(model: Model, profile: str, limit_mb: float) -> Tier:
    """The one made for that profile, or else the most demanding that suits such a device, or else the nearest."""

    def misfit(tier: Tier) -> tuple[bool, float, float, float]:
        wanted, used = tier.profile.budget.memory_mb or 0, tier.bundle.manifest.budget("memory").used_bytes
        return tier.profile.name != profile, max(wanted - limit_mb, 0), -wanted, -used

    return min(model.tiers, key=misfit)
