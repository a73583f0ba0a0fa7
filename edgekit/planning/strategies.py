"""Precision searches. A strategy tries recipes for one candidate, promoting more nodes each time, until one holds."""

import bisect
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from edgekit.converters.base import Candidate, arithmetic, format_of, is_tuned, scheme_of, tune_for
from edgekit.graph.analyses.cost import total_macs
from edgekit.graph.dump import dump_scope
from edgekit.graph.imported import Imported
from edgekit.graph.ir import Graph, Node
from edgekit.isolation import VendorError, isolated
from edgekit.planning.build import Build, BuildContext
from edgekit.planning.pipeline import build_recipe, fits_budgets
from edgekit.planning.recipe import Recipe, no_weights_rejection, own_scales_recipe
from edgekit.planning.rejections import AccuracyRejection, BudgetRejection, NeedsSamplesRejection, Rejection
from edgekit.planning.stages.accuracy import emulate_fp16, loses_much_in_fp16
from edgekit.quantization.calibration import calibrate, rank_layers
from edgekit.quantization.fp16.constants import with_small_masks
from edgekit.quantization.fp16.ranking import keep_in_fp32, rank_for_fp32
from edgekit.quantization.plan import QuantizationPlan, group_by_weights, quantize_with_plan, with_tied_nodes
from edgekit.quantization.scheme import Scheme
from edgekit.quantization.sensitivity import PrecisionMix, next_mix
from edgekit.samples import Samples
from edgekit.spill import spill
from edgekit.targets import describe_accelerator
from edgekit.verification.reference_data import FEWEST_SAMPLES

BuildRecipe = Callable[[Recipe], Build]  # raises a Rejection

_BROKEN_DB = 10.0  # below this, more is wrong than quantization's noise
_FP16_MARGINS_DB = (3, 9, 21, math.inf)  # above the floor, for each further try
_MOST_FP16_SAMPLES = 8
_MOST_QUANTIZED_BUILDS = 7
_MARGIN_DB = 1.0  # above the floor, since what other samples may give lies below the prediction
_AFFORDABLE_WORK = 300e9  # MACs in one pass over the calibration samples
_MACS_AN_ELEMENT = 40  # about what it costs to observe one
_FEWEST_CALIBRATING, _MOST_CALIBRATING = 8, 256
_HEAVY_WORK = _AFFORDABLE_WORK / 2  # from here on, a calibration or a check that is in vain costs minutes
_TRIAL_SAMPLES = 2
_HOPELESS_DB = 5.0  # below what is needed: more than further samples would gain
_SAFE_MARGIN_DB = 5.0  # the gates can lie so far below the prediction
_log = logging.getLogger(__name__)


def search_precision(context: BuildContext, candidate: Candidate) -> Build:
    """A build that is right on this machine's CPU. Repairs are kept only if the numbers hold with them."""
    floats = search_fp16 if candidate.precision == "fp16" else build_fp32
    strategy = search_quantized if scheme_of(candidate) else floats
    try:
        return strategy(context, candidate, partial(build_recipe, context))
    except Rejection as rejection:
        last, rejection.repaired = rejection.repaired, None  # the rejection is kept, and a recipe may hold a graph
        if not last or not _may_be_due_to_repairs(rejection, candidate):
            raise
        first_rejection = rejection.detach()
    try:  # the last recipe is the most precise, so it alone shows whether the repairs are to blame
        build_recipe(context, replace(last, repairs=False))
    except Rejection as rejection:
        raise rejection if isinstance(rejection, AccuracyRejection) else first_rejection from None
    return strategy(context, candidate, lambda recipe: build_recipe(context, replace(recipe, repairs=False)))


def _may_be_due_to_repairs(rejection: Rejection, candidate: Candidate) -> bool:
    if isinstance(rejection, AccuracyRejection) and rejection.comparison and scheme_of(candidate):
        return (rejection.comparison.worst_sqnr_db or 0) <= _BROKEN_DB
    return not isinstance(rejection, BudgetRejection)


