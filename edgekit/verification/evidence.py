"""Adds to the truth what a build must also get right: the calibration samples, and probes beyond all samples."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate, pairwise

import numpy as np

from edgekit.graph.analyses.outputs import describe_outputs
from edgekit.graph.imported import Imported
from edgekit.isolation import VendorError
from edgekit.samples import Samples
from edgekit.spill import spill
from edgekit.tensors import Array, Tensors
from edgekit.verification.probes import jittered, probing_inputs
from edgekit.verification.reference_data import (
    FEWEST_SAMPLES,
    ProbeInput,
    ReferenceData,
    affordable_count,
    run_sequences,
)

LATE_STATE = "a late state"

_MOST_RECHECKED = 256
_RECHECKED_MACS = 40e9
_PROBED_FRAMES = 16
_AGED_FRAMES = (64, 3000)  # as many as work allows between these
_AGE = 100_000  # frames: a quarter of an hour, at 10 ms each
_STEADY_GROWTH = 1.8  # of a state, each time that the stream's age doubles
_JITTERS = 2
_log = logging.getLogger(__name__)


def with_evidence(reference: ReferenceData, model: Imported) -> ReferenceData:
    _log.info("Probing the original beyond the samples")
    again = _to_recheck(reference.calibration, model) if reference.calibration and not reference.rechecked else []
    probes = dict(_probes(reference, model))
    sequences = [again or [reference.inputs[0]], *probes.values()]  # the first must run, and shows that the engine does
    first, *others = _run_each(reference, model, sequences)
    found = tuple(
        ProbeInput(name, own, cache(partial(_run_jittered, own, model)))
        for name, own in zip(probes, others, strict=True)
        if own
    )
    reference = replace(reference, rechecked=first if again else reference.rechecked, probes=found)
    runs = [*reference.outputs, *(reference.rechecked.outputs if reference.rechecked else ())]
    if len(runs) < FEWEST_SAMPLES and found:  # too few to tell an offset from what varies
        runs += [
            run
            for run in found[0].reference.outputs
            if all(np.isfinite(x).all() and x.shape == runs[0][name].shape for name, x in run.items())
        ]
    return replace(reference, kinds=describe_outputs(model.graph, runs, not reference.generated))


def _to_recheck(samples: Samples, model: Imported) -> Sequence[Tensors]:
    """Where not all are affordable: the quietest and the loudest, and the rest spread evenly."""
    count = int(np.clip(affordable_count(model, _RECHECKED_MACS), FEWEST_SAMPLES, _MOST_RECHECKED))
    if len(samples) <= count:
        return spill(samples)
    samples = samples.spread(_MOST_RECHECKED)
    loudness = [sum(float(np.std(x, dtype=np.float64)) for x in sample.values()) for sample in samples]
    even = np.linspace(0, len(samples) - 1, count - 2).round().astype(int)
    return spill(samples.subset(np.unique([np.argmin(loudness), np.argmax(loudness), *even])))


def _probes(reference: ReferenceData, model: Imported) -> Iterator[tuple[str, Sequence[Tensors]]]:
    """Each is a sequence of one sample, or of a stream's frames."""
    first, states = reference.inputs[0], reference.states.values()
    start = {name: first[name] for name in states}
    frames = (
        spill({name: x for name, x in own.items() if name not in states} for own in reference.inputs)
        if states
        else reference.inputs
    )
    few = [frames[index % len(frames)] for index in range(_PROBED_FRAMES if states else 1)]
    for name, change in probing_inputs(model.graph, frames, model.inputs.value_ranges, reference.generated):
        yield name, spill([change(few[0]) | start, *map(change, few[1:])])
    if states and (late := _late_state(reference, model, frames, start)):
        yield LATE_STATE, [few[0] | late, *few[1:]]


def _late_state(reference: ReferenceData, model: Imported, frames: Sequence[Tensors], start: Tensors) -> Tensors | None:
    """The state after a long run. What is still growing by then, such as a counter or a sum, is aged further."""
    count = int(np.clip(affordable_count(model), *_AGED_FRAMES))
    try:
        long_run = (frames[index % len(frames)] | ({} if index else start) for index in range(count))
        _, runs = reference.original.run(long_run, reference.constants, list(reference.states), reference.states)
    except VendorError:  # the original itself cannot go on so long
        return None
    late = {name: _aged(np.stack([run[output] for run in runs])) for output, name in reference.states.items()}
    return {name: x.reshape(start[name].shape) for name, x in late.items()}


def _aged(history: Array) -> Array:
    last: Array = history[-1]
    if history.dtype.kind != "f":
        return np.asarray(last)
    early, middle, whole = (np.abs(history[: len(history) // share]).max(0) for share in (4, 2, 1))
    grows = (whole > _STEADY_GROWTH * middle) & (middle > _STEADY_GROWTH * early) & (early > 0)
    with np.errstate(over="ignore"):
        aged = np.where(grows, last * (_AGE // len(history)), last)
    return np.asarray(np.where(np.isfinite(aged), aged, last), history.dtype)


def _run_each(
    reference: ReferenceData, model: Imported, sequences: Sequence[Sequence[Tensors]]
) -> list[ReferenceData | None]:
    """In one process. None for a sequence that the original does not take."""
    edges = [0, *accumulate(map(len, sequences))]
    frames = spill(frame for sequence in sequences for frame in sequence)
    return run_sequences(reference, model, frames, [range(start, end) for start, end in pairwise(edges)])


def _run_jittered(probe: ReferenceData, model: Imported) -> list[ReferenceData]:
    rng, frames = np.random.default_rng(0), list(probe.feeds())
    moved = [[jittered(model.graph, frame, rng) for frame in frames] for _ in range(_JITTERS)]
    return [run for run in _run_each(probe, model, [frames, *moved])[1:] if run]
