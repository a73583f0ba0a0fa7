"""A model at each of its input sizes."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from edgekit.bundle.signature import AxisRange
from edgekit.converters.base import Options, format_of
from edgekit.graph.importer import Imported
from edgekit.graph.ir import Origin
from edgekit.planning.exactness import Exactness
from edgekit.tensors import shape_text
from edgekit.verification.truth import Truth

_FIXED_SHAPES_ONLY = {("ort", "qualcomm-htp"), ("openvino", "intel-npu"), ("tflite", "ethos-u")}


class Variant(NamedTuple):
    model: Imported
    truth: Truth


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

    def why_not_on(self, options: Options) -> str | None:
        if self.ranges and (options.accelerator != "cpu" or not format_of(options.target).has_open_axes):
            return "a range of sizes needs ort, mnn or openvino on the CPU; repeat `--shape` to list sizes instead"
        if len(self.each) > 1 and (options.target, options.accelerator) in _FIXED_SHAPES_ONLY:
            return f"{options.accelerator} compiles one size from this format; convert a bundle for each"
        return self.exactness.why_inexact(options)

    def hint(self, lost: Sequence[Options]) -> str | None:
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
