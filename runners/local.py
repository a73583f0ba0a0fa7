"""Runs a converted model in this machine's own wheels, as the checks do."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgekit.bundle.signature import ModelFiles
from edgekit.isolation import VendorError, isolated
from edgekit.runners.footprint import run_and_measure
from edgekit.runners.runtimes import run_all
from edgekit.runners.runtimes.session import Engine
from edgekit.runners.signature import feed_of, results_of, setup_of
from edgekit.spill import spill
from edgekit.targets import describe_target
from edgekit.tensors import Array, Tensors

_CPU = Engine()


def run_model(model: ModelFiles, folder: Path, samples: Iterable[Tensors], engine: Engine = _CPU) -> list[Tensors]:
    """Run each sample in a child process. Raises VendorError if the runtime fails."""
    return _read_results(model, isolated(run_all, setup_of(model, folder, engine), _stash_feeds(model, samples)))


@dataclass
class MeasuringRunner:
    """Runs samples as `run_model` does on the CPU, and on the first of them also measures the model's memory."""

    model: ModelFiles
    folder: Path
    footprint: int | None = None  # in bytes, where it can be measured

    def __call__(self, samples: Iterable[Tensors]) -> list[Tensors]:
        # A stand-in is not what a device runs, so its memory says nothing.
        if self.footprint is not None or describe_target(self.model.target).stand_in:
            return run_model(self.model, self.folder, samples)
        setup = setup_of(self.model, self.folder, _CPU)
        runs, self.footprint = isolated(run_and_measure, setup, _stash_feeds(self.model, samples))
        return _read_results(self.model, runs)


def _stash_feeds(model: ModelFiles, samples: Iterable[Tensors]) -> Sequence[Tensors]:
    return spill(feed_of(model, sample) for sample in samples)


def _read_results(model: ModelFiles, runs: list[list[Array]]) -> list[Tensors]:
    try:
        return [results_of(model, arrays) for arrays in runs]
    except ValueError as error:
        raise VendorError(f"it gave a result of the wrong size ({error})") from error
