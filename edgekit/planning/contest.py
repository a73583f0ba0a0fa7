"""Takes the candidates through every stage, in the order of their placement, until one holds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from edgekit.bundle.placement import Placement
from edgekit.converters.base import Options, scheme_of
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
    _states: dict[Options, Placement | Winner | Loser] = field(default_factory=dict)

    def run(self, candidates: Sequence[Options]) -> tuple[Winner | None, list[Loser]]:
        for options, allowed in rounds(candidates):
            state = self._states.get(options) or self._ruled_out(options, candidates) or self._foresee(options)
            if state is None or (isinstance(state, Placement) and grade(options, state) <= allowed):
                state = self._build(options, True)
            if isinstance(state, Winner) and grade(options, state.placement) <= allowed:
                state = self._measured(self._hold(state, True))
                if isinstance(state, Winner):
                    return state, self._losers(candidates, but=options)
            self._states[options] = state
        return None, self._losers(candidates)

    def run_all(self, candidates: Sequence[Options], objective: Objective) -> tuple[Winner | None, list[Loser]]:
        """Every candidate is built, however it is placed, and the figure decides."""
        results = {
            options: self._ruled_out(options, candidates) or self._measured(self.attempt(options, True))
            for options in dict.fromkeys(candidates)
        }
        winners = [result for result in results.values() if isinstance(result, Winner)]
        best = min(winners, key=lambda winner: cost_of(winner, objective)[0], default=None)

        def beaten(winner: Winner) -> Loser:
            assert best
            return Loser(
                winner.options, f"it takes {cost_of(winner, objective)[1]}, against {cost_of(best, objective)[1]}"
            )

        return best, [
            beaten(other) if isinstance(other, Winner) else other for other in results.values() if other is not best
        ]

    def _measured(self, result: Winner | Loser) -> Winner | Loser:
        return self.gauge.held(self.search.trials, result) if self.gauge and isinstance(result, Winner) else result

    def attempt(self, options: Options, within_budgets: bool) -> Winner | Loser:
        """One candidate, however it is placed."""
        built = self._build(options, within_budgets)
        return self._hold(built, within_budgets) if isinstance(built, Winner) else built

    def _ruled_out(self, options: Options, candidates: Sequence[Options]) -> Loser | None:
        if (out := self.search.ruled_out(options)) or simulated_samples(self.search.trials, options):
            return out
        return Loser(options, doubt) if (doubt := why_distrusted(options, candidates)) else None

    def _foresee(self, options: Options) -> Placement | Loser | None:
        """Calibration takes long, so a quantized candidate first shows on a sketch that it is worth it."""
        scheme, trials = scheme_of(options), self.search.trials
        placement = None
        if options.accelerator != "cpu" and rules_for(options.target, options.accelerator):
            if not scheme or not scheme.computed:
                return None
            try:
                placement = sketch(trials.model.graph, options, trials.model.arrival).placement
            except RefusedError as error:
                return inexpressible(options, error)
        reason = why_short_of_demand(options, placement, trials.profile)
        return Loser(options, reason) if reason else placement

    def _build(self, options: Options, within_budgets: bool) -> Winner | Loser:
        result = self.search.attempt(options, within_budgets=within_budgets)
        return self._placed(result, within_budgets) if isinstance(result, Winner) else result

    def _placed(self, winner: Winner, within_budgets: bool) -> Winner | Loser:
        result = compiled(self.search.trials, winner, within_budgets)
        if isinstance(result, Loser):
            return result
        reason = why_short_of_demand(result.options, result.placement, self.search.trials.profile)
        return Loser(result.options, reason) if reason else result

    def _hold(self, winner: Winner, within_budgets: bool) -> Winner | Loser:
        result = in_its_own_arithmetic(self.search.trials, winner, within_budgets)
        is_new_file = isinstance(result, Winner) and result.folder != winner.folder
        result = self._placed(result, within_budgets) if isinstance(result, Winner) and is_new_file else result
        return as_shipped(self.search.trials, result) if isinstance(result, Winner) else result

    def _losers(self, candidates: Sequence[Options], but: Options | None = None) -> list[Loser]:
        def as_loser(options: Options, state: Placement | Winner | Loser) -> Loser:
            if isinstance(state, Loser):
                return state
            placement = state.placement if isinstance(state, Winner) else state
            assert placement and grade(options, placement) > Grade.WHOLE
            return Loser(options, why_not_whole(placement))

        losers = {options: as_loser(options, state) for options, state in self._states.items() if options != but}
        return [losers[options] for options in dict.fromkeys(candidates) if options in losers]
