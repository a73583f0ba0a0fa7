"""The inputs to check on, and what the original model makes of them."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from edgekit.bundle.preprocessing import Preprocessing
from edgekit.errors import InputError
from edgekit.frontends.base import Detector, ModelFile
from edgekit.graph.analyses.cost import total_macs
from edgekit.graph.analyses.outputs import OutputKind, describe_outputs
from edgekit.graph.imported import Imported
from edgekit.graph.ir import Graph
from edgekit.isolation import VendorError
from edgekit.reference.accuracy import is_faint
from edgekit.samples import Samples
from edgekit.samples.dataset import split_sequences, with_frames
from edgekit.samples.image_input import ImageInput
from edgekit.spill import spill
from edgekit.tensors import Array, Spec, Tensors, has_nan
from edgekit.verification.detections import DetectorReference, padded_runs, probes_for
from edgekit.verification.generated import generated_inputs
from edgekit.verification.metric import Metric

FEWEST_SAMPLES, _MOST_SAMPLES = 4, 32
_AFFORDABLE_MACS = 10e9  # between those counts, as many samples as this much work and memory allow
_AFFORDABLE_BYTES = 50e6
_MOST_HELD_OUT = (16, 256)  # when calibrating: a quarter of the samples, up to what memory allows between these
_FRAMES, _GENERATED_FRAMES = (64, 4000), 64  # of a stream: as many as memory and work allow between these
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Original:
    file: ModelFile
    image: ImageInput | None = None  # the inputs are then pixels, which NumPy prepares for it
    detector: Detector | None = None

    def run(
        self,
        inputs: Iterable[Tensors],
        constants: Tensors,
        probes: Sequence[str] = (),
        states: Mapping[str, str] | None = None,
        required: int | None = None,
    ) -> tuple[str, list[Tensors]]:
        feeds = spill((self.image.to_original_input(sample) if self.image else sample) | constants for sample in inputs)
        return self.file.run(feeds, probes, states, required)


class ProbeInput(NamedTuple):
    """An input beyond the samples, or for a stream a short sequence."""

    name: str
    reference: "ReferenceData"
    jittered: Callable[
        [], list["ReferenceData"]
    ]  # the same, moved by a rounding error; it runs the original when first called


@dataclass(frozen=True)
class ReferenceData:
    original: Original
    constants: Tensors
    inputs: Sequence[Tensors]  # a stream's frames hold the states that the original reached
    outputs: list[Tensors]
    engine: str
    samples: Samples | None  # those that `inputs` holds, unless they were generated
    calibration: Samples | None = None  # other samples than those
    metric: Metric | None = None
    states: Mapping[str, str] = field(default_factory=dict)
    starts: tuple[int, ...] = ()  # of a stream's sequences
    detector: DetectorReference | None = None
    rechecked: "ReferenceData | None" = None  # on some of the calibration samples
    probes: tuple[ProbeInput, ...] = ()
    kinds: Mapping[str, OutputKind] = field(default_factory=dict)  # of the float outputs
    is_excerpt: bool = False  # too few of the samples to say anything of others

    @property
    def generated(self) -> bool:
        return self.samples is None

    @property
    def preprocessing(self) -> Preprocessing | None:
        image = self.original.image
        return image.app_preprocessing if image else self.samples.preprocessing if self.samples else None

    def feeds(self) -> Iterator[Tensors]:
        """What a build is given. Within a sequence it must find its own states."""
        for index, sample in enumerate(self.inputs):
            own = self.states.values() if self.starts and index not in self.starts else ()
            yield {name: array for name, array in sample.items() if name not in own}

    def only(self, picks: Sequence[int]) -> "ReferenceData":
        """Those inputs, each by itself."""
        detector = self.detector and replace(self.detector, candidates=[self.detector.candidates[i] for i in picks])
        inputs, outputs = [self.inputs[i] for i in picks], [self.outputs[i] for i in picks]
        alone = replace(self, metric=None, starts=(), rechecked=None, probes=(), is_excerpt=True)
        return replace(alone, inputs=inputs, outputs=outputs, detector=detector)

    def before_suppression(self, graph: Graph) -> "ReferenceData":
        """A detector's truth for `graph`, which ends in its boxes and scores."""

        def front(reference: ReferenceData) -> ReferenceData:
            assert reference.detector
            return replace(
                reference, outputs=reference.detector.candidates, metric=None, detector=None, starts=(), states={}
            )

        def probed(probe: ProbeInput) -> ProbeInput:
            return ProbeInput(probe.name, front(probe.reference), lambda: [*map(front, probe.jittered())])

        reference, rechecked = front(self), self.rechecked and front(self.rechecked)
        kinds = describe_outputs(
            graph, [*reference.outputs, *(rechecked.outputs if rechecked else ())], not self.generated
        )
        return replace(reference, rechecked=rechecked, probes=tuple(map(probed, self.probes)), kinds=kinds)

    def probed_inputs(self) -> list[Tensors]:
        """The first and last frame of each probe, with their states."""
        return [own.inputs[index] for _, own, _ in self.probes for index in {0, len(own.inputs) - 1}]

    def probe(self, names: Sequence[str]) -> list[Tensors]:
        """The original's inner tensors, on the same inputs."""
        return self.original.run(self.inputs, self.constants, names)[1]

    def output_specs(self, expected: Mapping[str, Spec]) -> dict[str, Spec]:
        """The outputs in the types that the original really gives, whatever its file declares."""
        return {name: spec._replace(dtype=self.outputs[0][name].dtype) for name, spec in expected.items()}

    def most_telling(self) -> int:
        """The first input that leaves the fewest outputs faint, or has most detections. For a stream, a first frame."""
        if self.detector:
            return int(np.argmax([run[self.detector.layout.count].item() for run in self.outputs]))
        return min(self.starts or range(len(self.outputs)), key=lambda i: sum(map(is_faint, self.outputs[i].values())))

    def notes(self) -> Iterator[str]:
        yield from self.samples.notes if self.samples else ()
        yield from self.metric.notes if self.metric else ()
        yield from self.detector.notes() if self.detector else ()
        if self.generated:
            yield "checked on generated inputs; `--samples` checks on your real data"
            inputs = {name: stacked(self.inputs, name) for name in self.inputs[0]}
            if flags := [f"`{name}`" for name, x in inputs.items() if x.dtype.kind in "iu" and x.max(initial=0) <= 1]:
                yield f"only 0 and 1 were tried for {', '.join(flags)}"
        for name in [name for name in self.outputs[0] if not self.detector or name not in self.detector.layout.outputs]:
            if is_faint(values := stacked(self.outputs, name)) or (values.size and not np.isfinite(values).any()):
                yield f"`{name}` is barely checked: it is near zero, constant or not finite on every input tried"


