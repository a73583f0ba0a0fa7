"""Runs a converted model in this machine's own wheels, as the checks do."""

from collections.abc import Iterable
from pathlib import Path

from edgekit.bundle.signature import ModelFiles
from edgekit.isolation import VendorError, isolated
from edgekit.runners.runtimes import run_all
from edgekit.runners.runtimes.session import Engine
from edgekit.runners.signature import feed_of, results_of, setup_of
from edgekit.stash import stashed
from edgekit.tensors import Tensors

_CPU = Engine()


def run_model(model: ModelFiles, folder: Path, samples: Iterable[Tensors], engine: Engine = _CPU) -> list[Tensors]:
    """Run each sample in a child process. Raises VendorError if the runtime fails."""
    runs = isolated(run_all, setup_of(model, folder, engine), stashed(feed_of(model, sample) for sample in samples))
    try:
        return [results_of(model, arrays) for arrays in runs]
    except ValueError as error:
        raise VendorError(f"it gave a result of the wrong size ({error})") from error
