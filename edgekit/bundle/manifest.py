"""The manifest of a model of named tensors, which is every model but a language model."""

import json
import re
from collections.abc import Iterator, Sized

import numpy as np
from pydantic import Field, NonNegativeInt, model_validator

from edgekit.bundle.accuracy import Accuracy, LayerErrors, figures_text
from edgekit.bundle.common import UNKNOWN_ACCURACY, BaseManifest, Findings, group_rejections
from edgekit.bundle.measurement import Measurement
from edgekit.bundle.placement import Placement, placement_findings
from edgekit.bundle.preprocessing import Preprocessing
from edgekit.bundle.signature import AxisRange, ModelFiles, Padding, range_text
from edgekit.bundle.task import Example, Task
from edgekit.documents import JsonRecord
from edgekit.targets import Accelerator
from edgekit.tensors import shapes_text
from edgekit.vocabulary import GoldenInput, Io, Precision

_FORMAT_WITH_RANGES = _FORMAT_WITH_PADDING = 2
_FIRST_RESIZES = ("stretch", "crop", "letterbox")  # those of format 1
_MOST_NAMED = 4


class CpuFallback(JsonRecord):
    """What to run on the CPU, in the same runtime, when the accelerator is missing or fails."""

    precision: Precision
    bundle: str | None = None  # the subfolder that holds it; otherwise it is this bundle's own model

    def __str__(self) -> str:
        return f"on the CPU, {f'the {self.precision} bundle in {self.bundle}/' if self.bundle else 'the same model'}"


class BundleRoute(JsonRecord):
    accelerator: Accelerator
    storage: Precision
    arithmetic: Precision  # of floats, on the device
    options: dict[str, bool | int | float | str] | None = None  # for the app to set
    precompiled: str | None = None  # a file to give the accelerator in place of the model
    compiler_release: str | None = Field(default=None, pattern=r"^[0-9]+(\.[0-9]+)*$")  # of the libraries that made it
    fallback: CpuFallback | None = None

    def findings(self) -> Findings:
        options = ", ".join(f"{key} = {json.dumps(value)}" for key, value in (self.options or {}).items())
        release = f", for release {self.compiler_release} of the NPU's libraries" * bool(self.compiler_release)
        precompiled = self.precompiled and self.precompiled + release
        lines = (("options", options), ("precompiled", precompiled), ("fallback", self.fallback))
        return [(label, str(text)) for label, text in lines if text]


class PromotedNode(JsonRecord):
    """A node of the original that is kept at a higher precision than the bundle's, for accuracy."""

    name: str
    op: str
    precision: Precision


class QuantizationSummary(JsonRecord):
    calibration_samples: int  # none of them is among those that `accuracy` was measured on
    integer_mac_share: float | None = None  # where activations are quantized too
    quantized_weight_share: float | None = None  # absent at fp16, where only the promoted nodes are recorded
    lifted: tuple[PromotedNode, ...] = ()  # the promoted nodes

    def __str__(self) -> str:
        if self.quantized_weight_share is None:
            return f"fp16, with {len(self.lifted)} nodes kept in fp32"
        shares = [f"{self.quantized_weight_share:.0%} of weights"]
        shares += [] if self.integer_mac_share is None else [f"{self.integer_mac_share:.0%} of MACs"]
        basis = f"calibrated on {self.calibration_samples} samples" if self.calibration_samples else "not calibrated"
        return f"{' and '.join(shares)} in integers, {basis}"


class GoldenSpec(JsonRecord):
    """Which files hold the golden sample, and how closely a device must reproduce it."""

    kind: GoldenInput | None = None  # absent in older bundles, where it is a sample if `accuracy.inputs` says so
    input: str = "golden_input.npz"
    output: str = "golden_output.npz"  # what the original gives
    parts: str | None = None  # for outputs that join different scales: the number of each element's part
    picks: str | None = None  # for large outputs: the flat positions that `output` and `parts` keep
    # Each output's tolerance on this sample: the least SQNR of each part in dB, or the least share of equal integers.
    bars: dict[str, float] = Field(default={})
    fp16_bars: dict[str, float] | None = None  # of a ready file, on any processor that computes in fp16

    @property
    def files(self) -> dict[str, str]:
        """By their role."""
        return {role: name for role in ("input", "output", "parts", "picks") if (name := getattr(self, role))}


