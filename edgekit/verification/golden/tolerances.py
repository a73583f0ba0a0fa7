"""Sets the tolerances for a golden input, and chooses the input that best tells a wrong device from a right one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from edgekit.bundle.golden import GoldenSample
from edgekit.bundle.signature import DetectionOutputs
from edgekit.runtime.detections import golden_matches, golden_share
from edgekit.runtime.golden import GoldenCheck
from edgekit.tensors import Array, Tensors
from edgekit.verification.golden.search import GoldenCandidate, unmasked_values

OTHER_KERNELS_DB = 6.0  # one sample, through another processor's kernels, strays this far
_MARGIN_DB = 10.0  # a tolerance this far above what the wrong answers reach catches them
_OTHER_TIES = 0.01
_HIGHEST_DB = {True: 84.0, False: 44.0}  # what any right device reaches, in fp32 and below it
_MOST_VALUES = 2**18  # of all outputs together; beyond it, each keeps a share of a quarter of this
_FEWEST_PICKS = 2048
_WEAKNESS_DB = 5.0  # what a power of ten of faintness or saturation counts for


class GoldenChoice(NamedTuple):
    sample: GoldenSample
    margin_db: float  # of the tolerances over an answer that ignores the input, at most _MARGIN_DB
    reachable: bool  # the build finds the detections, with room to spare
    weakness: float

    @property
    def merit(self) -> tuple[bool, float, float]:
        lowest = min((tolerance for name, tolerance in self.sample.bars.items() if self._is_float(name)), default=0)
        return self.reachable, round(self.margin_db - _WEAKNESS_DB * self.weakness), min(lowest, 2 * _MARGIN_DB)

    def _is_float(self, name: str) -> bool:
        return self.sample.outputs[name].dtype.kind == "f"


@dataclass(frozen=True)
class ToleranceSetter:
    floor_db: float
    exact: bool  # the build stores and computes in fp32
    pieces: Tensors
    layout: DetectionOutputs | None
    size_count: int = 1  # each has a golden sample, and they share the room

    def choose(
        self, candidates: Sequence[GoldenCandidate], runs: Sequence[Sequence[Tensors]], others: Sequence[Tensors]
    ) -> GoldenChoice:
        """`runs` are what the build gives for each candidate, in every way that it was run."""
        pool = [*others, *(candidate.outputs for candidate in candidates)]
        choices = (
            self._rate(candidate, own, [outputs for outputs in pool if outputs is not candidate.outputs])
            for candidate, own in zip(candidates, runs, strict=True)
        )
        return max(choices, key=lambda choice: choice.merit)

    def _rate(self, candidate: GoldenCandidate, runs: Sequence[Tensors], others: Sequence[Tensors]) -> GoldenChoice:
        sample, tolerances, margins = self._shrink(candidate), {}, []
        check = GoldenCheck(*sample.expected)
        for name, expected in candidate.outputs.items():
            own = min(check.measure(name, run[name]) for run in runs)
            if expected.dtype.kind != "f":
                tolerances[name] = round(max(own - _OTHER_TIES, 0), 4)
                margin = _MARGIN_DB * (2 * tolerances[name] - 1)
            else:
                # An offset is no signal: what the answers to other inputs reach on this one must not pass.
                idle = max(float(np.median([check.measure(name, other[name]) for other in others] or [0])), 0)
                wanted = max(self.floor_db - OTHER_KERNELS_DB, min(idle + _MARGIN_DB, _HIGHEST_DB[self.exact]))
                tolerances[name] = round(min(wanted, own - OTHER_KERNELS_DB), 1)
                margin = tolerances[name] - idle
            if expected.size and not (self.layout and name in self.layout.outputs):
                margins.append(float(np.clip(margin, -2 * _MARGIN_DB, _MARGIN_DB)))
        reachable = not (layout := self.layout) or all(
            golden_matches(candidate.outputs, run, layout, self.exact).share >= (1 + golden_share(self.exact)) / 2
            for run in runs
        )
        margin = float(np.mean(margins)) if margins else _MARGIN_DB
        return GoldenChoice(replace(sample, bars=tolerances), margin, reachable, candidate.weakness)

    def _shrink(self, candidate: GoldenCandidate) -> GoldenSample:
        outputs, picks = candidate.outputs, {}
        if sum(array.size for array in outputs.values()) * self.size_count > _MOST_VALUES:
            most = max(_MOST_VALUES // 4 // self.size_count // len(outputs), _FEWEST_PICKS)
            rows = self.layout.outputs if self.layout else ()
            picks = {name: _pick(x, most) for name, x in outputs.items() if x.size > 4 * most and name not in rows}

        def select(tensors: Tensors) -> Tensors:
            return {name: array.ravel()[picks[name]] if name in picks else array for name, array in tensors.items()}

        return GoldenSample(candidate.inputs, select(outputs), select(self.pieces), {}, picks)


def _pick(output: Array, count: int) -> Array:
    """Flat positions, at random. A sparse output, such as a softmax, would lose its peaks, so those come too."""
    picks = np.random.default_rng(0).choice(output.size, count, replace=False)
    if output.dtype.kind == "f":
        sizes = np.abs(unmasked_values(output))
        peaks = np.argsort(-sizes, kind="stable")[: count // 8]
        picks = np.concatenate([peaks[sizes[peaks] > 4 * math.sqrt(np.mean(sizes**2))], picks])[:count]
    return np.unique(picks).astype(np.uint32)