def stacked(runs: Sequence[Tensors], name: str) -> Array:
    return np.stack([run[name] for run in runs])


def record_reference(original: Original, model: Imported, samples: Samples | None) -> ReferenceData:
    """On all the samples given, or else on generated inputs."""
    _log.info("Running the original")
    attempts = (
        [spill(samples)] if samples else generated_inputs(model.graph, model.inputs.specs, model.inputs.value_ranges)
    )
    first: ReferenceData | None = None
    failure = None
    for inputs in attempts:
        try:
            reference = (_of_a_stream if model.inputs.states else _of_samples)(original, model, inputs, samples)
        except VendorError as error:
            failure = failure or error
            continue
        if not any(map(has_nan, reference.outputs)):
            return reference
        first = first or reference
    if first:
        return first
    where = "the samples" if samples else "generated inputs"
    hint = "check the samples' values, such as indices" if samples else "give `--samples` with inputs that it accepts"
    raise InputError(f"the original model does not run on {where}: {failure}", hint)


def _of_samples(
    original: Original, model: Imported, inputs: Sequence[Tensors], samples: Samples | None
) -> ReferenceData:
    engine, outputs = _run(original, model, inputs)
    return _truth(ReferenceData(original, model.inputs.constants, inputs, outputs, engine, samples), model)


