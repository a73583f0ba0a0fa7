"""The schema of `manifest.json`."""

import json
import math
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from edgekit.bundle.measurement import Measurement
from edgekit.bundle.placement import Placement, placement_findings
from edgekit.bundle.record import Record
from edgekit.tensors import Spec, shapes_text, size_text
from edgekit.vocabulary import Accelerator, Basis, Channels, Io, Pixels, Precision, Target

FORMAT_VERSION = 1
_MOST_NAMED = 4


class Tensor(Record):
    name: str
    dtype: str
    shape: tuple[int, ...]

    @property
    def spec(self) -> Spec:
        return Spec(np.dtype(self.dtype), self.shape)


class RuntimeTensor(Tensor):
    perm: tuple[int, ...] | None = None  # the transpose to apply on the way in, or on the way out
    scale: float | None = None  # the original's value is scale * (the runtime's - zero_point)
    zero_point: int | None = None


class Port(Tensor):
    """An input or output as the original has it, and as the runtime sees it."""

    runtime: RuntimeTensor

    def reshaped(self, shape: tuple[int, ...]) -> "Port":
        """At another size of an open axis."""
        return self.model_copy(update={"shape": shape, "runtime": self.runtime.model_copy(update={"shape": shape})})

    def __str__(self) -> str:
        seen = self.runtime
        differences = [f"named {seen.name}"] * (seen.name != self.name) + [f"as {seen.spec}"] * (seen.spec != self.spec)
        differences += [f"with perm {list(seen.perm)}"] if seen.perm else []
        return f"{self.name}: {self.spec}" + (f" (in the runtime {', '.join(differences)})" if differences else "")


class State(Record):
    """After each call, this output becomes this input. A stream begins with zeros."""

    output: str
    input: str


class Detections(Record):
    """A detector's outputs have `most` rows, the best first. Those past the count are 0, or -1 for signed integers."""

    count: str  # the output that edgekit adds
    most: int
    axes: dict[str, int]  # the outputs that have a row for each detection, and along which axis
    indices: str | None = None  # the output that is NonMaxSuppression's own: rows of image, class and box
    own_counts: tuple[str, ...] | None = None  # outputs of the original that hold the count too

    @property
    def outputs(self) -> tuple[str, ...]:
        return (*self.axes, self.count, *(self.own_counts or ()))


class AxisRange(Record):
    input: str
    axis: int
    low: int
    high: int
    step: int = 1

    @property
    def sizes(self) -> range:
        return range(self.low, self.high + 1, self.step)

    def __str__(self) -> str:
        return f"axis {self.axis} of `{self.input}` from {self.low} to {self.high}" + f" by {self.step}" * (
            self.step > 1
        )


class ModelFiles(Record):
    """All that a runner needs."""

    target: Target
    files: tuple[str, ...]  # the first is the one to open
    entry: str | None = None  # the TFLite signature or Core ML function, in a file that has several
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    states: tuple[State, ...] | None = None
    detections: Detections | None = None

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {port.name: port.shape for port in self.inputs}


class BuiltIn(Record):
    """With `--image-input`: how the original takes its pixels, which the model now sees to by itself."""

    layout: Literal["nchw", "nhwc"]
    channels: Channels | Literal["grey"]
    pixels: Pixels
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def __str__(self) -> str:
        return f"{self.layout}, {self.channels}, pixels {self.pixels}{_scaling_text(self.mean, self.std)}"


class ImagePreprocessing(Record):
    """How an upright, opaque 8-bit image becomes the input: resize, order the channels, then (pixel - mean) / std."""

    kind: Literal["image"] = "image"
    input: str
    layout: Literal["nchw", "nhwc"]
    height: int
    width: int
    resize: Literal["stretch", "crop", "letterbox"]
    crop_share: float | None = None  # how much of each side of the largest centred crop is kept
    fill: int | None = None  # the grey of a letterbox's bars, of 255
    channels: Channels | Literal["grey"]
    pixels: Pixels
    mean: tuple[float, ...]  # in the order of `channels`
    std: tuple[float, ...]
    built_in: BuiltIn | None = None

    def __str__(self) -> str:
        detail = "".join(f":{number:g}" for number in (self.crop_share, self.fill) if number is not None)
        size = f"{self.resize}{detail} to {self.width} wide by {self.height} high"
        inside = f"; built into the model: {self.built_in}" if self.built_in else ""
        return f"images: {size}, {self.channels}, pixels {self.pixels}{_scaling_text(self.mean, self.std)}{inside}"


