"""Plain tensors: each sample is run by itself, and outputs are compared value by value."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from edgekit.bundle.accuracy import OutputAccuracy
from edgekit.graph.analyses.outputs import pieces_of
from edgekit.graph.imported import Imported
from edgekit.metrics.accuracy import Tolerance, is_faint, judge, top1_agreement
from edgekit.samples import Samples
from edgekit.spill import spill
from edgekit.tensors import Array, Tensors, has_nan
from edgekit.verification.evaluators import Evaluator, SampleRuns
from edgekit.verification.gates import Comparison, Pairs, fp32_floor, judge_samples, probe_db, worst_sample_gate
from edgekit.verification.generated import ON_GENERATED_INPUTS
from edgekit.verification.probes import plan_length_probes, plan_probes
from edgekit.verification.reference_data import FEWEST_SAMPLES, ProbeInput, ReferenceData, affordable_count, stack_runs

_MOST_SAMPLES = 32
_MOST_HELD_OUT = (16, 256)  # when calibrating: a quarter of the samples, up to what memory allows between these


class TensorEvaluator(Evaluator):
    """It also decides what a model is fed. A kind of model that is fed otherwise has a subclass."""

    def split_samples(self, model: Imported, samples: Samples, calibrating: bool) -> tuple[Samples, Samples | None]:
        """The samples to check on, and the others, to calibrate on. Both are spread over the whole set."""
        if not calibrating:
            return samples.spread(affordable_count(model, (FEWEST_SAMPLES, _MOST_SAMPLES))), None
        most = affordable_count(model, _MOST_HELD_OUT, math.inf)
        count = min(max(len(samples) // 4, FEWEST_SAMPLES), most, len(samples))
        if samples.preprocessing and len(samples.parts) < len(samples) > count:
            return hold_out_whole_files(samples, count)
        held_out = _pick_one_per_stretch(len(samples), count)
        others = np.setdiff1d(np.arange(len(samples)), held_out)
        if not samples.preprocessing:  # one NaN would leave no tensor with a range
            others = others[[not has_nan(sample) for sample in samples.subset(others)]] if others.size else others
        return samples.subset(held_out), samples.subset(others) if others.size else None

    def arrange(self, model: Imported, inputs: Sequence[Tensors], samples: Samples | None) -> Sequence[Tensors]:
        """What the original is given, for inputs that are the `samples` or else were generated."""
        return inputs

    def feeds(self, reference: ReferenceData) -> Iterator[Tensors]:
        """What a build is given."""
        return iter(reference.inputs)

    def with_calibration(self, reference: ReferenceData, samples: Samples) -> ReferenceData:
        return replace(reference, calibration=samples)

    def make_probes(self, reference: ReferenceData) -> Iterator[tuple[str, Sequence[Tensors]]]:
        """A range's smaller capacities compute what its largest does, so only their lengths are probed."""
        values = plan_probes(reference.model, reference.inputs, reference.generated)
        for name, change in () if reference.model.inputs.is_shortened else values:
            yield name, spill([change(reference.inputs[0])])
        for name, feed in plan_length_probes(reference.padder, reference.inputs):
            yield name, spill([feed])

    def compare(self, found: Comparison, reference: ReferenceData, runs: SampleRuns, tolerance: Tolerance) -> None:
        for name in reference.plain_outputs(tolerance):
            _compare_output(found, name, reference, runs, tolerance)
        found.diverges = bool(found.fault)

    def measure_probe(
        self, reference: ReferenceData, probe: ProbeInput, runs: Sequence[Tensors], tolerance: Tolerance
    ) -> Iterator[tuple[str, float]]:
        for name in reference.plain_outputs(tolerance):
            yield name, probe_db(reference.kinds.get(name), _pair_up(name, probe.reference, runs))

    def pick_input(self, reference: ReferenceData) -> int:
        """The first that leaves the fewest outputs faint, and depends on no other."""
        outputs = reference.outputs
        return min(reference.starts or range(len(outputs)), key=lambda i: sum(map(is_faint, outputs[i].values())))

    def notes(self, reference: ReferenceData) -> Iterator[str]:
        if reference.generated:
            yield ON_GENERATED_INPUTS
            inputs = {
                name: stack_runs(reference.inputs, name) for name in reference.padder.visible(reference.inputs[0])
            }
            if flags := [f"`{name}`" for name, x in inputs.items() if x.dtype.kind in "iu" and x.max(initial=0) <= 1]:
                yield f"only 0 and 1 were tried for {', '.join(flags)}"
        for name in reference.plain_outputs(Tolerance()):
            values = stack_runs(reference.outputs, name)
            if is_faint(values) or (values.size and not np.isfinite(values).any()):
                yield f"`{name}` is barely checked: it is near zero, constant or not finite on every input tried"


