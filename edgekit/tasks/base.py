"""What a task's module is given, and what it makes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from edgekit.bundle import Bundle
from edgekit.bundle.common import ExportCheck
from edgekit.bundle.task import Task
from edgekit.frontends.base import Translated
from edgekit.samples import PreprocessingOptions, SamplesOption
from edgekit.source.model_dir import NO_FILES, ModelDir
from edgekit.tasks.checkpoint import Checkpoint
from edgekit.tensors import Tensors

Scoring = Literal["exclusive", "independent", "plain"]  # softmax, sigmoid or neither


@dataclass(frozen=True)
class TaskOptions:
    """From the user. Each overrules what the model's own files say."""

    work: Path  # a scratch folder that lasts for the whole conversion
    samples: SamplesOption | None = None
    preprocessing: PreprocessingOptions = field(default_factory=PreprocessingOptions)
    shape: Any = ()
    class_names: tuple[str, ...] = ()
    tokenizer: Path | None = None
    max_tokens: int | None = None
    language: str | None = None
    layout: str | None = None
    min_score: float | None = None
    max_detections: int | None = None
    beside: ModelDir = NO_FILES  # those that come with an ONNX file
    translated: Translated | None = None  # where the ONNX file stands for one in another format


@dataclass(frozen=True)
class Gate:
    """How a build is judged against the original, unless the user gives labels or a metric."""

    name: str
    measure: Callable[[Sequence[Tensors], Sequence[Tensors]], float]  # of a build's runs and the original's; 1 is best
    max_drop: float
    floor_db: float  # a safeguard, for inputs unlike the samples


@dataclass(frozen=True)
class Part:
    """One of a task's models, as an ONNX file with the keywords of `convert` that suit it."""

    name: str
    file: Path
    options: Mapping[str, Any]
    gate: Gate | None = None
    export: ExportCheck | None = None
    exact: bool = False  # it is light, and needs fp32 on the CPU


@dataclass(frozen=True)
class TaskModel:
    task: Task
    parts: Sequence[Part]  # in the order that they run; the last is the bundle's own model
    class_names: tuple[str, ...] = ()
    files: Sequence[Path] = ()  # that `task` names
    # Where single parts cannot show it: the name and figure of an error rate of the whole, and the most it may be.
    judge_whole: Callable[[Bundle], tuple[str, float, float]] | None = None


class TaskModule(Protocol):
    def from_checkpoint(self, checkpoint: Checkpoint, options: TaskOptions) -> TaskModel: ...

    def from_onnx(self, file: Path, options: TaskOptions) -> TaskModel: ...
