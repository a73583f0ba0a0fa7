"""A model at each of its input sizes."""

from dataclasses import dataclass
from typing import NamedTuple

from edgekit.bundle.signature import AxisRange
from edgekit.converters.base import Options, format_of
from edgekit.graph.importer import Imported
from edgekit.verification.truth import Truth

_FIXED_SHAPES_ONLY = {("ort", "qualcomm-htp"), ("openvino", "intel-npu"), ("tflite", "ethos-u")}


class Variant(NamedTuple):
    model: Imported
    truth: Truth


@dataclass(frozen=True)
class Variants:
    each: tuple[Variant, ...]  # in the user's order
    lead_index: int  # the largest, on which candidates are searched, placed and weighed
    ranges: tuple[AxisRange, ...] = ()  # if set, `each` are points across these

    @property
    def lead(self) -> Variant:
        return self.each[self.lead_index]

    def why_not_on(self, options: Options) -> str | None:
        if self.ranges and (options.accelerator != "cpu" or not format_of(options.target).has_open_axes):
            return "a range of sizes needs ort, mnn or openvino on the CPU; repeat `--shape` to list sizes instead"
        if len(self.each) > 1 and (options.target, options.accelerator) in _FIXED_SHAPES_ONLY:
            return f"{options.accelerator} compiles one size from this format; convert a bundle for each"
        return None