class AudioPreprocessing(Record):
    """How sound becomes the input: (value - mean) / std of values within ±1, or the whole range of int16."""

    kind: Literal["audio"] = "audio"
    input: str
    layout: Literal["ncl", "nlc"]
    sample_rate: int
    channels: int
    length: int  # in frames
    mean: float
    std: float

    def __str__(self) -> str:
        frames = f"{self.length} {'mono' if self.channels == 1 else 'stereo'} frames"
        return f"audio: {frames} at {self.sample_rate} Hz{_scaling_text((self.mean,), (self.std,))}"


Preprocessing = Annotated[ImagePreprocessing | AudioPreprocessing, Field(discriminator="kind")]


def _scaling_text(mean: tuple[float, ...], std: tuple[float, ...]) -> str:
    changed = (
        (name, numbers) for name, numbers, idle in (("mean", mean, 0), ("std", std, 1)) if set(numbers) != {idle}
    )
    return "".join(f", {name} {' '.join(f'{number:g}' for number in numbers)}" for name, numbers in changed)


class Term(Record):
    name: str
    bytes: int | None = None
    basis: Basis

    def __str__(self) -> str:
        return f"{self.name} unknown" if self.bytes is None else f"{self.name} {size_text(self.bytes)} {self.basis}"


class Budget(Record):
    name: str
    limit_bytes: int | None = None
    used_bytes: int
    lower_bound: bool  # a term is unknown
    terms: tuple[Term, ...]

    @property
    def excess(self) -> int:
        return 0 if self.limit_bytes is None else max(self.used_bytes - self.limit_bytes, 0)

    @property
    def used_text(self) -> str:
        return f"{'at least ' if self.lower_bound else ''}{size_text(self.used_bytes)}"

    def __str__(self) -> str:
        limit = "with no budget" if self.limit_bytes is None else f"of {size_text(self.limit_bytes)}"
        return f"{self.used_text} {limit} ({', '.join(map(str, self.terms))})"


class OutputAccuracy(Record):
    name: str
    sqnr_db: float | None = None  # for floats: of the worst part, where the output joins different scales
    agreement: float | None = None  # for integers and booleans: the share that are equal
    top1_agreement: float | None = None  # for class scores: the share of rows whose best class is the original's
    detections: float | None = None  # for a detector's rows, as sets: the share that both have

    def __str__(self) -> str:
        return _figures_text((self,))


def _figures_text(outputs: tuple[OutputAccuracy, ...]) -> str:
    """The worst of each figure."""
    forms = {
        "{:.1f} dB SQNR": [output.sqnr_db for output in outputs],
        "{:.2%} of integers equal": [output.agreement for output in outputs],
        "{:.1%} top-1 agreement": [output.top1_agreement for output in outputs],
        "{:.1%} of detections alike": [output.detections for output in outputs],
    }
    worst = {form: min((each for each in figures if each is not None), default=None) for form, figures in forms.items()}
    return ", ".join(form.format(figure) for form, figure in worst.items() if figure is not None)


class MetricResult(Record):
    """The user's metric, of which more is better, on the samples that did not calibrate."""

    name: str
    original: float
    converted: float
    max_drop: float

    def __str__(self) -> str:
        return f"{self.name} {self.converted:.4g}, from the original's {self.original:.4g} (may drop {self.max_drop:g})"


class Simulated(Record):
    simulator: str
    count: int  # of the samples that `accuracy` was measured on
    sqnr_db: float | None = None  # of the worst output

    def __str__(self) -> str:
        figure = "equal integers" if self.sqnr_db is None else f"{self.sqnr_db:.1f} dB SQNR"
        return f"{figure} on {self.count} of those, measured in {self.simulator}"


