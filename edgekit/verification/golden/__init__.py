"""Makes a build's golden sample: by default from synthetic inputs, so that no sample of the user's ships."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np

from edgekit.bundle.golden import PERIOD, GoldenSample
from edgekit.bundle.signature import ModelFiles
from edgekit.converters.base import Candidate, WrittenModel, arithmetic
from edgekit.errors import InputError, RefusedError, choices_hint
from edgekit.graph.analyses.cost import total_macs
from edgekit.graph.analyses.outputs import pieces_of
from edgekit.graph.ir import Graph
from edgekit.isolation import VendorError
from edgekit.metrics.accuracy import Tolerance
from edgekit.runners.local import run_model
from edgekit.samples.padding import repeat_real
from edgekit.targets import describe_target
from edgekit.tensors import Tensors, ValueRange
from edgekit.verification.emulation import run_in_fp16
from edgekit.verification.gates import USUAL_FLOOR_DB
from edgekit.verification.generated import generate_inputs
from edgekit.verification.golden.search import GOOD_ENOUGH, GoldenCandidate, InputSearch, ModelRun, OutputRater
from edgekit.verification.golden.synthesis import InputSynthesizer, synthesize_hidden_inputs
from edgekit.verification.golden.tolerances import GoldenChoice, ToleranceSetter
from edgekit.verification.own_rounding import record_other_roundings
from edgekit.verification.reference_data import ReferenceData, spread_indices
from edgekit.vocabulary import GoldenInput

ROUNDING_DB = 60.0
_MOST_SUMMARISED = 32
_MOST_USUAL = 8  # of the samples' outputs, to compare with
_CANDIDATES, _CANDIDATE_MACS = (2, 6), 4e9
_CANDIDATE_WEAKNESS = 3.0  # beyond the best one's
_DITHERS, _DITHER_MACS, _DITHER_BYTES = (2, 12), 2e9, 20e6
LEAST_MARGIN_DB, MOST_WEAKNESS = 3.0, 1.5
_BEST_BOXES = 5

_log = logging.getLogger(__name__)


class GoldenBuild(NamedTuple):
    written: WrittenModel
    folder: Path
    candidate: Candidate


class _Found(NamedTuple):
    candidates: Sequence[GoldenCandidate]  # the best first
    synthesizer: InputSynthesizer
    usual: Sequence[Tensors]  # outputs for other inputs
    other_roundings: Sequence[Sequence[Tensors]] = ()  # of the original, each with its outputs for the candidates


@dataclass(frozen=True)
class GoldenMaker:
    """The search is made once for each size, and serves every device, fallback and measured candidate."""

    kind: GoldenInput = "synthetic"
    _found: dict[tuple[Graph, object], _Found] = field(default_factory=dict)

    @classmethod
    def parse(cls, kind: GoldenInput, has_samples: bool) -> "GoldenMaker":
        if kind not in get_args(GoldenInput):
            raise InputError(f"`--golden` cannot be {kind}", choices_hint(str(kind), get_args(GoldenInput)))
        if kind == "sample" and not has_samples:
            raise InputError("`--golden sample` ships one of the samples, and there are none", "add `--samples`")
        return cls(kind)

    def make(
        self, reference: ReferenceData, build: GoldenBuild, tolerance: Tolerance, size_count: int = 1
    ) -> tuple[GoldenSample, str | None]:
        """The sample, and a note if it is a weak test."""
        model, (written, folder, candidate) = reference.model, build
        in_fp16 = arithmetic(candidate) == "fp16"
        ranges = _intersect(model.inputs.value_ranges, ranges_of(written.model))
        if (key := (model.graph, tuple(ranges.items()))) not in self._found:
            self._found[key] = _with_other_roundings(self._find(reference, ranges), reference)
        found = self._found[key]
        floor = ROUNDING_DB if tolerance.min_sqnr_db is None else tolerance.min_sqnr_db
        floor = floor if math.isfinite(floor) else USUAL_FLOOR_DB  # a metric decides
        exact = candidate.precision == "fp32" and not in_fp16
        setter = ToleranceSetter(floor, exact, _pieces_of(model.graph), model.detections, size_count)
        candidates = best_candidates(found.candidates, macs := total_macs(model.graph), candidate.precision)
        try:
            runs = run_candidates(written.model, folder, candidates, found.synthesizer, candidate.precision, macs)
        except VendorError as error:
            message = f"the {candidate.target} build does not run on its golden input: {error}"
            hint = "choose another `--target`, or narrow the inputs with `--input-range`"
            raise RefusedError(message, hint) from None
        for other in found.other_roundings:  # another processor's integer kernels differ as these do
            runs = [[*own, outputs] for own, outputs in zip(runs, other, strict=False)]
        if in_fp16 and not describe_target(candidate.target).half_arithmetic:  # or else it has just run in fp16
            choice = _choose_in_fp16(setter, build, candidates, runs, found.usual)
        else:
            choice = setter.choose(candidates, runs, found.usual)
        return replace(choice.sample, kind=self.kind), self._describe_doubt(choice, reference)

    def _find(self, reference: ReferenceData, ranges: Mapping[str, ValueRange]) -> _Found:
        def samples() -> Iterator[Tensors]:  # one at a time, since they wait on disk
            for at in spread_indices(len(reference.inputs), _MOST_SUMMARISED):
                feed = reference.inputs[at]
                yield {name: repeat_real(name, x, model.padding.inputs, feed) for name, x in feed.items()}

        model, states = reference.model, list(reference.model.inputs.states.values())
        usual = [reference.outputs[at] for at in spread_indices(len(reference.outputs), _MOST_USUAL)]
        hidden = synthesize_hidden_inputs(reference.padder)
        synthesizer = InputSynthesizer(samples(), ranges, states, hidden)
        if self.kind == "sample":
            index = reference.most_informative_input()
            return _Found([GoldenCandidate(reference.inputs[index], reference.outputs[index], 0)], synthesizer, usual)
        rater = OutputRater(usual, _pieces_of(model.graph), model.detections)
        search = InputSearch(partial(_run_original, reference), synthesizer, rater, total_macs(model.graph))
        known = sorted(_generated_candidates(reference, rater, ranges), key=lambda candidate: candidate.weakness)
        if known and known[0].weakness <= GOOD_ENOUGH:
            return _Found(known, synthesizer, usual)
        _log.info("Making the golden sample")
        found = search.find(known)
        if not found:  # integers may be codes, valid only within a narrow range
            synthesizer = InputSynthesizer(samples(), _intersect(ranges, _integer_ranges(samples())), states, hidden)
            found = replace(search, synthesizer=synthesizer).find()
        for feeds in generate_inputs(model.graph, model.inputs.specs) if not found else ():
            if found := search.attempt([synthesizer.confine(feed) for feed in feeds]):
                break
        if not found:
            hint = "give the values that it accepts with `--input-range`, or ship a sample with `--golden sample`"
            raise RefusedError("the original model runs on no synthetic input, so there is no golden sample", hint)
        return _Found(found, synthesizer, usual)

    def _describe_doubt(self, choice: GoldenChoice, reference: ReferenceData) -> str | None:
        if self.kind == "sample":
            return "the golden input is one of your samples, and ships in the bundle and in its SDKs"
        if (layout := reference.model.detections) and not choice.sample.outputs[layout.count].item():
            fault = "nothing is detected in the golden input"
        elif choice.margin_db < LEAST_MARGIN_DB or choice.weakness > MOST_WEAKNESS or not choice.reachable:
            fault = "the golden input hardly exercises this build"
        else:
            return None
        return f"{fault}, so a device's self-test tells little; `--golden sample` ships one of `--samples` instead"


def _with_other_roundings(found: _Found, reference: ReferenceData) -> _Found:
    golden = replace(reference, inputs=[each.inputs for each in found.candidates], starts=(), samples=None)
    return found._replace(other_roundings=[other.outputs for other in record_other_roundings(golden)])


def ranges_of(model: ModelFiles) -> dict[str, ValueRange]:
    return {port.name: port.valid_range for port in model.inputs if port.valid_range}


def best_candidates(candidates: Sequence[GoldenCandidate], macs: int, precision: str) -> Sequence[GoldenCandidate]:
    """A float build is about as good on one input as on another, and a quantized one is not."""
    if precision in ("fp32", "fp16"):
        return candidates[: _CANDIDATES[0]]
    near = [each for each in candidates if each.weakness <= candidates[0].weakness + _CANDIDATE_WEAKNESS]
    return near[: int(np.clip(_CANDIDATE_MACS / max(macs, 1), *_CANDIDATES))]


def run_candidates(
    model: ModelFiles,
    folder: Path,
    candidates: Sequence[GoldenCandidate],
    synthesizer: InputSynthesizer,
    precision: str,
    macs: int,
) -> list[list[Tensors]]:
    """The best of several figures is partly luck, which a device would not share. So int8 also runs dithered."""
    edge_bytes = sum(port.spec.nbytes for port in (*model.inputs, *model.outputs))
    room = min(_DITHER_MACS / max(macs, 1), _DITHER_BYTES / max(edge_bytes, 1)) / len(candidates)
    seeds = range(int(np.clip(room, *_DITHERS)) if precision in ("int8", "a16w8") else 0)
    feeds = ((each.inputs, *(synthesizer.dither(each.inputs, seed) for seed in seeds)) for each in candidates)
    runs, count = run_model(model, folder, chain.from_iterable(feeds)), 1 + len(seeds)
    return [runs[start : start + count] for start in range(0, len(runs), count)]


def _choose_in_fp16(
    setter: ToleranceSetter,
    build: GoldenBuild,
    candidates: Sequence[GoldenCandidate],
    runs: list[list[Tensors]],
    usual: Sequence[Tensors],
) -> GoldenChoice:
    """Emulating fp16 is slow, so the runners-up are spared it as long as the best one holds."""
    best = setter.choose(candidates, runs, usual)
    first = [at for at, each in enumerate(candidates) if each.inputs is best.sample.inputs]
    for group in filter(None, (first, [at for at in range(len(candidates)) if at not in first])):
        try:
            emulated = run_in_fp16(build.written, build.candidate, [candidates[at].inputs for at in group])
        except VendorError:  # ONNX Runtime cannot run it, and the bundle's notes say so
            break
        for at, run in zip(group, emulated, strict=True):
            runs[at].append(run)
        if group is not first:
            return setter.choose(candidates, runs, usual)
        others = [*usual, *(each.outputs for each in candidates)]
        best = setter.choose([candidates[first[0]]], [runs[first[0]]], others)
        if best.reachable and best.margin_db >= LEAST_MARGIN_DB:
            break
    return best


def _generated_candidates(
    reference: ReferenceData, rater: OutputRater, ranges: Mapping[str, ValueRange]
) -> Iterator[GoldenCandidate]:
    """Generated inputs hold none of the user's data, and have been run already. Large ones would not compress."""
    for index in (reference.starts or range(len(reference.inputs)))[:_MOST_USUAL] if reference.generated else ():
        feed = reference.inputs[index]
        inside = all(((low <= feed[name]) & (feed[name] <= high)).all() for name, (low, high) in ranges.items())
        if inside and sum(array.size for array in feed.values()) <= 4 * PERIOD:
            yield rater.rate(feed, ModelRun(reference.outputs[index]))


