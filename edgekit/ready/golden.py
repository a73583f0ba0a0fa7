"""Makes a ready file's golden sample. There is no original, so the expected outputs are this machine's CPU's."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from edgekit.bundle.golden import GoldenSample
from edgekit.bundle.signature import Port
from edgekit.isolation import VendorError
from edgekit.ready.files import FileCopy
from edgekit.ready.signature import Trial, quantized_ranges
from edgekit.runtime.golden import GoldenCheck
from edgekit.runtime.mapping import results_of
from edgekit.runtime.signature import with_shapes
from edgekit.targets import describe_target
from edgekit.tensors import Tensors
from edgekit.verification.gates import USUAL_FLOOR_DB
from edgekit.verification.golden import LEAST_MARGIN_DB, MOST_WEAKNESS, ROUNDING_DB
from edgekit.verification.golden.search import GoldenCandidate, InputSearch, ModelRun, OutputRater
from edgekit.verification.golden.synthesis import InputSynthesizer
from edgekit.verification.golden.tolerances import ToleranceSetter

_ASSUMED_MACS = 10**9  # only to limit the search
_DITHERS = 4


class Golden(NamedTuple):
    sample: GoldenSample
    fp16_bars: dict[str, float]
    outputs: tuple[Port, ...]  # where the data sizes one, at the golden sample's size
    notes: list[str]


def make_golden(copy: FileCopy, trial: Trial, from_samples: bool) -> Golden:
    """Raises VendorError."""
    model = copy.describe(trial.inputs, trial.outputs)
    any_size = with_shapes(model, {}, {port.name: (-1,) for port in trial.outputs})

    def run(feeds: Sequence[Tensors]) -> list[Tensors]:
        return [results_of(any_size, list(each.values())) for each in copy.run(trial.inputs, feeds)]

    fullest = max(trial.results, key=lambda outputs: sum(array.size for array in outputs.values()))
    alike = [at for at, outputs in enumerate(trial.results) if _has_shapes_of(fullest, outputs)]
    usual = [trial.results[at] for at in alike]
    rater, synthesizer = (
        OutputRater(usual, {}, None),
        InputSynthesizer(trial.feeds, quantized_ranges(trial.inputs), (), {}),
    )
    search = InputSearch(lambda feeds: list(map(ModelRun, run(feeds))), synthesizer, rater, _ASSUMED_MACS)
    tried = [rater.rate(trial.feeds[at], ModelRun(trial.results[at])) for at in alike]
    best = min([*([] if from_samples else search.find()), *tried], key=lambda each: round(each.weakness))

    # Another processor rounds otherwise. How far the outputs move with a dithered input shows how much that may do.
    dithered = [synthesizer.dither(best.inputs, seed) for seed in range(_DITHERS)]
    runs: list[Tensors] = []
    with suppress(VendorError):  # the model may take only the very values of a sample
        runs = run([best.inputs, best.inputs, *dithered])
    runs = [each for each in runs or run([best.inputs] * 2) if _has_shapes_of(best.outputs, each)] or [best.outputs]
    others = [outputs for outputs in usual if outputs is not best.outputs]
    rounded = choice = ToleranceSetter(USUAL_FLOOR_DB, False, {}, None).choose([best], [runs], others)
    if copy.file.info.precision == "fp32" and not describe_target(copy.file.target).half_arithmetic:
        choice = ToleranceSetter(ROUNDING_DB, True, {}, None).choose([best], [runs[:2]], others)

    notes = ["the golden input is one of your samples"] * from_samples
    if not _repeats_itself(best, choice.sample, runs[:2]):
        notes.append("the file gives other outputs in each run, so the golden check tells little")
    elif choice.margin_db < LEAST_MARGIN_DB or choice.weakness > MOST_WEAKNESS:
        notes.append(
            "the golden input hardly exercises this file" + "; `--samples` gives a real one" * (not from_samples)
        )
    outputs = with_shapes(model, {}, {name: array.shape for name, array in best.outputs.items()}).outputs
    return Golden(
        replace(choice.sample, kind="sample" if from_samples else "synthetic"), rounded.sample.bars, outputs, notes
    )


def _has_shapes_of(first: Tensors, second: Tensors) -> bool:
    return all(second[name].shape == array.shape for name, array in first.items())


def _repeats_itself(best: GoldenCandidate, sample: GoldenSample, runs: Sequence[Tensors]) -> bool:
    check = GoldenCheck(*sample.expected)
    least = {name: ROUNDING_DB if array.dtype.kind == "f" else 1 for name, array in best.outputs.items()}
    return all(min((check.measure(name, run[name]) for run in runs), default=math.inf) >= least[name] for name in least)