def _of_a_stream(
    original: Original, model: Imported, inputs: Sequence[Tensors], samples: Samples | None
) -> ReferenceData:
    states, specs = model.inputs.states, model.inputs.specs
    zeros = {name: np.zeros(specs[name].shape, specs[name].dtype) for name in states.values()}
    starts = samples.starts if samples else (0,)
    given = inputs if samples else list(inputs) * (_GENERATED_FRAMES // len(inputs))
    frames = spill(
        {name: array for name, array in frame.items() if name not in zeros} | (zeros if index in starts else {})
        for index, frame in enumerate(given)
    )
    return replace(_of_samples(original, model, frames, samples), starts=starts)


def run_sequences(
    like: ReferenceData, model: Imported, frames: Sequence[Tensors], spans: Sequence[range]
) -> list[ReferenceData | None]:
    """The truth for each span of the frames, or None where the original fails. On the first it must not."""
    try:
        _, outputs = _run(like.original, model, frames, len(spans[0]))
    except VendorError as error:
        hint = "check the samples' values, such as indices"
        raise InputError(f"the original model does not run on the samples: {error}", hint) from error
    blank = ReferenceData(
        like.original, like.constants, (), [], like.engine, None, starts=(0,) * bool(model.inputs.states)
    )
    return [
        _truth(replace(blank, inputs=spill(frames[index] for index in span), outputs=own), model) if all(own) else None
        for span in spans
        for own in [outputs[span.start : span.stop]]
    ]


def _run(
    original: Original, model: Imported, frames: Sequence[Tensors], required: int | None = None
) -> tuple[str, list[Tensors]]:
    probes = probes_for(list(model.outputs), original.detector) if original.detector else ()
    return original.run(frames, model.inputs.constants, probes, model.inputs.states, required)


def _truth(raw: ReferenceData, model: Imported) -> ReferenceData:
    """With detections in the form that a build gives them, and each frame with the states that the original reached."""
    if raw.original.detector and model.detections:
        outputs, detector = padded_runs(raw.outputs, list(model.outputs), model.detections, raw.original.detector)
        raw = replace(raw, outputs=outputs, detector=detector)
    if not (states := model.inputs.states):
        return raw
    reached = ({name: run[output] for output, name in states.items()} for run in [raw.outputs[0], *raw.outputs])
    whole = spill(
        {name: (state | frame)[name] for name in model.inputs.specs}
        for frame, state in zip(raw.inputs, reached, strict=False)
    )
    return replace(raw, inputs=whole, states=states)


def with_calibration(reference: ReferenceData, model: Imported, samples: Samples) -> ReferenceData:
    """A stream calibrates on the states that it reaches when it runs closed-loop."""
    if not reference.states:
        return replace(reference, calibration=samples)
    own = record_reference(reference.original, model, samples)
    return replace(reference, calibration=with_frames(samples, own.inputs), rechecked=own)


def affordable_count(model: Imported, macs: float = _AFFORDABLE_MACS) -> float:
    """How many runs fit in so much work, and their inputs and outputs in memory."""
    edge_bytes = sum(spec.nbytes for spec in (*model.inputs.specs.values(), *model.outputs.values()))
    return min(_AFFORDABLE_BYTES / max(edge_bytes, 1), macs / max(total_macs(model.graph), 1))


def set_apart(samples: Samples | None, model: Imported, calibrating: bool) -> tuple[Samples | None, Samples | None]:
    """The samples to check on, and the others, to calibrate on. Both are spread over the whole set."""
    if not samples:
        return None, None
    if model.inputs.states:
        return split_sequences(samples, int(np.clip(affordable_count(model), *_FRAMES)), calibrating)
    if not calibrating:
        return samples.spread(int(np.clip(affordable_count(model), FEWEST_SAMPLES, _MOST_SAMPLES))), None
    room = affordable_count(model, np.inf)
    count = min(int(np.clip(len(samples) // 4, FEWEST_SAMPLES, np.clip(room, *_MOST_HELD_OUT))), len(samples))
    if samples.preprocessing and len(samples.parts) < len(samples) > count:
        return _whole_files_apart(samples, count)
    held_out = _one_from_each_stretch(len(samples), count)
    others = np.setdiff1d(np.arange(len(samples)), held_out)
    if not samples.preprocessing:  # one NaN would leave no tensor with a range
        others = others[[not has_nan(sample) for sample in samples.subset(others)]] if others.size else others
    return samples.subset(held_out), samples.subset(others) if others.size else None


def _one_from_each_stretch(total: int, count: int) -> list[int]:
    """At random, since an even stride could follow the order of the classes."""
    random = np.random.default_rng(0)
    return [int(random.choice(stretch)) for stretch in np.array_split(np.arange(total), count)]


def _whole_files_apart(samples: Samples, count: int) -> tuple[Samples, Samples]:
    """The windows of one recording are too alike to check each other. A lone one is checked on its end."""
    files = np.repeat(np.arange(len(samples.parts)), [len(part.rows) for part in samples.parts])
    held_out = np.isin(files, _one_from_each_stretch(len(samples.parts), max(len(samples.parts) // 4, 1)))
    if not FEWEST_SAMPLES <= held_out.sum() <= len(samples) / 2:
        held_out = np.arange(len(samples)) >= len(samples) - count
    return samples.subset(np.flatnonzero(held_out)).spread(count), samples.subset(np.flatnonzero(~held_out))