def _run_original(reference: ReferenceData, feeds: Sequence[Tensors]) -> list[ModelRun]:
    recorded = reference.record(feeds)
    if not (detector := reference.original.detector):
        return list(map(ModelRun, recorded.outputs))
    best = (np.sort(np.nan_to_num(run[detector.scores]), axis=None)[-_BEST_BOXES:] for run in recorded.inner)
    return [ModelRun(run, float(scores.sum())) for run, scores in zip(recorded.outputs, best, strict=True)]


def _pieces_of(graph: Graph) -> Tensors:
    return {name: pieces for name, value in graph.outputs.items() if (pieces := pieces_of(value)) is not None}


def _integer_ranges(samples: Iterable[Tensors]) -> dict[str, ValueRange]:
    """An input that always holds one value is left out, since its range would give that value away."""
    ends: dict[str, set[int]] = {}
    for name, array in (item for sample in samples for item in sample.items()):
        if array.dtype.kind in "iu" and array.size:
            ends.setdefault(name, set()).update((int(array.min()), int(array.max())))
    return {name: (min(values), max(values)) for name, values in ends.items() if len(values) > 1}


def _intersect(first: Mapping[str, ValueRange], second: Mapping[str, ValueRange]) -> dict[str, ValueRange]:
    both = {name: (first.get(name) or second[name], second.get(name) or first[name]) for name in {**first, **second}}
    return {name: (max(one[0], other[0]), min(one[1], other[1])) for name, (one, other) in both.items()}
