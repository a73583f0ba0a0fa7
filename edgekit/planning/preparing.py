"""From the user's model and samples to what every device's trials start from: the graph and the truth, at each size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from edgekit.converters.base import Options
from edgekit.errors import InputError
from edgekit.graph.image_input import with_image_input
from edgekit.planning.operators import load_or_explain
from edgekit.planning.variants import Variant, Variants
from edgekit.samples import LabelsOption, Preparation, SampleFiles, Samples, fit_samples, plan_image_input
from edgekit.samples.image_input import ImageInput
from edgekit.samples.resizing import OpenAxes
from edgekit.source.model import Signatures, Source
from edgekit.source.pixels import implied_pixels
from edgekit.source.signature import Inputs
from edgekit.source.states import check_states
from edgekit.tensors import shapes_text
from edgekit.verification.evidence import with_evidence
from edgekit.verification.metric import Goal, bind
from edgekit.verification.truth import Original, establish_truth, set_apart, with_calibration


@dataclass(frozen=True)
class Evidence:
    """What the model is to be judged on."""

    found: SampleFiles | None
    preparation: Preparation
    labels: LabelsOption | None
    goal: Goal | None


def prepare(source: Source, signatures: Signatures, evidence: Evidence, allowed: Sequence[Options]) -> Variants:
    calibrating = any(options.precision != "fp32" for options in allowed)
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
    return Variants(tuple(variants), signatures.each.index(signatures.largest), signatures.ranges)


def _variant(
    source: Source,
    inputs: Inputs,
    open_axes: OpenAxes,
    evidence: Evidence,
    allowed: Sequence[Options],
    calibrating: bool,
    is_largest: bool,
) -> Variant:
    image, samples = _samples(source, inputs, open_axes, evidence)
    model = with_image_input(load_or_explain(source, inputs, allowed), image)
    check_states(inputs.states, model.inputs.specs, model.outputs)
    original = Original(source.located.path, source.cut, image, source.detector)
    checked, calibration = set_apart(samples, model, calibrating)
    truth = establish_truth(original, model, checked)
    if evidence.goal and checked:
        truth = replace(truth, metric=bind(evidence.goal, checked, truth.outputs))
    if calibration and is_largest:  # one calibration serves all sizes
        truth = with_calibration(truth, model, calibration)
    truth = with_evidence(truth, model)
    return Variant(replace(model, outputs=truth.output_specs(model.outputs)), truth)


def _samples(
    source: Source, inputs: Inputs, open_axes: OpenAxes, evidence: Evidence
) -> tuple[ImageInput | None, Samples | None]:
    fed = {name: spec for name, spec in inputs.specs.items() if name not in inputs.states.values()}
    implied = implied_pixels(source.proto.graph)
    image = plan_image_input(fed, evidence.preparation, implied)
    if not evidence.found:
        return image, None
    return image, fit_samples(evidence.found, fed, evidence.preparation, evidence.labels, implied, image, open_axes)
