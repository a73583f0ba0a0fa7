"""Finds the build of one candidate that holds: quantized as far as the floor allows."""

import bisect
import logging
import math
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from edgekit.converters.base import Options, is_tuned, scheme_of, tuned_for
from edgekit.graph.analysis import total_macs
from edgekit.isolation import VendorError, isolated
from edgekit.planning.candidates import why_unwritable
from edgekit.planning.every_size import at_every_size
from edgekit.planning.fitting import fitted_to_arithmetic
from edgekit.planning.half_search import HalfSearch
from edgekit.planning.shares import quantization_of, why_mostly_float, with_own_scales
from edgekit.planning.trials import Loser, Trials, Winner
from edgekit.quantization.adoption import adopted
from edgekit.quantization.calibration import calibrate, rank_layers
from edgekit.quantization.ladder import Rung, next_rung
from edgekit.quantization.plan import Plan, sharing_weights
from edgekit.quantization.scheme import Scheme
from edgekit.quantization.transfer import quantized_alike
from edgekit.samples import Samples
from edgekit.verification.truth import FEWEST_SAMPLES
from edgekit.vocabulary import Target

_MOST_TRIALS = 7
_MARGIN_DB = 1.0  # above the floor, since what other samples may give lies below the prediction
_AFFORDABLE_WORK = 300e9  # MACs in one pass over the calibration samples
_MACS_AN_ELEMENT = 40  # about what it costs to observe one
_FEWEST_CALIBRATING, _MOST_CALIBRATING = 8, 256
_log = logging.getLogger(__name__)

Plans = dict[tuple[Scheme, Target | None, float], tuple[Plan, list[Rung] | None]]  # by scheme, tuning and aim


