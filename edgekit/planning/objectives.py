"""What `--optimize` can make small."""

from typing import get_args

from edgekit.bundle.measurement import ms_text
from edgekit.errors import InputError, choices_hint
from edgekit.planning.trials import Winner
from edgekit.vocabulary import Objective


def check_objective(optimize: str | None, on: str | None) -> None:
    if optimize not in (None, *get_args(Objective)):
        raise InputError(
            f"`{optimize}` is not a value of `--optimize`", choices_hint(str(optimize), get_args(Objective))
        )
    if optimize in ("latency", "energy") and not on:
        raise InputError(f"`--optimize {optimize}` measures on a device", "add `--on`, such as `--on adb`")


def cost_of(winner: Winner, objective: Objective) -> tuple[float, str]:
    """The figure to make small, and in words."""
    if objective == "size":
        size = next(budget for budget in winner.budgets if budget.name == "package")
        return size.used_bytes, size.used_text
    assert winner.measured and winner.measured.latency_ms
    if objective == "energy":
        return winner.measured.energy_mj or 0, f"{winner.measured.energy_mj:.4g} mJ"
    slowed = " in the Python harness" * (winner.measured.harness == "python")  # which adds microseconds
    return winner.measured.latency_ms.p50, ms_text(winner.measured.latency_ms.p50) + slowed
