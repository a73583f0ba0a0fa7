"""From the user's model and samples to what every device's trials start from: the graph and the truth, at each size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgekit.bundle.signature import first_outside, range_text
from edgekit.converters.base import Candidate
from edgekit.errors import InputError
from edgekit.graph.decisions import survey_range
from edgekit.graph.domains import with_domains
from edgekit.graph.image_input import with_image_input
from edgekit.graph.importer import Imported
from edgekit.graph.intervals import Interval, interval_of
from edgekit.graph.ir import Domain
from edgekit.planning.exactness import Exactness
from edgekit.planning.operators import load_or_explain
from edgekit.planning.variants import Variant, Variants
from edgekit.samples import LabelsOption, Preparation, SampleFiles, Samples, fit_samples, plan_image_input
from edgekit.samples.image_input import ImageInput
from edgekit.samples.resizing import OpenAxes
from edgekit.source.detector import MOST_ROWS, USUAL_ROWS
from edgekit.source.model import Signatures, Source
from edgekit.source.pixels import implied_pixels
from edgekit.source.signature import Inputs
from edgekit.source.states import check_states
from edgekit.tensors import shapes_text
from edgekit.verification.evidence import with_evidence
from edgekit.verification.metric import Goal, bind
from edgekit.verification.reference_data import Original, record_reference, set_apart, with_calibration


@dataclass(frozen=True)
class Evidence:
    """What the model is to be judged on."""

    found: SampleFiles | None
    preparation: Preparation
    labels: LabelsOption | None
    goal: Goal | None


def prepare(source: Source, signatures: Signatures, evidence: Evidence, allowed: Sequence[Candidate]) -> Variants:
    calibrating = any(candidate.precision != "fp32" for candidate in allowed)
    signatures, deciders = survey_range(source, signatures)
    variants = []
    for inputs in signatures.each:
        is_largest = inputs is signatures.largest
        try:
            variants.append(_variant(source, inputs, signatures.open_axes, evidence, allowed, calibrating, is_largest))
        except InputError as error:
            if len(signatures.each) == 1:
                raise
            step = "; a range may need a step, as in `32..640:32`" * bool(signatures.ranges)
            raise InputError(f"at {shapes_text(inputs.shapes)}, {error.message}", error.hint + step) from error
    if rows := _rows_for_the_samples(variants):
        roomier = replace(signatures, each=[replace(inputs, most_detections=rows) for inputs in signatures.each])
        return prepare(source, roomier, evidence, allowed)
    exactness = Exactness([variant.model for variant in variants], allowed)
    return Variants(tuple(variants), signatures.each.index(signatures.largest), exactness, signatures.ranges, deciders)


def _rows_for_the_samples(variants: Sequence[Variant]) -> int | None:
    """More rows than a detector has by default, if the samples show that it would lose detections."""
    chosen = (
        reference for model, reference in variants if not model.inputs.most_detections and not reference.generated
    )
    found = max((reference.detector.most_found for reference in chosen if reference.detector), default=0)
    return min(2 * found, MOST_ROWS) if found > USUAL_ROWS else None


def _variant(
    source: Source,
    inputs: Inputs,
    open_axes: OpenAxes,
    evidence: Evidence,
    allowed: Sequence[Candidate],
    calibrating: bool,
    is_largest: bool,
) -> Variant:
    image, samples = _samples(source, inputs, open_axes, evidence)
    model = with_image_input(load_or_explain(source, inputs, allowed), image)
    check_states(inputs.states, model.inputs.specs, model.outputs)
    model = _with_sampled_ranges(model, samples)
    original = Original(source.located.path, source.cut, image, source.detector)
    checked, calibration = set_apart(samples, model, calibrating)
    reference = record_reference(original, model, checked)
    if evidence.goal and checked:
        reference = replace(reference, metric=bind(evidence.goal, checked, reference.outputs))
    if calibration and is_largest:  # one calibration serves all sizes
        reference = with_calibration(reference, model, calibration)
    reference = with_evidence(reference, model)
    return Variant(replace(model, outputs=reference.output_specs(model.outputs)), reference)


def _with_sampled_ranges(model: Imported, samples: Samples | None) -> Imported:
    """Raises InputError for a sample outside `--input-range`."""
    graph, declared = model.graph, model.inputs.value_ranges
    has_integers = any(x.dtype.kind in "iu" for node in graph.nodes for x in (*node.inputs, *node.outputs))
    # Photos and recordings are slow to read, and bounded.
    if not samples or not (declared or (not samples.preprocessing and (has_integers or model.needs_fp64))):
        return model
    seen: dict[str, Interval] = {}
    for sample in samples:
        for name, array in sample.items():
            span = interval_of(array[np.isfinite(array)])
            seen[name] = span.join(seen.get(name, span))
            if name in declared and (stray := first_outside(array, declared[name])) is not None:
                message = f"a sample of `{name}` holds {stray}, outside `--input-range` {range_text(declared[name])}"
                raise InputError(message, "widen the range, or leave that sample out")
    domains = {name: Domain(declared.get(name), seen.get(name)) for name in graph.inputs}
    prequantized = model.prequantized and replace(
        model.prequantized, graph=with_domains(model.prequantized.graph, domains)
    )
    return replace(model, graph=with_domains(graph, domains), prequantized=prequantized)


def _samples(
    source: Source, inputs: Inputs, open_axes: OpenAxes, evidence: Evidence
) -> tuple[ImageInput | None, Samples | None]:
    fed = {name: spec for name, spec in inputs.specs.items() if name not in inputs.states.values()}
    implied = implied_pixels(source.proto.graph)
    image = plan_image_input(fed, evidence.preparation, implied)
    if not evidence.found:
        return image, None
    return image, fit_samples(evidence.found, fed, evidence.preparation, evidence.labels, implied, image, open_axes)