class Accuracy(Record):
    basis: Basis = "measured"
    machine: str
    runtime: str  # what ran the bundle
    arithmetic: Precision = "fp32"  # what it computed in there
    reference: str  # what ran the original
    inputs: str  # "samples" or "generated"
    count: int
    sequences: int | None = None  # for a streaming model: `count` is of frames, run closed-loop in so many
    held_to: Literal["rounding", "floor", "metric"]  # a metric, if there is one, applies beside the first two
    min_sqnr_db: float | None = None  # the floor
    outputs: tuple[OutputAccuracy, ...]
    metric: MetricResult | None = None
    sqnr_db_in_fp16: float | None = None  # predicted for the worst output, by imitating fp16 arithmetic
    simulated: Simulated | None = None

    @property
    def worst_sqnr_db(self) -> float:
        return min((output.sqnr_db for output in self.outputs if output.sqnr_db is not None), default=math.inf)

    def __str__(self) -> str:
        bar = f"{self.held_to} only" if self.min_sqnr_db is None else f"floor {self.min_sqnr_db:g} dB"
        inputs = "sample" if self.inputs == "samples" else "generated input"
        loop = f", closed-loop in {self.sequences} sequence{'s' * (self.sequences != 1)}" if self.sequences else ""
        return (
            f"{_figures_text(self.outputs)} ({bar}) on {self.count} {inputs}{'s' * (self.count != 1)}{loop}, "
            f"measured in {self.runtime} on {self.machine}"
        ) + ("" if self.sqnr_db_in_fp16 is None else f"; {self.sqnr_db_in_fp16:.1f} dB predicted in fp16 arithmetic")


Rounding = Literal["quantization", "fp16 weights", "fp16 arithmetic"]


class LayerError(Record):
    name: str  # of the node in the original
    op: str
    sqnr_db: float  # of its result, with all the error that has built up before it


class LayerErrors(Record):
    """From the build's roundings, imitated beside the floats in ONNX Runtime."""

    basis: Basis = "predicted"
    cause: Rounding  # what was imitated
    count: int  # of the inputs that `accuracy` was measured on
    layers: tuple[LayerError, ...]  # convolutions, matrix products and recurrences, in running order


class CpuFallback(Record):
    """What to run on the CPU, in the same runtime, when the accelerator is missing or fails."""

    precision: Precision
    bundle: str | None = None  # the subfolder that holds it; otherwise it is this bundle's own model

    def __str__(self) -> str:
        return f"on the CPU, {f'the {self.precision} bundle in {self.bundle}/' if self.bundle else 'the same model'}"


class Route(Record):
    accelerator: Accelerator
    storage: Precision
    arithmetic: Precision  # of floats, on the device
    options: dict[str, bool | int | float | str] | None = None  # for the app to set
    precompiled: str | None = None  # a file to give the accelerator in place of the model
    fallback: CpuFallback | None = None

    def findings(self) -> list[tuple[str, str]]:
        options = ", ".join(f"{key} = {json.dumps(value)}" for key, value in (self.options or {}).items())
        lines = (("options", options), ("precompiled", self.precompiled), ("fallback", self.fallback))
        return [(label, str(text)) for label, text in lines if text]


class Lifted(Record):
    """A node of the original that is kept at a higher precision than the bundle's, for accuracy."""

    name: str
    op: str
    precision: Precision


class Quantization(Record):
    calibration_samples: int  # none of them is among those that `accuracy` was measured on
    integer_mac_share: float | None = None  # where activations are quantized too
    quantized_weight_share: float | None = None  # absent at fp16, where only what is lifted is recorded
    lifted: tuple[Lifted, ...] = ()

    def __str__(self) -> str:
        if self.quantized_weight_share is None:
            return f"fp16, with {len(self.lifted)} nodes kept in fp32"
        shares = [f"{self.quantized_weight_share:.0%} of weights"]
        shares += [] if self.integer_mac_share is None else [f"{self.integer_mac_share:.0%} of MACs"]
        basis = f"calibrated on {self.calibration_samples} samples" if self.calibration_samples else "not calibrated"
        return f"{' and '.join(shares)} in integers, {basis}"


class Lost(Record):
    target: Target
    accelerator: Accelerator
    precision: Precision
    reason: str


class Export(Record):
    """How closely the ONNX file that everything else was checked against follows the PyTorch module."""

    exporter: str
    count: int  # of inputs: the example, and others like it
    sqnr_db: float | None = None  # of the worst output

    def __str__(self) -> str:
        figure = "equal integers" if self.sqnr_db is None else f"{self.sqnr_db:.1f} dB SQNR"
        return f"by {self.exporter}; {figure} against the module on {self.count} input{'s' * (self.count != 1)}"


class SourceModel(Record):
    name: str
    sha256: str  # of the file, followed by its external data
    constants: dict[str, Any] = Field(default={})
    cut: bool = False  # the bundle holds only the part between its inputs and outputs
    export: Export | None = None


class Golden(Record):
    input: str = "golden_input.npz"
    output: str = "golden_output.npz"  # what the original gives
    parts: str | None = None  # for outputs that join different scales: the number of each element's part
    # What a device must reach on this one sample, by output: dB of SQNR in each part, or the share of equal integers.
    bars: dict[str, float] = Field(default={})


