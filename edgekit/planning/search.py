"""Finds the build of one candidate that holds: quantized as far as the floor allows."""

import bisect
import logging
import math
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from edgekit.converters.base import Candidate, is_tuned, scheme_of, tune_for, why_unwritable
from edgekit.graph.analysis import total_macs
from edgekit.isolation import VendorError, isolated
from edgekit.planning.every_size import at_every_size
from edgekit.planning.fitting import fitted_to_arithmetic
from edgekit.planning.half_search import HalfSearch
from edgekit.planning.shares import quantization_of, why_mostly_float, with_own_scales
from edgekit.planning.trials import Loser, Trials, Winner
from edgekit.quantization.calibration import calibrate, rank_layers
from edgekit.quantization.plan import QuantizationPlan, sharing_weights
from edgekit.quantization.prequantized import keep_own_scales
from edgekit.quantization.scheme import Scheme
from edgekit.quantization.sensitivity import PrecisionMix, next_mix
from edgekit.quantization.transfer import quantized_alike
from edgekit.samples import Samples
from edgekit.targets import Target
from edgekit.verification.reference_data import FEWEST_SAMPLES

_MOST_TRIALS = 7
_MARGIN_DB = 1.0  # above the floor, since what other samples may give lies below the prediction
_AFFORDABLE_WORK = 300e9  # MACs in one pass over the calibration samples
_MACS_AN_ELEMENT = 40  # about what it costs to observe one
_FEWEST_CALIBRATING, _MOST_CALIBRATING = 8, 256
_log = logging.getLogger(__name__)

Plans = dict[
    tuple[Scheme, Target | None, float], tuple[QuantizationPlan, list[PrecisionMix] | None]
]  # by scheme, tuning and aim