@dataclass
class Search:
    trials: Trials
    _plans: Plans = field(default_factory=dict)  # routes often share a scheme

    @cached_property
    def _half(self) -> HalfSearch:
        return HalfSearch(self.trials)

    def ruled_out(self, options: Options) -> Loser | None:
        """Before any work is done."""
        if reason := why_unwritable(options) or (self.trials.variants and self.trials.variants.why_not_on(options)):
            return Loser(options, reason)
        if missing := self.trials.missing_runtime(options):
            return missing
        scheme = scheme_of(options)
        return None if not scheme or self.trials.model.arrival else self._cannot_quantize(options, scheme)

    def _cannot_quantize(self, options: Options, scheme: Scheme) -> Loser | None:
        if not sharing_weights(scheme.prepared(self.trials.model.graph), scheme):
            return Loser(options, f"the model has no weights that {options.target} can quantize")
        if scheme.computed and not self.trials.truth.calibration:
            reason = f"it is calibrated on real inputs: give `--samples` with more than {FEWEST_SAMPLES}, ideally 50"
            return Loser(options, f"{reason}, for a model about a quarter of fp32's size and usually faster")
        return None

    def attempt(self, options: Options, *, within_budgets: bool = True) -> Winner | Loser:
        """For a candidate that is not ruled out. The build is right on this machine's CPU."""
        if options.precision == "fp16":
            return self._half.attempt(options, within_budgets)
        if not (scheme := scheme_of(options)):
            result = self.trials.attempt(options, self.trials.model.graph, within_budgets, locate=True)
            return at_every_size(self.trials, result, lambda model: model.graph, within_budgets)
        if self.trials.model.arrival and (
            found := self._with_own_scales(options, scheme, within_budgets) or self._cannot_quantize(options, scheme)
        ):
            return found
        try:
            plan, rungs = self._plan(options, scheme)
            if not rungs:
                unlifted = self._try(options, plan, Rung(), within_budgets)
                if isinstance(unlifted, Winner) or not unlifted.comparison:
                    return unlifted
                _log.info("Ranking the layers by their noise")
                ranked = isolated(rank_layers, plan, self.trials.truth.kinds, self._samples() or ())
                plan, rungs = self._plans[self._key(options, scheme)] = ranked
        except VendorError as error:
            return Loser(options, f"calibration failed: {error}")
        return self._climb(options, plan, rungs, within_budgets)

    def _with_own_scales(self, options: Options, scheme: Scheme, within_budgets: bool) -> Winner | Loser | None:
        if not (arrival := self.trials.model.arrival) or not (own := with_own_scales(arrival, scheme)):
            return None
        plan = Plan(own.graph, scheme, {})
        result = self.trials.attempt(options, own.graph, within_budgets)
        result = at_every_size(
            self.trials, result, lambda other: adopted(other.arrival or arrival, scheme).graph, within_budgets
        )
        if isinstance(result, Loser):
            return result
        found = quantization_of(result.built.graph, plan, Rung(), 0)
        reason = why_mostly_float(found)
        return (
            Loser(options, reason) if reason else replace(result, quantization=found, notes=(*result.notes, own.note))
        )

    def _samples(self) -> Samples | None:
        graph, samples = self.trials.model.graph, self.trials.truth.calibration
        work = total_macs(graph) + _MACS_AN_ELEMENT * sum(node.output.size for node in graph.nodes)
        affordable = min(max(int(_AFFORDABLE_WORK / max(work, 1)), _FEWEST_CALIBRATING), _MOST_CALIBRATING)
        return samples and samples.spread(affordable)

    def _key(self, options: Options, scheme: Scheme) -> tuple[Scheme, Target | None, float]:
        floor = self.trials.min_sqnr_db  # there is none where a metric decides
        aim = floor if math.isfinite(floor) else self.trials.profile.accuracy.min_sqnr_db
        return scheme, options.target if is_tuned(options) else None, aim

    def _plan(self, options: Options, scheme: Scheme) -> tuple[Plan, list[Rung] | None]:
        if (key := self._key(options, scheme)) not in self._plans:
            graph = tuned_for(self.trials.model.graph, options)
            if samples := self._samples():
                _log.info("Calibrating on %d samples", len(samples))
                self._plans[key] = isolated(calibrate, graph, scheme, self.trials.truth.kinds, samples, key[2])
            else:
                self._plans[key] = Plan.uncalibrated(graph, scheme), [Rung()]
        return self._plans[key]

    def _climb(self, options: Options, plan: Plan, rungs: list[Rung], within_budgets: bool) -> Winner | Loser:
        """Start where calibration predicts that the floor holds, and go up by what the check still finds lacking."""
        floor = self.trials.min_sqnr_db
        height, tried = next_rung(rungs, -1, floor + _MARGIN_DB), -1
        for trial in range(1, _MOST_TRIALS + 1):
            result = self._try(options, plan, rungs[height], within_budgets)
            if isinstance(result, Loser) and result.budgets:
                lower = self._highest_that_fits(options, plan, rungs[tried + 1 : height])
                smaller = lower and self._try(options, plan, lower, within_budgets)
                return smaller if isinstance(smaller, Winner) else result
            if isinstance(result, Winner) or not result.comparison or height == len(rungs) - 1:
                break
            lacking = floor + _MARGIN_DB - result.comparison.highest_floor_db if math.isfinite(floor) else 0
            wanted = rungs[height].sqnr_db + max(lacking, 0) + 2.0 ** (trial - 2)
            tried, height = height, next_rung(rungs, height, wanted) if trial < _MOST_TRIALS - 1 else len(rungs) - 1
        return result

    def _highest_that_fits(self, options: Options, plan: Plan, rungs: list[Rung]) -> Rung | None:
        def too_big(rung: Rung) -> bool:
            return not self.trials.fits(options, plan.quantized(rung.lifted))

        if not rungs or too_big(rungs[0]):
            return None
        return rungs[bisect.bisect_left(rungs, True, 1, key=too_big) - 1]

    def _try(self, options: Options, plan: Plan, rung: Rung, within_budgets: bool) -> Winner | Loser:
        _log.info("Trying %s with %d layers lifted", options.precision, len(rung.lifted))
        fitted = partial(fitted_to_arithmetic, options=options)
        result = self.trials.attempt(options, fitted(plan.quantized(rung.lifted)), within_budgets)
        result = at_every_size(
            self.trials, result, lambda model: fitted(quantized_alike(plan, rung.lifted, model.graph)), within_budgets
        )
        if isinstance(result, Winner):
            found = quantization_of(result.built.graph, plan, rung, len(self._samples() or ()))
            reason = why_mostly_float(found)
            return Loser(options, reason) if reason else replace(result, quantization=found, plan=(plan, rung.lifted))
        if result.accuracy and rung.noisiest:
            lifted = f"with {len(rung.lifted)} layers lifted, " if rung.lifted else ""
            return replace(result, reason=f"{result.reason}; {lifted}most noise comes from {rung.noisiest.origin}")
        if result.accuracy and not self.trials.truth.calibration:
            return replace(result, reason=f"{result.reason}; with `--samples` its weights would be rounded better")
        return result
