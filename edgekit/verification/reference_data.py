"""The inputs that builds are checked on, and the original model's outputs for them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from edgekit.bundle.preprocessing import Preprocessing
from edgekit.frontends.base import Detector, ModelFile, Source
from edgekit.graph.analyses.cost import total_macs
from edgekit.graph.analyses.outputs import OutputKind
from edgekit.graph.imported import Imported
from edgekit.graph.ir import Graph
from edgekit.metrics.accuracy import Tolerance
from edgekit.samples import Samples
from edgekit.samples.image_input import ImageInput
from edgekit.samples.padding import Padder, repeat_real
from edgekit.spill import spill
from edgekit.tensors import Array, Spec, Tensors
from edgekit.verification.padded_original import PaddedOriginal

if TYPE_CHECKING:
    from edgekit.verification.evaluators import Evaluator
    from edgekit.verification.evaluators.tensors import TensorEvaluator

FEWEST_SAMPLES = 4
_AFFORDABLE_MACS, _AFFORDABLE_BYTES = 10e9, 50e6


@dataclass(frozen=True)
class Original:
    file: ModelFile
    image: ImageInput | None = None  # the inputs are then pixels, which NumPy prepares for it
    detector: Detector | None = None
    padded: PaddedOriginal | None = None

    @classmethod
    def of(cls, source: Source, model: Imported, image: ImageInput | None) -> "Original":
        padded = PaddedOriginal(source.original, model.varying, model.outputs) if model.varying else None
        return cls(source.original, image, source.detector if model.detections else None, padded)

    def other_roundings(self) -> list["Original"]:
        files = self.file.other_roundings()
        return [replace(self, file=file, padded=self.padded and replace(self.padded, file=file)) for file in files]

    def run(
        self,
        inputs: Iterable[Tensors],
        constants: Tensors,
        tensors: Sequence[str] = (),
        states: Mapping[str, str] | None = None,
        required: int | None = None,
    ) -> tuple[str, list[Tensors]]:
        """The engine that ran it, and for each input its outputs, or else the named `tensors`."""
        inputs = map(self.padded.trim, inputs) if self.padded else inputs
        feeds = spill((self.image.to_original_input(sample) if self.image else sample) | constants for sample in inputs)
        return (self.padded or self.file).run(feeds, tensors, states, required)


class ProbeInput(NamedTuple):
    """An input beyond the samples, or for a stream a short sequence."""

    name: str
    reference: "ReferenceData"
    jittered: Callable[[], list["ReferenceData"]]  # the same, moved by a rounding error; recorded when first called


class OwnRounding(NamedTuple):
    """How well an original that computes in integers agrees with itself, in the worst of its other roundings."""

    figure_db: float  # the highest floor that it would pass as a build
    floor_db: float  # the most that can be asked of a build
    detections: float  # the share that it finds again
    output_floors_db: Mapping[str, float]  # the most that can be asked of each output


class StandIn(NamedTuple):
    """A part of the model that must be built and checked too, since the whole one's outputs show too little."""

    reference: "ReferenceData"  # its `model` is that part
    cut: Callable[[Graph], Graph]  # takes the same part of a build's graph


