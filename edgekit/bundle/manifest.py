"""The schema of `manifest.json`."""

from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from edgekit.tensors import Spec, size_text
from edgekit.vocabulary import Accelerator, Basis, Io, Precision, Target

FORMAT_VERSION = 1
_MOST_NAMED = 4


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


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

    def __str__(self) -> str:
        seen = self.runtime
        differences = [f"named {seen.name}"] * (seen.name != self.name) + [f"as {seen.spec}"] * (seen.spec != self.spec)
        differences += [f"with perm {list(seen.perm)}"] if seen.perm else []
        return f"{self.name}: {self.spec}" + (f" (in the runtime {', '.join(differences)})" if differences else "")


class ModelFiles(Record):
    """All that a runner needs."""

    target: Target
    files: tuple[str, ...]  # the first is the one to open
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]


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


class Accuracy(Record):
    basis: Basis = "measured"
    machine: str
    runtime: str  # what ran the bundle
    arithmetic: Precision = "fp32"  # what it computed in there
    reference: str  # what ran the original
    inputs: str  # "samples" or "generated"
    count: int
    min_sqnr_db: float | None = None  # the floor; fp32 is held to rounding instead
    outputs: tuple[OutputAccuracy, ...]

    def __str__(self) -> str:
        worst = min((output.sqnr_db for output in self.outputs if output.sqnr_db is not None), default=None)
        agreement = min((output.agreement for output in self.outputs if output.agreement is not None), default=None)
        figures = [] if worst is None else [f"{worst:.1f} dB SQNR"]
        figures += [] if agreement is None else [f"{agreement:.2%} of integers equal"]
        bar = "rounding only" if self.min_sqnr_db is None else f"floor {self.min_sqnr_db:g} dB"
        inputs = "sample" if self.inputs == "samples" else "generated input"
        return (
            f"{', '.join(figures)} ({bar}) on {self.count} {inputs}{'s' * (self.count != 1)}, "
            f"measured in {self.runtime} on {self.machine}"
        )


class Route(Record):
    accelerator: Accelerator
    placement: Basis = "unknown"  # how it is known which operators reach the accelerator
    storage: Precision
    arithmetic: Precision  # on the device


class Lifted(Record):
    """A node of the original that is kept at a higher precision than the bundle's, for accuracy."""

    name: str
    op: str
    precision: Precision


class Quantization(Record):
    calibration_samples: int  # none of them is among those that `accuracy` was measured on
    integer_mac_share: float | None = None  # where activations are quantized too
    quantized_weight_share: float
    lifted: tuple[Lifted, ...] = ()

    def __str__(self) -> str:
        shares = [f"{self.quantized_weight_share:.0%} of weights"]
        shares += [] if self.integer_mac_share is None else [f"{self.integer_mac_share:.0%} of MACs"]
        basis = f"calibrated on {self.calibration_samples} samples" if self.calibration_samples else "not calibrated"
        return f"{' and '.join(shares)} in integers, {basis}"


class Lost(Record):
    target: Target
    accelerator: Accelerator
    precision: Precision
    reason: str


class SourceModel(Record):
    name: str
    sha256: str  # of the file, followed by its external data
    constants: dict[str, Any] = {}
    cut: bool = False  # the bundle holds only the part between its inputs and outputs


class Golden(Record):
    input: str = "golden_input.npz"
    output: str = "golden_output.npz"  # what the original gives


class Manifest(ModelFiles):
    format_version: int = FORMAT_VERSION
    precision: Precision
    io: Io
    route: Route
    oldest_runtime: str
    accuracy: Accuracy
    quantization: Quantization | None = None
    budgets: tuple[Budget, ...]
    lost: tuple[Lost, ...]
    notes: tuple[str, ...]
    source: SourceModel
    profile: dict[str, Any]
    tools: dict[str, str]
    golden: Golden = Golden()
    checksums: dict[str, str] = {}  # SHA-256 of every other file in the bundle

    def to_json(self) -> str:
        return self.model_dump_json(indent=2, exclude_none=True) + "\n"

    @property
    def verdict(self) -> str:
        return f"{self.target} {self.precision} on {self.route.accelerator}, for {self.profile['name']}"

    def findings(self) -> list[tuple[str, str]]:
        """What a person wants to know of the bundle, as labelled lines."""
        lines = [("accuracy", str(self.accuracy))]
        if self.quantization:
            lines.append(("quantized", str(self.quantization)))
            lines += [("lifted", _lifted_text(self.quantization.lifted))] if self.quantization.lifted else []
        if self.route.accelerator != "cpu":
            lines.append(("placement", f"{self.route.placement}: which operators reach the accelerator is not checked"))
        lines += [(budget.name, str(budget)) for budget in self.budgets]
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
