"""One evaluator for each kind of result. A model has `TensorEvaluator` or a subclass, and any others that apply."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from edgekit.graph.imported import Imported
from edgekit.metrics.accuracy import Tolerance
from edgekit.tensors import Tensors
from edgekit.verification.gates import Comparison
from edgekit.verification.reference_data import ProbeInput, ReferenceData, StandIn


class SampleRuns(NamedTuple):
    """A build's outputs."""

    held_out: Sequence[Tensors]
    rechecked: Sequence[Tensors]  # empty if it has not been run on those yet


class Evaluator:
    """Each step does nothing unless it is overridden."""

    def original_tensors(self, model: Imported) -> Sequence[str]:
        """What to ask the original for, if not its outputs."""
        return ()

    def adapt(self, recorded: ReferenceData) -> ReferenceData:
        """Puts the original's runs in the form that a build gives."""
        return recorded

    def claimed_outputs(self, model: Imported, tolerance: Tolerance) -> Collection[str]:
        """Those that are not to be compared value by value."""
        return ()

    def compare(self, found: Comparison, reference: ReferenceData, runs: SampleRuns, tolerance: Tolerance) -> None:
        """Adds its figures and faults to `found`."""

    def measure_probe(
        self, reference: ReferenceData, probe: ProbeInput, runs: Sequence[Tensors], tolerance: Tolerance
    ) -> Iterable[tuple[str, float]]:
        """Outputs, each with a figure in dB. An output's lowest counts."""
        return ()

    def pick_input(self, reference: ReferenceData) -> int | None:
        """The one that shows most of the model. A later evaluator overrules an earlier one."""
        return None

    def inner_part(self, reference: ReferenceData) -> StandIn | None:
        """What could stand in, whether or not it is needed."""
        return None

    def stand_in(self, reference: ReferenceData) -> StandIn | None:
        return None

    def why_not_calibrated(self, reference: ReferenceData) -> str | None:
        """If the samples are unfit to set the ranges of activations."""
        return None

    def notes(self, reference: ReferenceData) -> Iterable[str]:
        return ()
