"""What the app runs when the accelerator is missing or fails."""

from dataclasses import replace

from edgekit.bundle.manifest import Budget, Term
from edgekit.converters.base import Candidate
from edgekit.device_profiles import Profile
from edgekit.planning.budgets import size_of_files, with_term
from edgekit.planning.candidates import candidates
from edgekit.planning.every_size import as_shipped
from edgekit.planning.search import Search
from edgekit.planning.trials import Winner

FOLDER = "fallback"


def cpu_routes(candidate: Candidate, profile: Profile) -> list[Candidate]:
    """Those that an accelerated build may fall back on, with its own file or another."""
    others = candidates(profile, candidate.target, "auto", candidate.io) if candidate.accelerator != "cpu" else []
    return [replace(other, resizable=candidate.resizable) for other in others if other.accelerator == "cpu"]


def with_fallback(search: Search, winner: Winner) -> tuple[Winner, Winner | None]:
    """The winner, and a second build if the profile's CPU routes do not take the winner's own file.

    That build is for the same runtime, so that the app ships only one, and it counts towards the package.
    """
    candidate, profile = winner.candidate, search.trials.profile
    on_cpu = cpu_routes(candidate, profile)
    if not on_cpu or any(other.precision == candidate.precision for other in on_cpu):
        return winner, None
    # It seldom runs, so it is not worth the minutes of another calibration.
    search = Search(replace(search.trials, reference=replace(search.trials.reference, calibration=None)))
    for other in on_cpu:
        if isinstance(found := search.ruled_out(other) or search.attempt(other), Winner):
            found = as_shipped(search.trials, found)
            term = size_of_files(found.folder, found.files).model_copy(update={"name": FOLDER})
            weighed = tuple(_counting(budget, term) for budget in winner.budgets)
            if not any(budget.excess for budget in weighed):
                return replace(winner, budgets=weighed), found
    note = (
        f"no second build fits, so the fallback is the same file, though the CPU may be slow at {candidate.precision}"
    )
    return replace(winner, notes=(*winner.notes, note)), None


def _counting(budget: Budget, term: Term) -> Budget:
    return with_term(budget, term) if budget.name == "package" else budget
