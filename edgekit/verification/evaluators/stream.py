"""Streams: samples are sequences of frames, and a model feeds its states back to itself."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from edgekit.graph.imported import Imported
from edgekit.isolation import VendorError
from edgekit.metrics.accuracy import Tolerance
from edgekit.metrics.signal import decibels
from edgekit.runtime.measures import FAINT
from edgekit.samples import Samples
from edgekit.samples.dataset import in_memory, split_sequences
from edgekit.spill import spill
from edgekit.tensors import Array, Tensors
from edgekit.verification.evaluators.tensors import TensorEvaluator
from edgekit.verification.probes import plan_probes
from edgekit.verification.reference_data import ProbeInput, ReferenceData, affordable_count, stack_runs

LATE_STATE = "a late state"

_FRAMES, _AGED_FRAMES = (64, 4000), (64, 3000)  # as many as memory and work allow between these
_GENERATED_FRAMES, _PROBED_FRAMES = 64, 16
_AGE = 100_000  # frames: a quarter of an hour, at 10 ms each
_STEADY_GROWTH = 1.8  # of a state, each time that the stream's age doubles
_STOPPED_DB = 10.0
_FLICKER = 0.01  # of its peak: a state in integers moves so far by rounding alone, which shows no counting


class StreamEvaluator(TensorEvaluator):
    def split_samples(self, model: Imported, samples: Samples, calibrating: bool) -> tuple[Samples, Samples | None]:
        return split_sequences(samples, affordable_count(model, _FRAMES), calibrating)

    def arrange(self, model: Imported, inputs: Sequence[Tensors], samples: Samples | None) -> Sequence[Tensors]:
        """Each sequence starts from zeros."""
        specs, starts = model.inputs.specs, _starts_of(samples)
        zeros = {name: np.zeros(specs[name].shape, specs[name].dtype) for name in model.inputs.states.values()}
        frames = inputs if samples else list(inputs) * (_GENERATED_FRAMES // len(inputs))
        return spill(_without_states(model, frame) | (zeros if i in starts else {}) for i, frame in enumerate(frames))

    def adapt(self, recorded: ReferenceData) -> ReferenceData:
        """Each frame gets the states that the original reached."""
        inputs, runs = recorded.model.inputs, recorded.outputs
        reached = ({name: run[output] for output, name in inputs.states.items()} for run in [runs[0], *runs])
        pairs = zip(recorded.inputs, reached, strict=False)
        frames = spill({name: (state | frame)[name] for name in inputs.specs} for frame, state in pairs)
        return replace(recorded, inputs=frames, starts=_starts_of(recorded.samples))

    def feeds(self, reference: ReferenceData) -> Iterator[Tensors]:
        """Within a sequence a build must find its own states."""
        for index, frame in enumerate(reference.inputs):
            is_first = not reference.starts or index in reference.starts
            yield frame if is_first else _without_states(reference.model, frame)

    def with_calibration(self, reference: ReferenceData, samples: Samples) -> ReferenceData:
        """It calibrates on the states that the original reaches."""
        own = reference.record(self.arrange(reference.model, spill(samples), samples), samples)
        return replace(reference, calibration=in_memory(own.inputs), rechecked=own)

    def make_probes(self, reference: ReferenceData) -> Iterator[tuple[str, Sequence[Tensors]]]:
        model, first = reference.model, reference.inputs[0]
        start = {name: first[name] for name in model.inputs.states.values()}
        frames = spill(_without_states(model, frame) for frame in reference.inputs)
        few = [frames[index % len(frames)] for index in range(_PROBED_FRAMES)]
        for name, change in plan_probes(model, frames, reference.generated):
            yield name, spill([change(few[0]) | start, *map(change, few[1:])])
        if late := _reach_late_state(reference, frames, start):
            yield LATE_STATE, [few[0] | late, *few[1:]]

    def claimed_outputs(self, model: Imported, tolerance: Tolerance) -> Collection[str]:
        """Below fp32 a state's own error matters only as it shows in the other outputs."""
        states = model.inputs.states
        return states if tolerance.min_sqnr_db is not None and len(states) < len(model.graph.outputs) else ()

    def measure_probe(
        self, reference: ReferenceData, probe: ProbeInput, runs: Sequence[Tensors], tolerance: Tolerance
    ) -> Iterator[tuple[str, float]]:
        yield from super().measure_probe(reference, probe, runs, tolerance)
        own = probe.reference
        for output, name in reference.model.inputs.states.items() if probe.name == LATE_STATE else ():
            start, expected = own.inputs[0][name], own.outputs[-1][output]
            least = _FLICKER * float(np.abs(expected).max(initial=0)) if reference.own_rounding else FAINT
            if (figure := _change_db(start, expected, runs[-1][output], least)) < _STOPPED_DB:
                yield output, figure


def _starts_of(samples: Samples | None) -> tuple[int, ...]:
    return samples.starts if samples else (0,)


def _without_states(model: Imported, frame: Tensors) -> Tensors:
    return {name: array for name, array in frame.items() if name not in model.inputs.states.values()}


def _reach_late_state(reference: ReferenceData, frames: Sequence[Tensors], start: Tensors) -> Tensors | None:
    """The state after a long run. What is still growing by then, such as a counter or a sum, is aged further."""
    count, states = affordable_count(reference.model, _AGED_FRAMES), reference.model.inputs.states
    try:
        long_run = (frames[index % len(frames)] | ({} if index else start) for index in range(count))
        _, runs = reference.original.run(long_run, reference.constants, list(states), states)
    except VendorError:  # the original itself cannot go on so long
        return None
    return {name: _age_state(stack_runs(runs, output)).reshape(start[name].shape) for output, name in states.items()}


def _age_state(history: Array) -> Array:
    last: Array = history[-1]
    if history.dtype.kind != "f":
        return np.asarray(last)
    early, middle, whole = (np.abs(history[: len(history) // share]).max(0) for share in (4, 2, 1))
    grows = (whole > _STEADY_GROWTH * middle) & (middle > _STEADY_GROWTH * early) & (early > 0)
    with np.errstate(over="ignore"):
        aged = np.where(grows, last * (_AGE // len(history)), last)
    return np.asarray(np.where(np.isfinite(aged), aged, last), history.dtype)


def _change_db(start: Array, expected: Array, got: Array, least: float) -> float:
    """How well a state follows the original's change from its start. A counter that has stopped gives 0 dB."""
    with np.errstate(all="ignore"):
        change, error = (x.astype(np.float64).ravel() - y.ravel() for x, y in ((expected, start), (got, expected)))
    moved = np.abs(change) > 1e-5 * np.abs(expected.ravel()) + least
    return decibels(float(change[moved] @ change[moved]), float(np.nan_to_num(error[moved] @ error[moved], nan=np.inf)))
