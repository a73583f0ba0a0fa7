"""The schema of `manifest.json`."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from pydantic import Field, model_validator

from edgekit.bundle.accuracy import (
    Accuracy,
    LayerErrors,
    figures_text,
)
from edgekit.bundle.measurement import Measurement
from edgekit.bundle.placement import Placement, placement_findings
from edgekit.bundle.preprocessing import Preprocessing
from edgekit.bundle.record import Record
from edgekit.bundle.signature import AxisRange, ModelFiles, range_text
from edgekit.targets import Accelerator, Target
from edgekit.tensors import shapes_text, size_text
from edgekit.vocabulary import Basis, GoldenInput, Io, Precision

FORMAT_VERSION = 2  # the latest that is read
FIRST_FORMAT = 1  # still written, unless a reader that ignores `valid_range` could then give a wrong answer
_FORMAT_WITH_RANGES = 2
_MOST_NAMED = 4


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

    @classmethod
    def of(cls, name: str, limit_mb: float | None, terms: Sequence[Term]) -> "Budget":
        limit = None if limit_mb is None else round(limit_mb * 1e6)
        return cls(name=name, limit_bytes=limit, used_bytes=0, lower_bound=False, terms=()).with_terms(terms)

    def with_terms(self, terms: Sequence[Term]) -> "Budget":
        used, unknown = sum(term.bytes or 0 for term in terms), any(term.bytes is None for term in terms)
        return self.model_copy(update={"used_bytes": used, "lower_bound": unknown, "terms": tuple(terms)})

    @property
    def excess(self) -> int:
        return 0 if self.limit_bytes is None else max(self.used_bytes - self.limit_bytes, 0)

    @property
    def used_text(self) -> str:
        return f"{'at least ' if self.lower_bound else ''}{size_text(self.used_bytes)}"

    def __str__(self) -> str:
        limit = "with no budget" if self.limit_bytes is None else f"of {size_text(self.limit_bytes)}"
        return f"{self.used_text} {limit} ({', '.join(map(str, self.terms))})"


def describe_excess(weighed: Iterable[Budget]) -> str:
    """Empty if all are met."""
    return " and ".join(
        f"the {budget.name} is {budget.used_text}, "
        f"{size_text(budget.excess)} over the budget of {size_text(budget.limit_bytes or 0)}"
        for budget in weighed
        if budget.excess
    )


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


class PromotedNode(Record):
    """A node of the original that is kept at a higher precision than the bundle's, for accuracy."""

    name: str
    op: str
    precision: Precision


class Quantization(Record):
    calibration_samples: int  # none of them is among those that `accuracy` was measured on
    integer_mac_share: float | None = None  # where activations are quantized too
    quantized_weight_share: float | None = None  # absent at fp16, where only what is lifted is recorded
    lifted: tuple[PromotedNode, ...] = ()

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
    kind: GoldenInput | None = None  # absent in older bundles, where it is a sample if `accuracy.inputs` says so
    input: str = "golden_input.npz"
    output: str = "golden_output.npz"  # what the original gives
    parts: str | None = None  # for outputs that join different scales: the number of each element's part
    picks: str | None = None  # for large outputs: the flat positions that `output` and `parts` keep
    # What a device must reach on this one sample, by output: dB of SQNR in each part, or the share of equal integers.
    bars: dict[str, float] = Field(default={})

    @property
    def files(self) -> dict[str, str]:
        """By their role."""
        return {role: name for role in ("input", "output", "parts", "picks") if (name := getattr(self, role))}


class Size(ModelFiles):
    """The model at one size of its inputs."""

    accuracy: Accuracy
    golden: Golden
    preprocessing: Preprocessing | None = None


class Cost(Record):
    macs: int
    weight_bytes: int  # as stored


class Manifest(ModelFiles):
    format_version: int = FIRST_FORMAT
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
    checked_on: str | None = None  # 16 bits of a hash of the inputs behind `accuracy`, too few to confirm a guess
    sizes: tuple[Size, ...] | None = None  # with several, all of them; the keys above describe the first
    ranges: tuple[AxisRange, ...] | None = None  # the model takes any size in these; `sizes` are those checked
    cost: Cost | None = None
    measured: Measurement | None = None  # with `convert --on`
    checksums: dict[str, str] = Field(default={})  # SHA-256 of every other file in the bundle

    @model_validator(mode="after")
    def _with_the_format_that_it_needs(self) -> "Manifest":
        if any(port.depends_on_its_range for port in self.inputs):
            vars(self)["format_version"] = max(self.format_version, _FORMAT_WITH_RANGES)
        return self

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
        lines += [("beyond", self.accuracy.beyond)] if self.accuracy.beyond else []
        lines += [
            ("size", f"{shapes_text(size.shapes)}: {figures_text(size.accuracy.outputs)}") for size in self.sizes or ()
        ]
        lines += [("range", str(span)) for span in self.ranges or ()]
        ranged = ((port.name, port.valid_range) for port in self.inputs if port.valid_range)
        lines += [("values", f"`{name}` within {range_text(span)}") for name, span in ranged]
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


def _lifted_text(lifted: tuple[PromotedNode, ...]) -> str:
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
