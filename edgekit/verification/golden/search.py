"""Looks for synthetic inputs on which a model's outputs are informative: not faint, not saturated, not empty."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgekit.bundle.signature import DetectionOutputs
from edgekit.isolation import VendorError
from edgekit.runtime.golden import number_parts
from edgekit.runtime.measures import MASK, MILD_MASK
from edgekit.tensors import Array, Tensors
from edgekit.verification.golden.synthesis import InputSynthesizer

GOOD_ENOUGH = 0.7  # of weakness
_AFFORDABLE_MACS, _AFFORDABLE_BYTES = 8e9, 50e6  # in one round
_RUNS = (3, 8)  # in the first round
_FIRST_MACS, _FIRST_INPUT_BYTES = 1e9, 5e6  # every conversion pays for the first round
_MOST_LATER_RUNS = 32
_ROUNDS, _DETECTOR_ROUNDS = 2, 8  # after the first
_SCALE_GAP = 8.0  # an output may be this much fainter or louder than on the samples
_FAINT = 2e-3  # below this, the error that kernels for sigmoid and tanh may have is not small beside the output
_SURE = 0.03  # a probability this near to 0 or 1 hardly moves with its logit
_HOPELESS = 6.0
_ENOUGH_DETECTIONS = 3


class ModelRun(NamedTuple):
    outputs: Tensors
    confidence: float = 0  # of a detector's best boxes, which rises long before one passes the threshold


class GoldenCandidate(NamedTuple):
    inputs: Tensors
    outputs: Tensors
    weakness: float  # 0 if the outputs are informative; otherwise by how many powers of ten they fall short
    confidence: float = 0


class _Part(NamedTuple):
    name: str
    where: Array | slice
    magnitudes: tuple[float, float]  # the median and the greatest, on the samples
    least: float | None  # 0 or -1, if the samples' values lie between that and 1


class OutputRater:
    """Rates outputs against those that the model gives for the samples."""

    def __init__(self, usual: Sequence[Tensors], pieces: Tensors, layout: DetectionOutputs | None) -> None:
        self.usual, self.layout = usual, layout
        names = [name for name, x in usual[0].items() if x.size and not (layout and name in layout.outputs)]
        self._finite = [name for name in names if all(np.isfinite(run[name]).all() for run in usual)]
        self._integers = [name for name in names if usual[0][name].dtype.kind != "f" and usual[0][name].size > 1]
        self._parts = []
        for name in (name for name in names if usual[0][name].dtype.kind == "f"):
            rows = number_parts(usual[0][name], pieces[name])[:1] if name in pieces else ()
            wheres: list[Array | slice] = [row == number for row in rows for number in np.unique(row)]
            for where in wheres or [slice(None)]:
                values = [unmasked_values(run[name], where) for run in usual]
                magnitudes, low = [_rms(each) for each in values], min(each.min() for each in values)
                bounded = low >= -1 and max(each.max() for each in values) <= 1
                least = -float(low < 0) if bounded else None
                self._parts.append(_Part(name, where, (float(np.median(magnitudes)), max(magnitudes)), least))

    def rate(self, inputs: Tensors, run: ModelRun) -> GoldenCandidate:
        outputs = run.outputs
        faults = [_rate_part(part, unmasked_values(outputs[part.name], part.where)) for part in self._parts]
        faults += [float((outputs[name] == outputs[name].flat[0]).all()) for name in self._integers]
        weakness = sum(faults) / max(len(faults), 1)
        weakness += 2 * _HOPELESS * any(not np.isfinite(outputs[name]).all() for name in self._finite)
        if layout := self.layout:
            usual = max(run[layout.count].item() for run in self.usual) or layout.most
            count = outputs[layout.count].item()
            weakness += 2 if not count else 0.8 * (count < min(_ENOUGH_DETECTIONS, usual))
        return GoldenCandidate(inputs, outputs, weakness, run.confidence)


def unmasked_values(output: Array, where: Array | slice = slice(None)) -> Array:
    values = output.ravel()[where].astype(np.float64)
    return np.where((values > MILD_MASK) & (values < MASK), values, 0)


def _rms(values: Array) -> float:
    return math.sqrt(np.mean(values**2))


def _rate_part(part: _Part, values: Array) -> float:
    (usual, greatest), magnitude, peak = part.magnitudes, _rms(values), np.abs(values).max()
    if not greatest:
        return 0
    shares = [peak / _FAINT, _SCALE_GAP * greatest / magnitude if magnitude else 0]
    if part.least is not None and part.least <= values.min() and peak <= 1:
        unit = (values - part.least) / (1 - part.least)
        shares.append(np.minimum(unit, 1 - unit).max() / _SURE)
    shares.append(_SCALE_GAP * magnitude / usual if usual else 1)
    return min(-math.log10(max(min(*shares, 1), 10**-_HOPELESS)), _HOPELESS)


@dataclass(frozen=True)
class InputSearch:
    run: Callable[[Sequence[Tensors]], list[ModelRun]]  # raises VendorError
    synthesizer: InputSynthesizer
    rater: OutputRater
    macs: int

    def find(self, known: Sequence[GoldenCandidate] = ()) -> list[GoldenCandidate]:
        """The best first. Empty if the model runs on none. A round is one child process, and most need only one."""
        room = self._room()
        cheap = min(_FIRST_MACS / max(self.macs, 1), _FIRST_INPUT_BYTES / max(self.synthesizer.nbytes, 1))
        first = int(np.clip(min(room, cheap), *_RUNS))
        found = _rank([*known, *self.attempt([self.synthesizer.draw() for _ in range(first)])])
        count = int(np.clip(room, _RUNS[0], _MOST_LATER_RUNS))
        for _ in range(_DETECTOR_ROUNDS if self.rater.layout else _ROUNDS if room >= _RUNS[0] else 0):
            if not found or found[0].weakness <= GOOD_ENOUGH:
                break
            before, found = found[0], _rank([*found, *self.attempt(self._breed(found, count))])[: _RUNS[1]]
            if not self.rater.layout and before.weakness - found[0].weakness < GOOD_ENOUGH / 2:
                break
        return found

    def _room(self) -> float:
        """How many runs one round can afford."""
        run_bytes = self.synthesizer.nbytes + sum(array.nbytes for array in self.rater.usual[0].values())
        return min(_AFFORDABLE_MACS / max(self.macs, 1), _AFFORDABLE_BYTES / max(run_bytes, 1))

    def _breed(self, found: Sequence[GoldenCandidate], count: int) -> list[Tensors]:
        """New ones, the best with a part redrawn, and the best with a part of a runner-up."""
        best, synthesizer = found[0].inputs, self.synthesizer
        others = (found[turn // 4 % len(found)].inputs if turn % 4 == 3 else None for turn in range(4, count + 4))
        return [synthesizer.vary(best, other) if turn % 4 else synthesizer.draw() for turn, other in enumerate(others)]

    def attempt(self, feeds: Sequence[Tensors]) -> list[GoldenCandidate]:
        """Without those that the model rejects, or for which its outputs have other shapes."""
        try:
            runs = self.run(feeds)
        except VendorError:
            return [found for feed in feeds[: _RUNS[1]] for found in self.attempt([feed])] if feeds[1:] else []
        shapes = {name: array.shape for name, array in self.rater.usual[0].items()}
        return [
            self.rater.rate(feed, run)
            for feed, run in zip(feeds, runs, strict=True)
            if all(run.outputs[name].shape == shape for name, shape in shapes.items())
        ]


def _rank(candidates: list[GoldenCandidate]) -> list[GoldenCandidate]:
    return sorted(candidates, key=lambda candidate: (round(candidate.weakness, 1), -candidate.confidence))