def build_fp32(context: BuildContext, candidate: Candidate, build: BuildRecipe) -> Build:
    return build(Recipe(candidate))


def search_fp16(context: BuildContext, candidate: Candidate, build: BuildRecipe) -> Build:
    """Keeps nodes in fp32 until the build also holds in fp16 arithmetic, as phones compute it."""
    plain: Build | None = None
    last: Build | Rejection
    for recipe in _fp16_recipes(context, candidate):
        try:
            last = found = emulate_fp16(context, build(recipe))
        except AccuracyRejection as rejection:
            last = rejection.detach()
            continue
        if not (found.emulation and found.emulation.fault):
            return found
        plain = plain if recipe.promoted else found
    outcome = plain or last  # no promotion was enough, so a build without any is preferred
    if isinstance(outcome, Rejection):
        raise outcome
    if arithmetic(candidate) == "fp16":
        return outcome  # the accelerator's stages take the fault up, and may rescale it away
    assert outcome.emulation
    return outcome.with_notes(f"keep the runtime's fp16 arithmetic off: emulated in it, {outcome.emulation.fault}")


def _fp16_recipes(context: BuildContext, candidate: Candidate) -> Iterator[Recipe]:
    yield Recipe(candidate)
    if not format_of(candidate.target).mixes_in_fp32(candidate):
        return
    graph, mixes = context.model.cached(("fp32 ranking", context.calibrates), partial(_rank_for_fp32, context))
    index = -1 if mixes and mixes[0].promoted else 0
    for margin in _FP16_MARGINS_DB:
        if index < len(mixes) - 1:
            index = next_mix(mixes, index, max(context.floor_db, 0) + margin)
            promoted = tuple(node for node in graph.nodes if node in mixes[index].promoted)
            count = min(len(context.calibration or ()), _MOST_FP16_SAMPLES)
            mark = partial(_mark_fp32, context.largest.model, graph, promoted)
            yield Recipe(candidate, mark, promoted=promoted, calibration_samples=count)


def _rank_for_fp32(context: BuildContext) -> tuple[Graph, list[PrecisionMix]]:
    _log.info("Looking for the nodes that need fp32")
    graph, reference = with_small_masks(context.largest.model.graph), context.largest.reference
    samples = spill(context.calibration.spread(_MOST_FP16_SAMPLES)) if context.calibration else reference.inputs
    try:
        return isolated(rank_for_fp32, graph, reference.kinds, samples, reference.probe_inputs())
    except VendorError:
        return graph, []


def _mark_fp32(ranked: Imported, graph: Graph, promoted: Sequence[Node], model: Imported) -> Graph:
    """At another size than the ranked one, the nodes are found by their origins."""
    if model is ranked:
        return keep_in_fp32(graph, set(promoted))
    origins = {node.origin for node in promoted}
    return keep_in_fp32(model.graph, {node for node in model.graph.nodes if node.origin in origins})


def require_quantizable(context: BuildContext, candidate: Candidate, scheme: Scheme) -> None:
    def has_weights() -> bool:
        with dump_scope(f"{candidate}: screening"):
            return bool(group_by_weights(scheme.prepare_graph(context.largest.model.graph), scheme))

    if not context.model.cached(("has weights", scheme), has_weights):
        raise no_weights_rejection(candidate)
    if scheme.integer_ops and not context.calibration:
        raise NeedsSamplesRejection(
            f"it is calibrated on real inputs: give `--samples` with more than {FEWEST_SAMPLES}, ideally 50, "
            "for a model about a quarter of fp32's size and usually faster"
        )
    if scheme.integer_ops and (reason := context.largest.reference.why_not_calibrated()):
        raise Rejection(reason)