class Size(ModelFiles):
    """The model at one size of its inputs."""

    accuracy: Accuracy | None = None  # absent only for a ready file
    golden: GoldenSpec
    preprocessing: Preprocessing | None = None

    def find_faults(self) -> Iterator[str]:
        if not (self.files and self.inputs and self.outputs):
            yield "`files`, `inputs` or `outputs` is empty"
        for port in (*self.inputs, *self.outputs):
            yield from port.find_faults()
        yield from self.padding.find_faults(self.inputs, self.outputs) if self.padding else ()
        states, media = self.states or (), self.preprocessing
        inputs = [*(state.input for state in states), *([media.input] if media else ())]
        outputs = [*(state.output for state in states), *(self.detections.outputs if self.detections else ())]
        for side, named, ports in (("input", inputs, self.inputs), ("output", outputs, self.outputs)):
            known = {port.name for port in ports}
            yield from (f"it names an {side} `{name}` that `{side}s` lacks" for name in named if name not in known)
        if media and (shape := self.shapes.get(media.input)):
            sides = (media.height, media.width) if media.kind == "image" else (media.length,)
            if not set(sides) <= set(shape) or not np.all(media.std):
                yield f"`preprocessing` does not fit `{media.input}`"


class FirstStage(JsonRecord):
    """The part of a model that works out a length. It runs first, in fp32 on the CPU, and the rest is sized to suit.

    Each input of either stage is the caller's, or the first stage's output of that name. Each output comes from one.
    """

    bundle: str  # the subfolder that holds it
    inputs: tuple[str, ...]  # of the whole model, in order
    outputs: tuple[str, ...]


class SizeMemory(JsonRecord):
    """The peak memory of a padded model's sizes, as measured on the CPU of the machine that converted it."""

    each_bytes: tuple[NonNegativeInt, ...]  # of each size when it is loaded by itself
    shared_bytes: NonNegativeInt | None = None  # of all over one copy of the packed weights, if they then ran alike


class Cost(JsonRecord):
    macs: int
    weight_bytes: int  # as stored


