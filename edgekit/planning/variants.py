"""A model at each of its input sizes."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from edgekit.bundle.signature import AxisRange
from edgekit.converters.base import Candidate, format_of
from edgekit.graph.importer import Imported
from edgekit.graph.ir import Origin
from edgekit.planning.exactness import Exactness
from edgekit.tensors import shape_text
from edgekit.verification.reference_data import ReferenceData

_FIXED_SHAPES_ONLY = {("ort", "qualcomm-htp"), ("openvino", "intel-npu"), ("tflite", "ethos-u")}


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
        if self.ranges and (candidate.accelerator != "cpu" or not format_of(candidate.target).has_open_axes):
            return "a range of sizes needs ort, mnn or openvino on the CPU; repeat `--shape` to list sizes instead"
        if len(self.each) > 1 and (candidate.target, candidate.accelerator) in _FIXED_SHAPES_ONLY:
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