def search_quantized(context: BuildContext, candidate: Candidate, build: BuildRecipe) -> Build:
    scheme = scheme_of(candidate)
    assert scheme
    if context.largest.model.prequantized:
        if own := own_scales_recipe(context.largest.model, candidate, scheme):
            return build(own)
        require_quantizable(context, candidate, scheme)
    if describe_accelerator(candidate.accelerator).margin_db:
        build = partial(_build_with_margin, context, build)
    search = _QuantizedSearch(context, candidate, scheme, build, _pick_calibration_samples(context))
    try:
        search.give_up_if_hopeless()
        return search.run()
    except VendorError as error:
        raise Rejection(f"calibration failed: {error}") from None


def _build_with_margin(context: BuildContext, build: BuildRecipe, recipe: Recipe) -> Build:
    """A build that would only just miss the accelerator's margin is rejected now, while more can still be promoted."""
    found = build(recipe)
    margin = describe_accelerator(recipe.candidate.accelerator).margin_db
    worst = found.checks[found.size].with_margin(context.floor_db, margin)
    if not worst.fault:
        found = emulate_fp16(context, found)
        worst = worst if loses_much_in_fp16(context, found) else found.emulation or worst
    if worst.fault:
        raise AccuracyRejection(worst.fault + recipe.advice, found.accuracy, worst)
    return found


def _pick_calibration_samples(context: BuildContext) -> Samples | None:
    samples, work = context.calibration, _work_to_observe(context.largest.model.graph)
    affordable = min(max(int(_AFFORDABLE_WORK / max(work, 1)), _FEWEST_CALIBRATING), _MOST_CALIBRATING)
    return samples and samples.spread(affordable)


def _work_to_observe(graph: Graph) -> int:
    return total_macs(graph) + _MACS_AN_ELEMENT * sum(node.output.size for node in graph.nodes)


