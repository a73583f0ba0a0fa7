"""Records a model's reference data: on held-out samples, on calibration samples, and on probes beyond all samples."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial

import numpy as np

from edgekit.errors import InputError
from edgekit.graph.analyses.outputs import describe_outputs
from edgekit.graph.imported import Imported
from edgekit.isolation import VendorError
from edgekit.samples import Samples
from edgekit.samples.padding import Padder, spread_share
from edgekit.spill import spill
from edgekit.tensors import Tensors, has_nan
from edgekit.verification.evaluators import Evaluator
from edgekit.verification.evaluators.boxes import BoxEvaluator, SuppressionEvaluator
from edgekit.verification.evaluators.detections import DetectionEvaluator
from edgekit.verification.evaluators.lengths import LengthEvaluator
from edgekit.verification.evaluators.metric import Goal, bind_metric
from edgekit.verification.evaluators.stream import StreamEvaluator
from edgekit.verification.evaluators.tensors import TensorEvaluator
from edgekit.verification.generated import generate_inputs
from edgekit.verification.own_rounding import record_other_roundings, with_own_rounding
from edgekit.verification.padded_original import CapacityError
from edgekit.verification.probes import jitter
from edgekit.verification.reference_data import FEWEST_SAMPLES, Original, ProbeInput, ReferenceData, affordable_count

_MOST_RECHECKED, _RECHECKED_MACS = 256, 40e9
_JITTERS = 2
_log = logging.getLogger(__name__)


def record_reference(
    original: Original,
    model: Imported,
    samples: Samples | None,
    goal: Goal | None,
    calibrating: bool,
    is_largest: bool,
    min_score: float | None = None,
) -> ReferenceData:
    """`calibrating` sets most samples apart for that. Only the largest size keeps them, and serves the others."""
    feeder = StreamEvaluator() if model.inputs.states else TensorEvaluator()
    others: list[Evaluator] = [LengthEvaluator()] * bool(model.varying)
    others += _detection_evaluators(original, model, min_score)
    held_out, calibration = feeder.split_samples(model, samples, calibrating) if samples else (None, None)
    _log.info("Running the original")
    with _blame_inputs(generated=not held_out):
        reference = _record_held_out(ReferenceData(original, model, (feeder, *others)), held_out)
        if goal and held_out:
            metric = bind_metric(goal, held_out, reference.outputs, model.padding)
            reference = replace(reference, evaluators=(*reference.evaluators, metric))
        if calibration and is_largest:
            reference = feeder.with_calibration(reference, calibration)
        _log.info("Probing the original beyond the samples")
        return with_own_rounding(_with_kinds(_with_probes(reference)))


def _detection_evaluators(original: Original, model: Imported, min_score: float | None) -> Iterator[Evaluator]:
    """Only the task of detection has a `min_score`."""
    if (layout := model.detections) and (names := original.detector):
        yield SuppressionEvaluator(layout, names, min_score) if min_score else DetectionEvaluator(layout, names)
    if min_score:
        yield BoxEvaluator(min_score, suppresses=bool(original.detector))


@contextmanager
def _blame_inputs(generated: bool) -> Iterator[None]:
    try:
        yield
    except CapacityError as error:
        raise InputError(f"on {'a generated input' if generated else 'a sample'}, {error}", error.hint) from None
    except VendorError as error:
        if generated:
            where, hint = "generated inputs", "give `--samples` with inputs that it accepts"
        else:
            where, hint = "the samples", "check the samples' values, such as indices"
        raise InputError(f"the original model does not run on {where}: {error}", hint) from error


def _record_held_out(blank: ReferenceData, samples: Samples | None) -> ReferenceData:
    """On the samples, or else on the first set of generated inputs that gives no NaN, or that runs at all."""
    model, first, failures = blank.model, None, []
    generated = generate_inputs(model.graph, model.inputs.specs, model.inputs.value_ranges)
    generated = map(partial(_with_lengths, blank.padder), generated) if model.varying else generated
    for inputs in [spill(samples)] if samples else generated:
        try:
            reference = blank.record(blank.evaluators[0].arrange(model, inputs, samples), samples)
        except VendorError as error:
            failures.append(error)
            continue
        if not any(map(has_nan, reference.outputs)):
            return reference
        first = first or reference
    if not first:
        raise failures[0]
    return first


def _with_lengths(padder: Padder, generated: list[Tensors]) -> list[Tensors]:
    """The first fills its capacities."""
    shortened = (padder.stretch(padder.visible(feed), spread_share(turn)) for turn, feed in enumerate(generated))
    return [padder.pad(sample, turn) for turn, sample in enumerate(shortened)]


def _with_probes(reference: ReferenceData) -> ReferenceData:
    """And with the calibration samples to check again, which run in the same process."""
    calibration = None if reference.rechecked else reference.calibration
    again = _pick_rechecked(calibration, reference.model) if calibration else []
    probes = dict(reference.evaluators[0].make_probes(reference))
    # The first must run, and shows that the engine does.
    first, *others = reference.record_each([again or [reference.inputs[0]], *probes.values()])
    found = tuple(
        ProbeInput(name, own, cache(partial(_record_jittered, own, reference.generated)))
        for name, own in zip(probes, others, strict=True)
        if own
    )
    return replace(reference, rechecked=first if again else reference.rechecked, probes=found)


def _with_kinds(reference: ReferenceData) -> ReferenceData:
    runs = [*reference.outputs, *(reference.rechecked.outputs if reference.rechecked else ())]
    if len(runs) < FEWEST_SAMPLES and reference.probes:  # too few to tell an offset from what varies
        runs += [
            run
            for run in reference.probes[0].reference.outputs
            if all(np.isfinite(x).all() and x.shape == runs[0][name].shape for name, x in run.items())
        ]
    runs = [{name: reference.comparable(name, run) for name in run} for run in runs]
    kinds = describe_outputs(reference.model.graph, runs, not reference.generated)
    for name, axis in (pair for length in reference.model.padding.outputs for pair in length.axes):
        if name in kinds and axis == runs[0][name].ndim - 1:  # its repeats would tie with its best score
            kinds[name] = kinds[name]._replace(scores=None)
    if any(isinstance(evaluator, BoxEvaluator) for evaluator in reference.evaluators):
        kinds["scores"] = kinds["scores"]._replace(scores=None, has_threshold=True)
    return replace(reference, kinds=kinds)


def _pick_rechecked(samples: Samples, model: Imported) -> Sequence[Tensors]:
    """Where not all are affordable: the quietest and the loudest, and the rest spread evenly."""
    count = affordable_count(model, (FEWEST_SAMPLES, _MOST_RECHECKED), _RECHECKED_MACS)
    if len(samples) <= count:
        return spill(samples)
    samples = samples.spread(_MOST_RECHECKED)
    loudness = [sum(float(np.std(x, dtype=np.float64)) for x in sample.values()) for sample in samples]
    even = np.linspace(0, len(samples) - 1, count - 2).round().astype(int)
    return spill(samples.subset(np.unique([np.argmin(loudness), np.argmax(loudness), *even])))


def _record_jittered(probe: ReferenceData, generated: bool) -> list[ReferenceData]:
    rng, frames = np.random.default_rng(0), list(probe.feeds())
    moved = [spill(jitter(probe.model.graph, frame, rng) for frame in frames) for _ in range(_JITTERS)]
    with _blame_inputs(generated):
        return [run for run in probe.record_each([frames, *moved])[1:] if run] + [*record_other_roundings(probe)]