class Size(ModelFiles):
    """The model at one size of its inputs."""

    accuracy: Accuracy
    golden: Golden
    preprocessing: Preprocessing | None = None


class Cost(Record):
    macs: int
    weight_bytes: int  # as stored


class Manifest(ModelFiles):
    format_version: int = FORMAT_VERSION
    precision: Precision
    io: Io
    route: Route
    placement: Placement | None = None  # absent where it is unknown, and on a CPU that needs no delegate
    oldest_runtime: str
    accuracy: Accuracy
    layer_errors: LayerErrors | None = None  # for a quantized build, and an fp16 one that loses much
    quantization: Quantization | None = None
    preprocessing: Preprocessing | None = None  # what made the input of images or audio
    labels: str | None = None  # a UTF-8 file in the bundle, with the name of one class on each line
    budgets: tuple[Budget, ...]
    lost: tuple[Lost, ...]
    notes: tuple[str, ...]
    source: SourceModel
    profile: dict[str, Any]
    tools: dict[str, str]
    golden: Golden = Golden()
    sizes: tuple[Size, ...] | None = None  # with several, all of them; the keys above describe the first
    ranges: tuple[AxisRange, ...] | None = None  # the model takes any size in these; `sizes` are those checked
    cost: Cost | None = None
    measured: Measurement | None = None  # with `convert --on`
    checksums: dict[str, str] = Field(default={})  # SHA-256 of every other file in the bundle

    def to_json(self) -> str:
        return self.model_dump_json(indent=2, exclude_none=True) + "\n"

    @property
    def each_size(self) -> tuple[Size, ...]:
        return self.sizes or (Size(**{key: getattr(self, key) for key in Size.model_fields}),)

    @property
    def verdict(self) -> str:
        return f"{self.target} {self.precision} on {self.route.accelerator}, for {self.profile['name']}"

    def budget(self, name: Literal["package", "memory"]) -> Budget:
        return next(budget for budget in self.budgets if budget.name == name)

    def findings(self) -> list[tuple[str, str]]:
        """What a person wants to know of the bundle, as labelled lines."""
        lines = [("accuracy", str(self.accuracy))]
        lines += [
            ("size", f"{shapes_text(size.shapes)}: {_figures_text(size.accuracy.outputs)}") for size in self.sizes or ()
        ]
        lines += [("range", str(span)) for span in self.ranges or ()]
        lines += [("state", f"`{state.output}` becomes `{state.input}`") for state in self.states or ()]
        if self.detections:
            lines.append(("detections", f"up to {self.detections.most}, counted in `{self.detections.count}`"))
        lines += [("exported", str(self.source.export))] if self.source.export else []
        lines += [("simulated", str(self.accuracy.simulated))] if self.accuracy.simulated else []
        lines += [("metric", str(self.accuracy.metric))] if self.accuracy.metric else []
        lines += [("samples", str(self.preprocessing))] if self.preprocessing else []
        if self.quantization:
            lines.append(("quantized", str(self.quantization)))
            lines += [("lifted", _lifted_text(self.quantization.lifted))] if self.quantization.lifted else []
        lines += placement_findings(self.placement, self.route.accelerator) + self.route.findings()
        lines += [(budget.name, str(budget)) for budget in self.budgets]
        if self.measured:
            measured = [row for row in self.measured.findings() if row[0] in ("golden", "latency", "energy")]
            lines += [("measured", f"on {self.measured.device}"), *measured]
        return lines + [("lost", f"{who}: {why}") for who, why in summarise(self.lost)]


def _lifted_text(lifted: tuple[Lifted, ...]) -> str:
    named = ", ".join(f"`{node.name}` ({node.op}) to {node.precision}" for node in lifted[:_MOST_NAMED])
    return named + (f", and {len(lifted) - _MOST_NAMED} more in the manifest" if len(lifted) > _MOST_NAMED else "")


def summarise(lost: tuple[Lost, ...]) -> list[tuple[str, str]]:
    """The losing candidates, and why: one entry for each reason."""
    by_reason: dict[str, dict[tuple[str, str], list[str]]] = {}
    for loser in lost:
        routes = by_reason.setdefault(loser.reason, {})
        routes.setdefault((loser.target, loser.accelerator), []).append(loser.precision)
    return [
        (", ".join(f"{target} {'/'.join(kinds)} on {where}" for (target, where), kinds in routes.items()), reason)
        for reason, routes in by_reason.items()
    ]