@dataclass(frozen=True)
class _QuantizedSearch:
    context: BuildContext
    candidate: Candidate
    scheme: Scheme
    build: BuildRecipe
    samples: Samples | None

    @property
    def _key(self) -> tuple[object, ...]:
        return self.scheme, self.candidate.target if is_tuned(self.candidate) else None, len(self.samples or ())

    @property
    def _is_heavy(self) -> bool:
        return _work_to_observe(self.context.largest.model.graph) * len(self.samples or ()) >= _HEAVY_WORK

    @property
    def _needed_db(self) -> float:
        return self.context.floor_db + describe_accelerator(self.candidate.accelerator).margin_db

    def give_up_if_hopeless(self) -> None:
        """A heavy model first tries int8 on a few samples. Both the prediction and the check must be far off."""
        is_optional = self.context.request.precision == "auto" and self.candidate.precision == "int8"
        if not (is_optional and self.samples and self._is_heavy and len(self.samples) >= _FEWEST_CALIBRATING):
            return
        trial = replace(self, samples=self.samples.spread(_TRIAL_SAMPLES))
        plan, mixes = self.context.model.cached(("calibration", *trial._key), trial._calibrate)
        if not mixes or mixes[-1].sqnr_db >= self._needed_db - _HOPELESS_DB:
            return
        try:
            self.build(trial._recipe(plan, mixes[-1]))
        except AccuracyRejection as rejection:
            if rejection.highest_floor_db < self._needed_db - _HOPELESS_DB:
                rejection.reason += f"; that is after calibrating on {_TRIAL_SAMPLES} samples, and "
                rejection.reason += f"`--precision int8` would use {len(self.samples)}"
                raise
        except Rejection:  # the full search knows what to do about any other
            pass

    def run(self) -> Build:
        key = self._key
        plan, mixes = self.context.model.cached(("calibration", *key), self._calibrate)
        if mixes:
            return self._promote(plan, mixes)
        try:  # weights alone seldom need a layer promoted, so they are ranked only then
            return self.build(self._recipe(plan, PrecisionMix()))
        except AccuracyRejection as rejection:
            unpromoted = rejection.detach()
        plan, mixes = self.context.model.cached(("ranking", *key), partial(self._rank, plan))
        self.context.model.results["calibration", *key] = plan, None  # the child sent a copy, and one is enough
        return self._promote(plan, mixes, unpromoted)

    def _calibrate(self) -> tuple[QuantizationPlan, list[PrecisionMix] | None]:
        """For all the devices at once, so it aims at the highest of their floors."""
        request, size = self.context.request, self.context.largest
        graph = tune_for(size.model.graph, self.candidate)
        if not self.samples:
            return QuantizationPlan.uncalibrated(graph, self.scheme), [PrecisionMix()]
        aim = request.min_sqnr
        aim = max(profile.accuracy.min_sqnr_db for profile in request.profiles) if aim is None else aim
        _log.info("Calibrating on %d samples", len(self.samples))
        is_padded = bool(size.model.padding.inputs or size.model.padding.outputs)
        return isolated(calibrate, graph, self.scheme, size.reference.kinds, self.samples, aim, is_padded)

    def _rank(self, plan: QuantizationPlan) -> tuple[QuantizationPlan, list[PrecisionMix]]:
        _log.info("Ranking the layers by their sensitivity")
        return isolated(rank_layers, plan, self.context.largest.reference.kinds, self.samples or ())

    def _promote(self, plan: QuantizationPlan, mixes: list[PrecisionMix], unpromoted: Rejection | None = None) -> Build:
        """Starts where the ranking predicts that the floor holds, and goes on by what the check still finds lacking."""
        floor, last = self.context.floor_db, len(mixes) - 1
        # CPUs have only slow kernels for 16 bits, so there a few more promoted layers are better than a second check.
        margin = _SAFE_MARGIN_DB if self.scheme.activation_bits > 8 and self._is_heavy else _MARGIN_DB
        tried, index, count = -1, next_mix(mixes, -1, self._needed_db + margin), 0
        while True:
            count += 1
            try:
                if unpromoted and not mixes[index].promoted:  # it has been built already
                    raise unpromoted
                return self.build(self._recipe(plan, mixes[index]))
            except BudgetRejection:
                with suppress(Rejection):
                    if smaller := self._largest_that_fits([self._recipe(plan, x) for x in mixes[tried + 1 : index]]):
                        return self.build(smaller)
                raise
            except AccuracyRejection as rejection:
                if index == last:
                    raise
                lacking = floor + _MARGIN_DB - rejection.highest_floor_db if math.isfinite(floor) else 0
            wanted = mixes[index].sqnr_db + max(lacking, 0) + 2.0 ** (count - 2)
            tried, index = index, next_mix(mixes, index, wanted) if count < _MOST_QUANTIZED_BUILDS - 1 else last

    def _largest_that_fits(self, recipes: list[Recipe]) -> Recipe | None:
        if not recipes or not fits_budgets(self.context, recipes[0]):
            return None
        return recipes[bisect.bisect_left(recipes, True, 1, key=lambda x: not fits_budgets(self.context, x)) - 1]

    def _recipe(self, plan: QuantizationPlan, mix: PrecisionMix) -> Recipe:
        def quantize(model: Imported) -> Graph:
            if model is not self.context.largest.model:
                return quantize_with_plan(plan, mix.promoted, model.graph)
            _log.info("Trying %s with %d layers promoted", self.candidate.precision, len(mix.promoted))
            return plan.quantize(mix.promoted)

        advice = "" if self.samples else f"; more than {FEWEST_SAMPLES} `--samples` would round its weights better"
        if mix.noisiest:
            promoted = f"with {len(mix.promoted)} layers in a higher precision, " * bool(mix.promoted)
            advice = f"; {promoted}most noise comes from {mix.noisiest.origin}"
        nodes = tuple(filter(with_tied_nodes(plan.graph, mix.promoted).__contains__, plan.graph.nodes))
        return Recipe(self.candidate, quantize, plan, nodes, len(self.samples or ()), advice=advice)
