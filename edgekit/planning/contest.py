"""Takes the candidates through every stage, in the order of their placement, until one holds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from edgekit.bundle.placement import Placement
from edgekit.converters.base import Candidate, scheme_of
from edgekit.device_profiles.accelerator_rules import rules_for
from edgekit.errors import RefusedError
from edgekit.planning.advice import why_distrusted
from edgekit.planning.arithmetic import in_its_own_arithmetic, simulated_samples
from edgekit.planning.compiling import compiled
from edgekit.planning.every_size import as_shipped
from edgekit.planning.objectives import cost_of
from edgekit.planning.ranking import Grade, grade, rounds, why_not_whole, why_short_of_demand
from edgekit.planning.search import Search
from edgekit.planning.sketch import sketch
from edgekit.planning.trials import Loser, Winner, inexpressible
from edgekit.vocabulary import Objective

if TYPE_CHECKING:
    from edgekit.planning.measured import Gauge


@dataclass
class Contest:
    search: Search
    gauge: "Gauge | None" = None
    # How far each candidate has come: its placement is foreseen, or it is built, or it is out.
    _states: dict[Candidate, Placement | Winner | Loser] = field(default_factory=dict)

    def run(self, candidates: Sequence[Candidate]) -> tuple[Winner | None, list[Loser]]:
        for candidate, allowed in rounds(candidates):
            state = self._states.get(candidate) or self._ruled_out(candidate, candidates) or self._foresee(candidate)
            if state is None or (isinstance(state, Placement) and grade(candidate, state) <= allowed):
                state = self._build(candidate, True)
            if isinstance(state, Winner) and grade(candidate, state.placement) <= allowed:
                state = self._measured(self._hold(state, True))
                if isinstance(state, Winner):
                    return state, self._losers(candidates, but=candidate)
            self._states[candidate] = state
        return None, self._losers(candidates)

    def run_all(self, candidates: Sequence[Candidate], objective: Objective) -> tuple[Winner | None, list[Loser]]:
        """Every candidate is built, however it is placed, and the figure decides."""
        results = {
            candidate: self._ruled_out(candidate, candidates) or self._measured(self.attempt(candidate, True))
            for candidate in dict.fromkeys(candidates)
        }
        winners = [result for result in results.values() if isinstance(result, Winner)]
        best = min(winners, key=lambda winner: cost_of(winner, objective)[0], default=None)

        def beaten(winner: Winner) -> Loser:
            assert best
            return Loser(
                winner.candidate, f"it takes {cost_of(winner, objective)[1]}, against {cost_of(best, objective)[1]}"
            )

        return best, [
            beaten(other) if isinstance(other, Winner) else other for other in results.values() if other is not best
        ]

    def _measured(self, result: Winner | Loser) -> Winner | Loser:
        return self.gauge.held(self.search.trials, result) if self.gauge and isinstance(result, Winner) else result

    def attempt(self, candidate: Candidate, within_budgets: bool) -> Winner | Loser:
        """One candidate, however it is placed."""
        built = self._build(candidate, within_budgets)
        return self._hold(built, within_budgets) if isinstance(built, Winner) else built

    def _ruled_out(self, candidate: Candidate, candidates: Sequence[Candidate]) -> Loser | None:
        if (out := self.search.ruled_out(candidate)) or simulated_samples(self.search.trials, candidate):
            return out
        return Loser(candidate, doubt) if (doubt := why_distrusted(candidate, candidates)) else None

    def _foresee(self, candidate: Candidate) -> Placement | Loser | None:
        """Calibration takes long, so a quantized candidate first shows on a sketch that it is worth it."""
        scheme, trials = scheme_of(candidate), self.search.trials
        placement = None
        if candidate.accelerator != "cpu" and rules_for(candidate.target, candidate.accelerator):
            if not scheme or not scheme.computed:
                return None
            try:
                placement = sketch(trials.model.graph, candidate, trials.model.prequantized).placement
            except RefusedError as error:
                return inexpressible(candidate, error)
        reason = why_short_of_demand(candidate, placement, trials.profile)
        return Loser(candidate, reason) if reason else placement

    def _build(self, candidate: Candidate, within_budgets: bool) -> Winner | Loser:
        result = self.search.attempt(candidate, within_budgets=within_budgets)
        return self._placed(result, within_budgets) if isinstance(result, Winner) else result

    def _placed(self, winner: Winner, within_budgets: bool) -> Winner | Loser:
        result = compiled(self.search.trials, winner, within_budgets)
        if isinstance(result, Loser):
            return result
        reason = why_short_of_demand(result.candidate, result.placement, self.search.trials.profile)
        return Loser(result.candidate, reason) if reason else result

    def _hold(self, winner: Winner, within_budgets: bool) -> Winner | Loser:
        result = in_its_own_arithmetic(self.search.trials, winner, within_budgets)
        is_new_file = isinstance(result, Winner) and result.folder != winner.folder
        result = self._placed(result, within_budgets) if isinstance(result, Winner) and is_new_file else result
        return as_shipped(self.search.trials, result) if isinstance(result, Winner) else result

    def _losers(self, candidates: Sequence[Candidate], but: Candidate | None = None) -> list[Loser]:
        def as_loser(candidate: Candidate, state: Placement | Winner | Loser) -> Loser:
            if isinstance(state, Loser):
                return state
            placement = state.placement if isinstance(state, Winner) else state
            assert placement and grade(candidate, placement) > Grade.WHOLE
            return Loser(candidate, why_not_whole(placement))

        losers = {
            candidate: as_loser(candidate, state) for candidate, state in self._states.items() if candidate != but
        }
        return [losers[candidate] for candidate in dict.fromkeys(candidates) if candidate in losers]
