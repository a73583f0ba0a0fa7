"""Runs a converted model in this machine's own wheels, as the checks do."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from edgekit.bundle.signature import ModelFiles
from edgekit.isolation import VendorError, isolated
from edgekit.runners.footprint import run_and_measure
from edgekit.runners.runtimes import run_all
from edgekit.runners.runtimes.session import Engine
from edgekit.runners.signature import feed_of, results_of, setup_of
from edgekit.stash import stashed
from edgekit.tensors import Array, Tensors

_CPU = Engine()
_STAND_INS = ("coreml", "tensorrt")  # what runs them here is not what a device runs, so its memory says nothing


def run_model(model: ModelFiles, folder: Path, samples: Iterable[Tensors], engine: Engine = _CPU) -> list[Tensors]:
    """Run each sample in a child process. Raises VendorError if the runtime fails."""
    return _read_results(model, isolated(run_all, setup_of(model, folder, engine), _stash_feeds(model, samples)))


def measure_model(model: ModelFiles, folder: Path, samples: Iterable[Tensors]) -> tuple[list[Tensors], int | None]:
    """As `run_model` on the CPU, and with the model's footprint in bytes, where that can be measured."""
    if model.target in _STAND_INS:
        return run_model(model, folder, samples), None
    runs, footprint = isolated(run_and_measure, setup_of(model, folder, _CPU), _stash_feeds(model, samples))
    return _read_results(model, runs), footprint


def _stash_feeds(model: ModelFiles, samples: Iterable[Tensors]) -> Sequence[Tensors]:
    return stashed(feed_of(model, sample) for sample in samples)


def _read_results(model: ModelFiles, runs: list[list[Array]]) -> list[Tensors]:
    try:
        return [results_of(model, arrays) for arrays in runs]
    except ValueError as error:
        raise VendorError(f"it gave a result of the wrong size ({error})") from error
