"""Picks the golden sample that an SDK ships. Where an older bundle's is the user's data, it makes a synthetic one."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from edgekit.bundle import Bundle
from edgekit.bundle.golden import GoldenSample
from edgekit.bundle.manifest import GoldenSpec, Size, TensorManifest
from edgekit.bundle.signature import Padding
from edgekit.errors import MachineError
from edgekit.isolation import VendorError
from edgekit.runners.local import run_model
from edgekit.samples.padding import Padder
from edgekit.tensors import Tensors
from edgekit.verification.golden import best_candidates, ranges_of, run_candidates
from edgekit.verification.golden.search import InputSearch, ModelRun, OutputRater
from edgekit.verification.golden.synthesis import InputSynthesizer, synthesize_hidden_inputs
from edgekit.verification.golden.tolerances import OTHER_KERNELS_DB, ToleranceSetter

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class GoldenFiles:
    scratch: Path
    ships_samples: bool  # `--golden-sample`
    _replaced: dict[Path, GoldenSpec] = field(default_factory=dict)

    def locate(self, bundle: Bundle, size: Size) -> tuple[Path, GoldenSpec]:
        """A folder, and the names of the files in it."""
        if not self._replaces(bundle.manifest):
            return bundle.path, size.golden
        if (key := bundle.path / size.golden.input) not in self._replaced:
            self._replaced[key] = _synthesise(bundle, size).save(self.scratch, f"_{len(self._replaced)}", compact=True)
        return self.scratch, self._replaced[key]

    def describe(self, bundle: Bundle) -> str | None:
        """What the user should know of a bundle's golden sample."""
        if self._replaces(bundle.manifest):
            return (
                "an older bundle's golden input is one of your samples, so the SDK has a synthetic one, with the "
                "bundle's own outputs; convert again to get the original model's, or add `--golden-sample`"
            )
        return "the SDK holds one of your samples, as its golden input" if _holds_a_sample(bundle.manifest) else None

    def _replaces(self, manifest: TensorManifest) -> bool:
        return _holds_a_sample(manifest) and not manifest.golden.kind and not self.ships_samples


def _holds_a_sample(manifest: TensorManifest) -> bool:
    return manifest.golden.kind != "synthetic" and (not manifest.accuracy or manifest.accuracy.inputs == "samples")


def _synthesise(bundle: Bundle, size: Size) -> GoldenSample:
    """The original model is not available. The bundle's was checked against it, so it gives the expected outputs."""
    _log.info("Making a golden sample for %s", bundle.path)
    manifest, old = bundle.manifest, GoldenSample.read(bundle.path, size.golden)

    def run(feeds: Sequence[Tensors]) -> list[ModelRun]:
        return list(map(ModelRun, run_model(size, bundle.model_folder, feeds)))

    hidden = synthesize_hidden_inputs(Padder(size.shapes, size.padding or Padding()))
    synthesizer = InputSynthesizer([old.inputs], ranges_of(size), [state.input for state in size.states or ()], hidden)
    macs = manifest.cost.macs if manifest.cost else 0
    found = best_candidates(
        InputSearch(run, synthesizer, OutputRater([old.outputs], old.parts, size.detections), macs).find(),
        macs,
        manifest.precision,
    )
    try:
        if not found:
            raise VendorError("it gave no answer")
        runs = run_candidates(size, bundle.model_folder, found, synthesizer, manifest.precision, macs)
    except VendorError as error:
        message = f"`{bundle.path}` did not run here ({error}), so your sample in it cannot be replaced"
        raise MachineError(message, "convert it again, or add `--no-golden`; `--golden-sample` ships yours") from None
    floats = (limit for name, limit in old.bars.items() if old.outputs[name].dtype.kind == "f")
    floor = min(floats, default=math.inf) + OTHER_KERNELS_DB
    exact = manifest.precision == manifest.route.arithmetic == "fp32"
    setter = ToleranceSetter(floor, exact, old.parts, size.detections, len(manifest.each_size))
    sample = setter.choose(found, runs, [old.outputs]).sample
    # A build always matches itself, so no tolerance may be stricter than the one it had against the original.
    tolerances = {name: min(sample.bars[name], limit) for name, limit in old.bars.items()}
    return replace(sample, bars=tolerances, kind="synthetic")
