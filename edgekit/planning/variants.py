"""A model at each of its input sizes."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from edgekit.bundle.signature import AxisRange
from edgekit.converters.base import Candidate
from edgekit.graph.importer import Imported
from edgekit.graph.ir import Origin
from edgekit.planning.exactness import Exactness
from edgekit.targets import describe_delegate, describe_target, find_targets
from edgekit.tensors import shape_text
from edgekit.verification.reference_data import ReferenceData


class Variant(NamedTuple):
    model: Imported
    reference: ReferenceData


@dataclass(frozen=True)
class Variants:
    each: tuple[Variant, ...]  # in the user's order
    lead_index: int  # the largest, on which candidates are searched, placed and weighed
    exactness: Exactness
    ranges: tuple[AxisRange, ...] = ()  # if set, `each` are points across these
    deciders: tuple[Origin, ...] = ()  # the nodes that decide differently within those

    @property
    def lead(self) -> Variant:
        return self.each[self.lead_index]

    def why_not_on(self, candidate: Candidate) -> str | None:
        if self.ranges and (candidate.accelerator != "cpu" or not describe_target(candidate.target).open_axes):
            hint = "repeat `--shape` to list sizes instead"
            *others, last = find_targets(lambda target: target.open_axes)
            return f"a range of sizes needs {', '.join(others)} or {last} on the CPU; {hint}"
        if len(self.each) > 1 and describe_delegate(candidate.target, candidate.accelerator).one_size_only:
            return f"{candidate.accelerator} compiles one size from this format; convert a bundle for each"
        return self.exactness.why_inexact(candidate)

    def hint(self, lost: Sequence[Candidate]) -> str | None:
        """For a refusal of all these candidates."""
        return self.exactness.hint(lost) or self._hint_to_list_sizes()

    def _hint_to_list_sizes(self) -> str | None:
        if not self.deciders:
            return None
        sizes = (
            f"--shape {shlex.quote(f'{name}={shape_text(model.inputs.shapes[name])}')}"
            for model, _ in self.each
            for name in dict.fromkeys(span.input for span in self.ranges)
        )
        return f"{self.deciders[0]} decides by the size, so list those that the app needs, as in `{' '.join(sizes)}`"
