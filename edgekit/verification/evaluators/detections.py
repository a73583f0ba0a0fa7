"""Detections: a build gives a padded table and a count, and its rows are compared with the original's as a set."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from edgekit.bundle.accuracy import OutputAccuracy
from edgekit.bundle.signature import DetectionOutputs
from edgekit.frontends.base import Detector
from edgekit.graph.analyses.outputs import NO_SCORE, before_suppression, describe_outputs
from edgekit.graph.imported import Imported
from edgekit.graph.ir import Graph
from edgekit.metrics.accuracy import Tolerance
from edgekit.metrics.signal import decibels
from edgekit.runtime.detections import Matches, least_share, match, padding_for, rows_of
from edgekit.runtime.padding import pad_to
from edgekit.tensors import Array, Tensors
from edgekit.verification.evaluators import Evaluator, SampleRuns
from edgekit.verification.evaluators.tensors import TensorEvaluator
from edgekit.verification.gates import USUAL_FLOOR_DB, Comparison
from edgekit.verification.reference_data import ProbeInput, ReferenceData, StandIn


def most_detections(reference: ReferenceData) -> int:
    """That the original finds in one input. 0 for a model that is no detector."""
    names = reference.original.detector
    return max((len(run[names.selected]) for run in reference.inner), default=0) if names else 0


def _reachable_share(reference: ReferenceData) -> float:
    """A build may miss twice as many as the original's other roundings do."""
    return 2 * reference.own_rounding.detections - 1 if reference.own_rounding else 1


@dataclass(frozen=True)
class DetectionEvaluator(Evaluator):
    layout: DetectionOutputs
    names: Detector  # of the tensors around the suppression

    def original_tensors(self, model: Imported) -> Sequence[str]:
        wanted = dict.fromkeys((*model.outputs, self.names.selected, self.names.boxes, self.names.scores))
        return [name for name in wanted if name != self.names.count]

    def adapt(self, recorded: ReferenceData) -> ReferenceData:
        outputs = [{name: run[name] for name in recorded.model.outputs} for run in map(self._pad, recorded.outputs)]
        kept = self.names.selected, self.names.boxes, self.names.scores
        inner = [{name: run[name] for name in kept} for run in recorded.outputs]
        return replace(recorded, outputs=outputs, inner=inner)

    def _pad(self, run: Tensors) -> Tensors:
        layout, scores = self.layout, run[self.names.scores][tuple(run[self.names.selected].T)]
        best = np.argsort(-scores, kind="stable")[: layout.most]
        result = run | {layout.count: np.array([len(best)], np.int32)}
        result |= {name: np.full_like(run[name], len(best)) for name in layout.own_counts or ()}
        for name, axis in layout.axes.items():
            padding = [(0, layout.most - len(best) if other == axis else 0) for other in range(run[name].ndim)]
            result[name] = np.pad(run[name].take(best, axis), padding, constant_values=padding_for(run[name].dtype))
        return result

    def claimed_outputs(self, model: Imported, tolerance: Tolerance) -> Collection[str]:
        return self.layout.outputs

    def compare(self, found: Comparison, reference: ReferenceData, runs: SampleRuns, tolerance: Tolerance) -> None:
        exact = tolerance.min_sqnr_db is None and not tolerance.half_precision
        matches = pooled = self._match(reference, runs.held_out, exact)
        if most_detections(reference):
            share = round(matches.share, 4)
            found.outputs += [OutputAccuracy(name=name, detections=share) for name in self.layout.axes]
        if runs.rechecked and reference.rechecked:
            pooled = matches.plus(self._match(reference.rechecked, runs.rechecked, exact))
        for each in (matches, pooled):
            if each.expected and each.share < min(least_share(tolerance.min_sqnr_db), _reachable_share(reference)):
                found.rule_out(f"it {each}")

    def _match(self, reference: ReferenceData, runs: Sequence[Tensors], exact: bool) -> Matches:
        sides = zip(reference.outputs, runs, reference.inner, strict=True)
        return match(((self._rows_of(want, inner), self._rows_of(got, inner)) for want, got, inner in sides), exact)

    def _rows_of(self, run: Tensors, inner: Tensors) -> Array:
        """A neighbouring anchor may win with much the same box, so an index stands for the box that it picks."""
        if not (name := self.layout.indices):
            return rows_of(run, self.layout)
        boxes, (image, kind, index) = inner[self.names.boxes], run[name].T
        picked = boxes[np.clip(image, 0, len(boxes) - 1), np.clip(index, 0, boxes.shape[1] - 1)]
        return rows_of(run | {name: np.column_stack([image, kind, picked])}, self.layout)

    def measure_probe(
        self, reference: ReferenceData, probe: ProbeInput, runs: Sequence[Tensors], tolerance: Tolerance
    ) -> Iterator[tuple[str, float]]:
        """Noise is full of close calls, so only their number counts, and one may fall either way."""
        want, got = (sum(run[self.layout.count].item() for run in side) for side in (probe.reference.outputs, runs))
        yield self.layout.count, decibels(max(want, got, 1) ** 2, (max(abs(want - got) - bool(want), 0) / 3) ** 2)

    def pick_input(self, reference: ReferenceData) -> int:
        return int(np.argmax([run[self.layout.count].item() for run in reference.outputs]))

    def stand_in(self, reference: ReferenceData) -> StandIn | None:
        """Where nothing is detected, or many may be missed, a wrong build would pass. So its inner part is checked."""
        shows_enough = most_detections(reference) and _reachable_share(reference) >= least_share(USUAL_FLOOR_DB)
        return None if shows_enough else self.inner_part(reference)

    def inner_part(self, reference: ReferenceData) -> StandIn:
        """The boxes and scores before suppression."""

        def cut(graph: Graph) -> Graph:
            return before_suppression(graph, self.names.boxes, self.names.scores)

        graph, inputs = cut(reference.model.graph), replace(reference.model.inputs, states={})
        outputs = {name: value.spec for name, value in graph.outputs.items()}
        model = replace(reference.model, graph=graph, inputs=inputs, outputs=outputs, detections=None)
        if varying := model.varying:
            hidden = varying.padding.model_copy(update={"outputs": (), "limits": (), "caches": ()})
            model = replace(model, varying=replace(varying, padding=hidden))
        part = _cut_reference(model, reference)
        runs = [*part.outputs, *(part.rechecked.outputs if part.rechecked else ())]
        return StandIn(replace(part, kinds=describe_outputs(graph, runs, not reference.generated)), cut)

    def notes(self, reference: ReferenceData) -> Iterator[str]:
        if not (found := most_detections(reference)):
            yield "the original detects nothing here, so only the boxes and scores before suppression were checked"
        if found > (most := self.layout.most):
            yield f"the original finds up to {found} detections, and `--max-detections` keeps the best {most}"


def _cut_reference(part: Imported, whole: ReferenceData) -> ReferenceData:
    """For a part of the model whose outputs are inner tensors that were recorded."""
    cut = partial(_cut_reference, part)

    def cut_probe(probe: ProbeInput) -> ProbeInput:
        return ProbeInput(probe.name, cut(probe.reference), lambda: [*map(cut, probe.jittered())])

    boxes, scores = part.outputs.items()
    outputs = [
        {name: pad_to(run[name], spec.shape, fill) for (name, spec), fill in ((boxes, 0), (scores, NO_SCORE))}
        for run in whole.inner
    ]
    plain = replace(whole, model=part, evaluators=(TensorEvaluator(),), outputs=outputs, inner=(), starts=())
    return replace(plain, rechecked=whole.rechecked and cut(whole.rechecked), probes=(*map(cut_probe, whole.probes),))