class TensorManifest(BaseManifest, ModelFiles):
    precision: Precision
    io: Io
    route: BundleRoute
    other_routes: tuple[BundleRoute, ...] | None = None  # of a ready file: to the runtime's other processors
    placement: Placement | None = None  # absent where it is unknown, and on a CPU that needs no delegate
    oldest_runtime: str
    accuracy: Accuracy | None = None
    layer_errors: LayerErrors | None = None  # for a quantized build, and an fp16 one that loses much
    quantization: QuantizationSummary | None = None
    preprocessing: Preprocessing | None = None  # what made the input of images or audio
    labels: str | None = None  # a UTF-8 file in the bundle, with the name of one class on each line
    golden: GoldenSpec = GoldenSpec()
    checked_on: str | None = None  # 16 bits of a hash of the inputs behind `accuracy`, too few to confirm a guess
    sizes: tuple[Size, ...] | None = None  # with several, all of them; the keys above describe the first
    ranges: tuple[AxisRange, ...] | None = None  # it takes any size in these, by `padding` or else by open axes
    size_memory: SizeMemory | None = None
    first_stage: FirstStage | None = None
    task: Task | None = None
    examples: tuple[Example, ...] | None = None  # only with `--show-samples`, and never in an SDK
    cost: Cost | None = None
    kept_original: str | None = None  # why the runtime was given the original, and no graph of edgekit's
    measured: Measurement | None = None  # with `convert --on`

    @model_validator(mode="after")
    def _raise_format_version(self) -> "TensorManifest":
        if any(port.depends_on_its_range for port in self.inputs):
            vars(self)["format_version"] = max(self.format_version, _FORMAT_WITH_RANGES)
        if self.is_padded or self.task or getattr(self.preprocessing, "resize", "crop") not in _FIRST_RESIZES:
            vars(self)["format_version"] = max(self.format_version, _FORMAT_WITH_PADDING)
        return self

    @property
    def is_padded(self) -> bool:
        """Whether the caller's tensors differ from the ports, in their sizes or in which there are."""
        return bool(self.padding or self.first_stage)

    @property
    def stage_order(self) -> tuple[tuple[str, ...] | None, tuple[str, ...] | None]:
        """The names of the whole model's inputs and outputs, if it has a first stage."""
        return (self.first_stage.inputs, self.first_stage.outputs) if self.first_stage else (None, None)

    @property
    def first_size(self) -> Size:
        return Size(**{key: getattr(self, key) for key in Size.model_fields})

    @property
    def each_size(self) -> tuple[Size, ...]:
        return self.sizes or (self.first_size,)

    @property
    def build(self) -> str:
        return f"{self.target} {self.precision} on {self.route.accelerator}"

    @property
    def metric(self) -> float | None:
        return self.accuracy.metric.converted if self.accuracy and self.accuracy.metric else None

    @property
    def needed_files(self) -> tuple[str, ...]:
        of_sizes = (name for size in self.each_size for name in (*size.files, *size.golden.files.values()))
        stage = f"{self.first_stage.bundle}/manifest.json" if self.first_stage else None  # it has the other checksums
        return (
            *self.files,
            *filter(None, [self.route.precompiled, self.labels, stage]),
            *of_sizes,
            *(self.task.files if self.task else ()),
        )

    def find_faults(self) -> Iterator[str]:
        yield from super().find_faults()
        for size in (self.first_size, *(self.sizes or ())):
            yield from size.find_faults()
            if not size.accuracy and not self.ready:
                yield "`accuracy` is missing"
        if self.is_padded and len({_layout(size) for size in (self.first_size, *self.each_size)}) > 1:
            yield "its sizes differ in their ports or their `padding`"
        if self.task:
            yield from self.task.find_faults(bool(self.preprocessing and self.preprocessing.kind == "image"))
        if self.size_memory and len(self.size_memory.each_bytes) != len(self.each_size):
            yield "`size_memory` does not have a figure for each size"
        if self.first_stage and not re.fullmatch(r"\w[\w.-]*", self.first_stage.bundle):
            yield "`first_stage` does not name a subfolder"
        for span in () if self.is_padded else self.ranges or ():
            if span.step < 1 or not 0 <= span.axis < len(self.shapes.get(span.input, ())):
                yield f"the range of `{span.input}` fits no input"

    def contents(self) -> Findings:
        lines = [*super().contents(), ("runtime", f"{self.oldest_runtime} or later")]
        if self.is_padded:  # `WholeSignature` has the caller's, which are not the ports
            return lines
        return lines + [("input", str(port)) for port in self.inputs] + [("output", str(port)) for port in self.outputs]

    def size_findings(self) -> Findings:
        """A decoder has one range for many inputs, so those of a padded model are told together."""
        lines, lengths = [], self.padding.inputs if self.padding else ()
        for size in () if lengths else self.sizes or ():
            figures = figures_text(size.accuracy.outputs) if size.accuracy else UNKNOWN_ACCURACY
            lines.append(("size", f"{shapes_text(size.shapes)}: {figures}"))
        alike: dict[object, list[AxisRange]] = {}
        for span in self.ranges or ():
            alike.setdefault((span.low, span.high, span.step) if self.is_padded else span, []).append(span)
        lines += [("range", str(spans[0]) + _likewise(spans)) for spans in alike.values()]
        if stage := self.first_stage:
            lines.append(("first stage", f"{stage.bundle}/ runs first, in fp32 on the CPU, and sizes the rest"))
        for length in lengths:
            name, axis = length.axes[0]
            capacities = ", ".join(dict.fromkeys(str(size.shapes[name][axis]) for size in reversed(self.each_size)))
            lines.append(("capacities", f"{capacities} for axis {axis} of `{name}`{_likewise(length.axes)}"))
        return lines + (self.padding.findings() if self.padding else [])

    def findings(self) -> Findings:
        lines = [("task", str(self.task))] if self.task else []
        lines += [("answers", str(self.task.check))] if self.task and self.task.check else []
        accuracy = self.accuracy
        lines += [("accuracy", str(accuracy or UNKNOWN_ACCURACY))]
        lines += [("beyond", accuracy.beyond)] if accuracy and accuracy.beyond else []
        lines += self.size_findings()
        callers = self.first_stage.inputs if self.first_stage else self.shapes
        ranged = ((port.name, port.valid_range) for port in self.inputs if port.valid_range and port.name in callers)
        lines += [("values", f"`{name}` within {range_text(span)}") for name, span in ranged]
        lines += [("state", f"`{state.output}` becomes `{state.input}`") for state in self.states or ()]
        if self.detections:
            lines.append(("detections", f"up to {self.detections.most}, counted in `{self.detections.count}`"))
        lines += [("exported", str(self.source.export))] if self.source.export else []
        lines += [("simulated", str(accuracy.simulated))] if accuracy and accuracy.simulated else []
        lines += [("metric", str(accuracy.metric))] if accuracy and accuracy.metric else []
        lines += [("samples", str(self.preprocessing))] if self.preprocessing else []
        if self.quantization:
            lines.append(("quantized", str(self.quantization)))
            lines += [("promoted", _promoted_text(self.quantization.lifted))] if self.quantization.lifted else []
        lines += placement_findings(self.placement, self.route.accelerator) + self.route.findings()
        lines += [(budget.name, str(budget)) for budget in self.budgets]
        if self.measured:
            measured = [row for row in self.measured.findings() if row[0] in ("golden", "latency", "energy")]
            lines += [("measured", f"on {self.measured.device}"), *measured]
        return lines + [("rejected", f"{who}: {why}") for who, why in group_rejections(self.lost)]


def _likewise(axes: Sized) -> str:
    return f", and {len(axes) - 1} more likewise" * (len(axes) > 1)


def _layout(size: Size) -> object:
    """What all the sizes of a padded model share."""
    ports = tuple((port.name, port.dtype, len(port.shape)) for port in (*size.inputs, *size.outputs))
    padding = size.padding or Padding()
    return ports, padding.model_copy(update={"limits": tuple(limit.port for limit in padding.limits)})


def _promoted_text(promoted: tuple[PromotedNode, ...]) -> str:
    named = ", ".join(f"`{node.name}` ({node.op}) to {node.precision}" for node in promoted[:_MOST_NAMED])
    return named + (f", and {len(promoted) - _MOST_NAMED} more in the manifest" if len(promoted) > _MOST_NAMED else "")