@dataclass
class Search:
    trials: Trials
    _plans: Plans = field(default_factory=dict)  # routes often share a scheme

    @cached_property
    def _half(self) -> HalfSearch:
        return HalfSearch(self.trials)

    def ruled_out(self, candidate: Candidate) -> Loser | None:
        """Before any work is done."""
        if reason := why_unwritable(candidate) or (self.trials.variants and self.trials.variants.why_not_on(candidate)):
            return Loser(candidate, reason)
        if missing := self.trials.missing_runtime(candidate):
            return missing
        scheme = scheme_of(candidate)
        return None if not scheme or self.trials.model.prequantized else self._cannot_quantize(candidate, scheme)

    def _cannot_quantize(self, candidate: Candidate, scheme: Scheme) -> Loser | None:
        if not sharing_weights(scheme.prepared(self.trials.model.graph), scheme):
            return Loser(candidate, f"the model has no weights that {candidate.target} can quantize")
        if scheme.computed and not self.trials.reference.calibration:
            reason = f"it is calibrated on real inputs: give `--samples` with more than {FEWEST_SAMPLES}, ideally 50"
            return Loser(candidate, f"{reason}, for a model about a quarter of fp32's size and usually faster")
        return None

    def attempt(self, candidate: Candidate, *, within_budgets: bool = True) -> Winner | Loser:
        """For a candidate that is not ruled out. The build is right on this machine's CPU."""
        if candidate.precision == "fp16":
            return self._half.attempt(candidate, within_budgets)
        if not (scheme := scheme_of(candidate)):
            result = self.trials.attempt(candidate, self.trials.model.graph, within_budgets, locate=True)
            return at_every_size(self.trials, result, lambda model: model.graph, within_budgets)
        if self.trials.model.prequantized and (
            found := self._with_own_scales(candidate, scheme, within_budgets)
            or self._cannot_quantize(candidate, scheme)
        ):
            return found
        try:
            plan, mixes = self._plan(candidate, scheme)
            if not mixes:
                unlifted = self._try(candidate, plan, PrecisionMix(), within_budgets)
                if isinstance(unlifted, Winner) or not unlifted.comparison:
                    return unlifted
                _log.info("Ranking the layers by their noise")
                ranked = isolated(rank_layers, plan, self.trials.reference.kinds, self._samples() or ())
                plan, mixes = self._plans[self._key(candidate, scheme)] = ranked
        except VendorError as error:
            return Loser(candidate, f"calibration failed: {error}")
        return self._climb(candidate, plan, mixes, within_budgets)

    def _with_own_scales(self, candidate: Candidate, scheme: Scheme, within_budgets: bool) -> Winner | Loser | None:
        if not (prequantized := self.trials.model.prequantized) or not (own := with_own_scales(prequantized, scheme)):
            return None
        plan = QuantizationPlan(own.graph, scheme, {})
        result = self.trials.attempt(candidate, own.graph, within_budgets)
        result = at_every_size(
            self.trials,
            result,
            lambda other: keep_own_scales(other.prequantized or prequantized, scheme).graph,
            within_budgets,
        )
        if isinstance(result, Loser):
            return result
        found = quantization_of(result.built.graph, plan, PrecisionMix(), 0)
        reason = why_mostly_float(found)
        return (
            Loser(candidate, reason) if reason else replace(result, quantization=found, notes=(*result.notes, own.note))
        )

    def _samples(self) -> Samples | None:
        graph, samples = self.trials.model.graph, self.trials.reference.calibration
        work = total_macs(graph) + _MACS_AN_ELEMENT * sum(node.output.size for node in graph.nodes)
        affordable = min(max(int(_AFFORDABLE_WORK / max(work, 1)), _FEWEST_CALIBRATING), _MOST_CALIBRATING)
        return samples and samples.spread(affordable)

    def _key(self, candidate: Candidate, scheme: Scheme) -> tuple[Scheme, Target | None, float]:
        floor = self.trials.min_sqnr_db  # there is none where a metric decides
        aim = floor if math.isfinite(floor) else self.trials.profile.accuracy.min_sqnr_db
        return scheme, candidate.target if is_tuned(candidate) else None, aim

    def _plan(self, candidate: Candidate, scheme: Scheme) -> tuple[QuantizationPlan, list[PrecisionMix] | None]:
        if (key := self._key(candidate, scheme)) not in self._plans:
            graph = tune_for(self.trials.model.graph, candidate)
            if samples := self._samples():
                _log.info("Calibrating on %d samples", len(samples))
                self._plans[key] = isolated(calibrate, graph, scheme, self.trials.reference.kinds, samples, key[2])
            else:
                self._plans[key] = QuantizationPlan.uncalibrated(graph, scheme), [PrecisionMix()]
        return self._plans[key]

    def _climb(
        self, candidate: Candidate, plan: QuantizationPlan, mixes: list[PrecisionMix], within_budgets: bool
    ) -> Winner | Loser:
        """Start where calibration predicts that the floor holds, and go up by what the check still finds lacking."""
        floor = self.trials.min_sqnr_db
        height, tried = next_mix(mixes, -1, floor + _MARGIN_DB), -1
        for trial in range(1, _MOST_TRIALS + 1):
            result = self._try(candidate, plan, mixes[height], within_budgets)
            if isinstance(result, Loser) and result.budgets:
                lower = self._highest_that_fits(candidate, plan, mixes[tried + 1 : height])
                smaller = lower and self._try(candidate, plan, lower, within_budgets)
                return smaller if isinstance(smaller, Winner) else result
            if isinstance(result, Winner) or not result.comparison or height == len(mixes) - 1:
                break
            lacking = floor + _MARGIN_DB - result.comparison.highest_floor_db if math.isfinite(floor) else 0
            wanted = mixes[height].sqnr_db + max(lacking, 0) + 2.0 ** (trial - 2)
            tried, height = height, next_mix(mixes, height, wanted) if trial < _MOST_TRIALS - 1 else len(mixes) - 1
        return result

    def _highest_that_fits(
        self, candidate: Candidate, plan: QuantizationPlan, mixes: list[PrecisionMix]
    ) -> PrecisionMix | None:
        def too_big(mix: PrecisionMix) -> bool:
            return not self.trials.fits(candidate, plan.quantized(mix.promoted))

        if not mixes or too_big(mixes[0]):
            return None
        return mixes[bisect.bisect_left(mixes, True, 1, key=too_big) - 1]

    def _try(
        self, candidate: Candidate, plan: QuantizationPlan, mix: PrecisionMix, within_budgets: bool
    ) -> Winner | Loser:
        _log.info("Trying %s with %d layers lifted", candidate.precision, len(mix.promoted))
        fitted = partial(fitted_to_arithmetic, candidate=candidate)
        result = self.trials.attempt(candidate, fitted(plan.quantized(mix.promoted)), within_budgets)
        result = at_every_size(
            self.trials, result, lambda model: fitted(quantized_alike(plan, mix.promoted, model.graph)), within_budgets
        )
        if isinstance(result, Winner):
            found = quantization_of(result.built.graph, plan, mix, len(self._samples() or ()))
            reason = why_mostly_float(found)
            return (
                Loser(candidate, reason) if reason else replace(result, quantization=found, plan=(plan, mix.promoted))
            )
        if result.accuracy and mix.noisiest:
            lifted = f"with {len(mix.promoted)} layers lifted, " if mix.promoted else ""
            return replace(result, reason=f"{result.reason}; {lifted}most noise comes from {mix.noisiest.origin}")
        if result.accuracy and not self.trials.reference.calibration:
            return replace(result, reason=f"{result.reason}; with `--samples` its weights would be rounded better")
        return result
