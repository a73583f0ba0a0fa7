"""The inputs to check on, and what the original model makes of them."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgekit.bundle.manifest import Preprocessing
from edgekit.errors import InputError
from edgekit.graph.analysis import total_macs
from edgekit.graph.importer import Imported
from edgekit.isolation import VendorError, isolated
from edgekit.reference.accuracy import is_faint
from edgekit.reference.original import run_original
from edgekit.samples import Samples
from edgekit.samples.image_input import ImageInput
from edgekit.source.cutting import Cut
from edgekit.stash import stashed
from edgekit.tensors import Array, Spec, Tensors, has_nan
from edgekit.verification.generated import generated_inputs
from edgekit.verification.metric import Metric

FEWEST_SAMPLES, _MOST_SAMPLES = 4, 32
_AFFORDABLE_MACS = 10e9  # between those counts, as many samples as this much work and memory allow
_AFFORDABLE_BYTES = 50e6
_MOST_HELD_OUT = (16, 256)  # when calibrating: a quarter of the samples, up to what memory allows between these
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Truth:
    path: Path
    cut: Cut | None
    constants: Tensors
    inputs: Sequence[Tensors]
    outputs: list[Tensors]
    engine: str
    samples: Samples | None  # those that `inputs` holds, unless they were generated
    calibration: Samples | None = None  # other samples than those
    metric: Metric | None = None
    image: ImageInput | None = None  # `inputs` then holds pixels, which NumPy prepares for the original

    @property
    def generated(self) -> bool:
        return self.samples is None

    @property
    def preprocessing(self) -> Preprocessing | None:
        return self.image.left_to_the_app if self.image else self.samples.preprocessing if self.samples else None

    def probe(self, names: Sequence[str]) -> list[Tensors]:
        """The original's inner tensors, on the same inputs."""
        feeds = _feeds(self.inputs, self.constants, self.image)
        return isolated(run_original, self.path, self.cut, feeds, names)[1]

    def output_specs(self, expected: Mapping[str, Spec]) -> dict[str, Spec]:
        """The outputs in the types that the original really gives, whatever its file declares."""
        return {name: spec._replace(dtype=self.outputs[0][name].dtype) for name, spec in expected.items()}

    def most_telling(self) -> int:
        """The first input that leaves the fewest outputs faint."""
        faint = [sum(map(is_faint, run.values())) for run in self.outputs]
        return faint.index(min(faint))

    def notes(self) -> Iterator[str]:
        yield from self.samples.notes if self.samples else ()
        yield from self.metric.notes if self.metric else ()
        if self.generated:
            yield "checked on generated inputs; `--samples` checks on your real data"
            inputs = {name: stacked(self.inputs, name) for name in self.inputs[0]}
            if flags := [f"`{name}`" for name, x in inputs.items() if x.dtype.kind in "iu" and x.max(initial=0) <= 1]:
                yield f"only 0 and 1 were tried for {', '.join(flags)}"
        for name in self.outputs[0]:
            if is_faint(values := stacked(self.outputs, name)) or (values.size and not np.isfinite(values).any()):
                yield f"`{name}` is barely checked: it is near zero, constant or not finite on every input tried"


def stacked(runs: Sequence[Tensors], name: str) -> Array:
    return np.stack([run[name] for run in runs])


def _feeds(inputs: Sequence[Tensors], constants: Tensors, image: ImageInput | None) -> Sequence[Tensors]:
    return stashed((image.for_the_original(sample) if image else sample) | constants for sample in inputs)


def establish_truth(
    path: Path, model: Imported, samples: Samples | None, cut: Cut | None = None, image: ImageInput | None = None
) -> Truth:
    """On all the samples given, or else on generated inputs."""
    _log.info("Running the original")
    specs, constants = model.inputs.specs, model.inputs.constants
    attempts = [stashed(samples)] if samples else generated_inputs(model.graph, specs)
    first: Truth | None = None
    failure = None
    for inputs in attempts:
        try:
            engine, outputs = isolated(run_original, path, cut, _feeds(inputs, constants, image))
        except VendorError as error:
            failure = failure or error
            continue
        truth = Truth(path, cut, constants, inputs, outputs, engine, samples, image=image)
        if not any(map(has_nan, outputs)):
            return truth
        first = first or truth
    if first:
        return first
    where = "the samples" if samples else "generated inputs"
    hint = "check the samples' values, such as indices" if samples else "give `--samples` with inputs that it accepts"
    raise InputError(f"the original model does not run on {where}: {failure}", hint)


def set_apart(samples: Samples | None, model: Imported, calibrating: bool) -> tuple[Samples | None, Samples | None]:
    """The samples to check on, and the others, to calibrate on. Both are spread over the whole set."""
    if not samples:
        return None, None
    edge_bytes = sum(spec.nbytes for spec in (*model.inputs.specs.values(), *model.outputs.values()))
    room = _AFFORDABLE_BYTES / max(edge_bytes, 1)
    if not calibrating:
        affordable = min(room, _AFFORDABLE_MACS / max(total_macs(model.graph), 1))
        return samples.spread(int(np.clip(affordable, FEWEST_SAMPLES, _MOST_SAMPLES))), None
    count = min(int(np.clip(len(samples) // 4, FEWEST_SAMPLES, np.clip(room, *_MOST_HELD_OUT))), len(samples))
    # At random within each stretch, since an even stride could follow the order of the classes.
    stretches = np.array_split(np.arange(len(samples)), count)
    random = np.random.default_rng(0)
    held_out = [int(random.choice(stretch)) for stretch in stretches]
    others = np.setdiff1d(np.arange(len(samples)), held_out)
    if not samples.preprocessing:  # one NaN would leave no tensor with a range
        others = others[[not has_nan(sample) for sample in samples.subset(others)]] if others.size else others
    return samples.subset(held_out), samples.subset(others) if others.size else None