def _pick_one_per_stretch(total: int, count: int) -> list[int]:
    """At random, since an even stride could follow the order of the classes."""
    random = np.random.default_rng(0)
    return [int(random.choice(stretch)) for stretch in np.array_split(np.arange(total), count)]


def hold_out_whole_files(samples: Samples, count: int) -> tuple[Samples, Samples]:
    """The windows of one recording are too alike to check each other. A lone one is checked on its end."""
    files = np.repeat(np.arange(len(samples.parts)), [len(part.rows) for part in samples.parts])
    held_out = np.isin(files, _pick_one_per_stretch(len(samples.parts), max(len(samples.parts) // 4, 1)))
    if not FEWEST_SAMPLES <= held_out.sum() <= len(samples) / 2:
        held_out = np.arange(len(samples)) >= len(samples) - count
    return samples.subset(np.flatnonzero(held_out)).spread(count), samples.subset(np.flatnonzero(~held_out))


def _compare_output(
    found: Comparison, name: str, reference: ReferenceData, runs: SampleRuns, tolerance: Tolerance
) -> None:
    subject = f"the output `{name}`"
    held_out, rechecked = _pair_up(name, reference, runs.held_out), _pair_up(name, reference.rechecked, runs.rechecked)
    expected, got = _stack(held_out)
    kind = reference.kinds.get(name) if expected.shape == got.shape else None
    figures: dict[str, float | None] = {}
    if not kind or tolerance.min_sqnr_db is None:  # integers, and floats that may lose only rounding
        verdict = judge(expected, got, tolerance, pieces_of(reference.model.graph.outputs[name]))
        figures = {"sqnr_db": verdict.sqnr_db, "agreement": verdict.agreement}
        if fault := verdict.fault or (not kind and judge(*_stack([*held_out, *rechecked]), tolerance).fault):
            found.rule_out(f"{subject} {fault}")
    if kind and tolerance.min_sqnr_db is None:  # an offset must not pass for the signal here either
        worst = judge_samples(kind, held_out, rechecked, (), bound=False).worst_sample_db
        found.hold_to(fp32_floor(tolerance), subject, [worst_sample_gate(worst)])
    elif kind and tolerance.min_sqnr_db is not None:
        own = judge_samples(kind, held_out, rechecked, reference.starts, bound=not reference.is_excerpt)
        extra_db = _extra_db(name, reference, tolerance)
        extra_db = 0 if extra_db and _is_within_one_step(expected, got) else extra_db
        found.hold_to(tolerance.min_sqnr_db, subject, own.gates, extra_db)
        found.output_floors_db[name] = min(gate.floor_db for gate in own.gates)
        figures = {"sqnr_db": own.sqnr_db, "unseen_sqnr_db": own.unseen_db, "worst_sample_db": own.worst_sample_db}
    accuracy = OutputAccuracy(name=name, top1_agreement=top1_agreement(expected, got))
    found.outputs.append(accuracy.model_copy(update=figures))


def _extra_db(name: str, reference: ReferenceData, tolerance: Tolerance) -> float:
    """The original's noisiest output sets the floor, which does not excuse the others."""
    own, floor, asked = reference.own_rounding, tolerance.min_sqnr_db, tolerance.asked_db
    if not own or floor is None or asked is None or asked <= floor:
        return 0
    return max(min(own.output_floors_db.get(name, floor), asked) - floor, 0)


def _is_within_one_step(expected: Array, got: Array) -> bool:
    """A coarse output turns a close call now and then, even if none of the original's other runs happened to."""
    gaps = np.diff(np.unique(expected))
    return bool(gaps.size and np.abs(got - expected).max() < 1.5 * gaps.min())


def _pair_up(name: str, reference: ReferenceData | None, runs: Sequence[Tensors]) -> Pairs:
    if not reference:
        return []
    pairs = zip(reference.outputs, runs, strict=False)
    return [(reference.comparable(name, want), reference.comparable(name, got, want)) for want, got in pairs]


def _stack(pairs: Pairs) -> tuple[Array, Array]:
    return np.stack([want for want, _ in pairs]), np.stack([got for _, got in pairs])
