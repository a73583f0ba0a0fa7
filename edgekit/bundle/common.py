"""The part of `manifest.json` that every bundle has, whatever kind of model it holds."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

from pydantic import Field

from edgekit.documents import JsonRecord
from edgekit.targets import Accelerator, Target
from edgekit.tensors import count_text, size_text
from edgekit.vocabulary import Basis, Precision

FIRST_STAGE = "first stage"  # the name of its term in a budget
UNKNOWN_ACCURACY = "unknown, as there is no original"
FORMAT_VERSION = 2  # the latest that is read
FIRST_FORMAT = 1  # written unless a reader that ignores `valid_range` could give a wrong answer

Findings = list[tuple[str, str]]  # labelled lines for a person to read


class BudgetTerm(JsonRecord):
    name: str
    bytes: int | None = None
    basis: Basis

    def __str__(self) -> str:
        return f"{self.name} unknown" if self.bytes is None else f"{self.name} {size_text(self.bytes)} {self.basis}"


class BudgetUse(JsonRecord):
    """How much of a device's package or memory budget a build uses."""

    name: str
    limit_bytes: int | None = None
    used_bytes: int
    lower_bound: bool  # a term is unknown
    terms: tuple[BudgetTerm, ...]

    @classmethod
    def of(cls, name: str, limit_mb: float | None, terms: Sequence[BudgetTerm]) -> "BudgetUse":
        limit = None if limit_mb is None else round(limit_mb * 1e6)
        return cls(name=name, limit_bytes=limit, used_bytes=0, lower_bound=False, terms=()).with_terms(terms)

    @property
    def model_bytes(self) -> int:
        """In a package: the model's files, with those of any first stage."""
        return sum(term.bytes or 0 for term in self.terms if term is self.terms[0] or term.name == FIRST_STAGE)

    def with_terms(self, terms: Sequence[BudgetTerm]) -> "BudgetUse":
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


def describe_excess(budgets: Iterable[BudgetUse]) -> str:
    """Which budgets are exceeded, and by how much. Empty if all are met."""
    return " and ".join(
        f"the {budget.name} is {budget.used_text}, "
        f"{size_text(budget.excess)} over the budget of {size_text(budget.limit_bytes or 0)}"
        for budget in budgets
        if budget.excess
    )


class RejectedCandidate(JsonRecord):
    """A build that was considered before the chosen one."""

    target: Literal[Target, "gguf"]
    accelerator: Accelerator | None = None  # absent for a language model
    precision: Precision
    quantization: str | None = None  # only for a language model: llama.cpp's name, such as Q4_K_M
    reason: str


def group_rejections(rejected: Iterable[RejectedCandidate]) -> Findings:
    """One entry for each reason: the candidates that were rejected for it, and the reason."""
    by_reason: dict[str, dict[str, list[str]]] = {}
    for each in rejected:
        form = each.quantization or f"{each.target} {{}} on {each.accelerator}"
        by_reason.setdefault(each.reason, {}).setdefault(form, []).append(each.precision)
    return [
        (", ".join(form.replace("{}", "/".join(precisions)) for form, precisions in routes.items()), reason)
        for reason, routes in by_reason.items()
    ]


class ExportCheck(JsonRecord):
    """How closely the ONNX file that everything else was checked against follows the PyTorch module."""

    exporter: str
    count: int  # of inputs: the example, and others like it
    sqnr_db: float | None = None  # of the worst output

    def __str__(self) -> str:
        figure = "equal integers" if self.sqnr_db is None else f"{self.sqnr_db:.1f} dB SQNR"
        return f"by {self.exporter}; {figure} against the module on {count_text(self.count, 'input')}"


class SourceModel(JsonRecord):
    name: str
    sha256: str  # of the file, followed by its external data
    constants: dict[str, Any] = Field(default={})
    cut: bool = False  # the bundle holds only the part between its inputs and outputs
    export: ExportCheck | None = None


class ReadyOrigin(JsonRecord):
    """Marks a bundle that only wraps a ready file. It has no original, and so no accuracy."""

    reference: str  # the runtime and the CPU that gave its golden outputs
    keeps_state: bool = False  # inside the runtime, so only a first call gives the golden outputs
    python_only: str | None = None  # why the runtime's C library cannot run it

    def describe(self, name: str) -> str:
        return f"`{name}` has no original, so its accuracy is unknown; it is held to what it gave in {self.reference}"


class BaseManifest(JsonRecord):
    """`TensorManifest` and `LanguageManifest` add the keys of their kind."""

    format_version: int = FIRST_FORMAT
    files: tuple[str, ...]  # the first is the one to open
    budgets: tuple[BudgetUse, ...]
    lost: tuple[RejectedCandidate, ...]
    notes: tuple[str, ...]
    source: SourceModel
    profile: dict[str, Any]
    tools: dict[str, str]
    ready: ReadyOrigin | None = None
    checksums: dict[str, str] = Field(default={})  # SHA-256 of every other file in the bundle

    def to_json(self) -> str:
        return self.model_dump_json(indent=2, exclude_none=True) + "\n"

    def budget(self, name: Literal["package", "memory"]) -> BudgetUse:
        return next(budget for budget in self.budgets if budget.name == name)

    @property
    @abstractmethod
    def build(self) -> str:
        """What was chosen, such as `tflite int8 on cpu`."""

    @property
    def verdict(self) -> str:
        return f"{self.build}, for {self.profile['name']}"

    @property
    def metric(self) -> float | None:
        """The converted model's score on the user's own metric."""
        return None

    @property
    def needed_files(self) -> tuple[str, ...]:
        """The files and folders that must be intact for the bundle to run."""
        return self.files

    @abstractmethod
    def findings(self) -> Findings:
        """What `convert` prints."""

    def contents(self) -> Findings:
        """What `inspect` prints above the findings."""
        return [("files", ", ".join(self.files))]

    def find_faults(self) -> Iterator[str]:
        """Where the keys contradict each other. The schema checks only their types, and people edit manifests."""
        if not self.files:
            yield "`files` is empty"
        if not isinstance(self.profile.get("name"), str):
            yield "`profile` has no `name`"
        if not all(isinstance(self.profile.get(table, {}), dict) for table in ("platform", "budget")):
            yield "`platform` or `budget` in `profile` is not an object"
        for name in ("package", "memory"):
            if not any(budget.name == name and budget.terms for budget in self.budgets):
                yield f"`budgets` lacks `{name}`, or its terms"