@dataclass(frozen=True)
class ReferenceData:
    original: Original
    model: Imported
    evaluators: tuple["TensorEvaluator", *tuple["Evaluator", ...]]  # the first decides what is fed
    inputs: Sequence[Tensors] = ()
    outputs: Sequence[Tensors] = ()
    inner: Sequence[Tensors] = ()  # the other tensors of each run that evaluators asked for
    starts: tuple[int, ...] = ()  # of the sequences, if the inputs depend on each other
    engine: str = ""
    samples: Samples | None = None  # those that `inputs` holds, unless they were generated
    calibration: Samples | None = None  # other samples than those
    rechecked: "ReferenceData | None" = None  # on some of the calibration samples
    probes: tuple[ProbeInput, ...] = ()
    kinds: Mapping[str, OutputKind] = field(default_factory=dict)  # of the float outputs
    is_excerpt: bool = False  # too few of the samples to say anything of others
    own_rounding: OwnRounding | None = None

    @property
    def generated(self) -> bool:
        return self.samples is None

    @property
    def constants(self) -> Tensors:
        return self.model.inputs.constants

    @property
    def padder(self) -> Padder:
        return Padder(self.model.inputs.shapes, self.model.padding)

    def comparable(self, name: str, run: Tensors, original: Tensors | None = None) -> Array:
        """Zeros past an output's length would pass for a signal without noise, so its real part stands there again."""
        values = run[name]
        if scales := self.model.output_scales.get(name):
            values = (values.astype(np.float32) - scales[1]) * np.float32(scales[0])
        return repeat_real(name, values, self.model.padding.outputs, original or run)

    @property
    def preprocessing(self) -> Preprocessing | None:
        image = self.original.image
        return image.app_preprocessing if image else self.samples.preprocessing if self.samples else None

    def record(self, inputs: Sequence[Tensors], samples: Samples | None = None) -> "ReferenceData":
        """The same model's reference data on other inputs. Raises VendorError if the original fails on them."""
        return self._from_runs(inputs, *self._run(inputs), samples)

    def record_each(self, sequences: Sequence[Sequence[Tensors]]) -> list["ReferenceData | None"]:
        """In one process. None where the original fails, which on the first sequence it must not."""
        engine, runs = self._run((frame for sequence in sequences for frame in sequence), len(sequences[0]))
        rest = iter(runs)
        results = ([next(rest) for _ in range(len(sequence))] for sequence in sequences)
        pairs = zip(sequences, results, strict=True)
        return [self._from_runs(inputs, engine, own, None) if all(own) else None for inputs, own in pairs]

    def _run(self, inputs: Iterable[Tensors], required: int | None = None) -> tuple[str, list[Tensors]]:
        tensors = [name for evaluator in self.evaluators for name in evaluator.original_tensors(self.model)]
        return self.original.run(inputs, self.constants, tensors, self.model.inputs.states, required)

    def _from_runs(
        self, inputs: Sequence[Tensors], engine: str, runs: list[Tensors], samples: Samples | None
    ) -> "ReferenceData":
        data = ReferenceData(self.original, self.model, self.evaluators, inputs, runs, engine=engine, samples=samples)
        for evaluator in self.evaluators:
            data = evaluator.adapt(data)
        return data

    def feeds(self) -> Iterator[Tensors]:
        """What a build is given."""
        return self.evaluators[0].feeds(self)

    def only(self, picks: Sequence[int]) -> "ReferenceData":
        """Those inputs, each by itself."""
        inputs, outputs, inner = ([all_[i] for i in picks if all_] for all_ in (self.inputs, self.outputs, self.inner))
        alone = replace(self, starts=(), rechecked=None, probes=(), is_excerpt=True)
        return replace(alone, inputs=inputs, outputs=outputs, inner=inner)

    def plain_outputs(self, tolerance: Tolerance) -> list[str]:
        """Those that are compared value by value."""
        claimed = {name for evaluator in self.evaluators for name in evaluator.claimed_outputs(self.model, tolerance)}
        return [name for name in self.model.graph.outputs if name not in claimed]

    def probe_inputs(self) -> list[Tensors]:
        """The first and last frame of each probe."""
        return [own.inputs[index] for _, own, _ in self.probes for index in {0, len(own.inputs) - 1}]

    def output_specs(self) -> dict[str, Spec]:
        """The outputs in the types that the original really gives, whatever its file declares."""
        return {name: spec._replace(dtype=self.outputs[0][name].dtype) for name, spec in self.model.outputs.items()}

    def most_informative_input(self) -> int:
        picks = (evaluator.pick_input(self) for evaluator in reversed(self.evaluators))
        return next(pick for pick in picks if pick is not None)

    def stand_in(self) -> StandIn | None:
        return next(filter(None, (evaluator.stand_in(self) for evaluator in self.evaluators)), None)

    def why_not_calibrated(self) -> str | None:
        return next(filter(None, (evaluator.why_not_calibrated(self) for evaluator in self.evaluators)), None)

    def notes(self) -> Iterator[str]:
        yield from self.samples.notes if self.samples else ()
        for evaluator in reversed(self.evaluators):
            yield from evaluator.notes(self)


def stack_runs(runs: Sequence[Tensors], name: str) -> Array:
    return np.stack([run[name] for run in runs])


def spread_indices(length: int, count: int) -> list[int]:
    """At most so many, evenly from the first to the last."""
    return np.linspace(0, length - 1, min(count, length)).round().astype(int).tolist()


def affordable_count(model: Imported, bounds: tuple[int, int], macs: float = _AFFORDABLE_MACS) -> int:
    """Within the bounds, as many runs as fit in so much work, and their inputs and outputs in memory."""
    edge_bytes = sum(spec.nbytes for spec in (*model.inputs.specs.values(), *model.outputs.values()))
    return int(np.clip(min(_AFFORDABLE_BYTES / max(edge_bytes, 1), macs / max(total_macs(model.graph), 1)), *bounds))
