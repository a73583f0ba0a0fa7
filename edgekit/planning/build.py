"""What passes through the stages: a draft, which is a graph; a build, which is files; and the context of both."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from edgekit.bundle import Bundle
from edgekit.bundle.accuracy import Accuracy
from edgekit.bundle.common import FIRST_STAGE, BudgetTerm, BudgetUse
from edgekit.bundle.golden import GoldenSample
from edgekit.bundle.measurement import Measurement
from edgekit.bundle.placement import Placement, Repair
from edgekit.converters.base import Candidate, LoweredGraph, WrittenModel
from edgekit.converters.metadata import Meaning
from edgekit.coverage.placement import placement_of
from edgekit.coverage.verdict import Verdict
from edgekit.device_profiles import Profile
from edgekit.metrics.accuracy import Tolerance
from edgekit.planning.budgets import with_other_model
from edgekit.planning.compiling import CompilePlan
from edgekit.planning.preparing import InputSize, PreparedModel
from edgekit.planning.recipe import Recipe
from edgekit.planning.request import ConvertRequest
from edgekit.samples import Samples
from edgekit.verification.check import Check
from edgekit.verification.gates import Comparison
from edgekit.verification.golden import GoldenBuild, GoldenMaker


@dataclass(frozen=True)
class BuildContext:
    """What all the builds for one device have in common."""

    request: ConvertRequest
    model: PreparedModel
    profile: Profile
    work: Path  # a scratch folder
    enforces_budgets: bool = True
    calibrates: bool = True
    is_first_stage: bool = False
    meaning: Meaning = field(default_factory=Meaning)
    task_files: Sequence[Path] = ()
    siblings: Mapping[str, Bundle] = field(default_factory=dict)  # a task's models that are done, and share the budgets

    @property
    def largest(self) -> InputSize:
        return self.model.largest

    @property
    def first_stage(self) -> "BuildContext | None":
        """Its files and memory count towards the budgets of the rest."""
        if not (first := self.model.first_stage):
            return None
        alone = replace(self, siblings={}, task_files=(), meaning=Meaning())
        return replace(alone, model=first.model, enforces_budgets=False, is_first_stage=True)

    @property
    def generated(self) -> bool:
        """The user gave no samples."""
        return (self.first_stage or self).largest.reference.generated

    @property
    def floor_db(self) -> float:
        """No build is asked to follow the original more closely than that follows itself, unless the user insists."""
        roundings = (size.reference.own_rounding for size in self.model.sizes if self.request.min_sqnr is None)
        return min([self.request.floor_for(self.profile), *(own.floor_db for own in roundings if own)])

    @property
    def calibration(self) -> Samples | None:
        return self.largest.reference.calibration if self.calibrates else None

    def tolerance(self, candidate: Candidate) -> Tolerance:
        is_exact = candidate.precision == "fp32" and not self.largest.reference.own_rounding
        asked = self.request.floor_for(self.profile) if self.largest.reference.own_rounding else None
        return Tolerance(None if is_exact else self.floor_db, self.largest.model.half_precision, asked)

    def compile_plan(self, candidate: Candidate) -> CompilePlan:
        return CompilePlan(self.request, candidate, self.profile)


@dataclass(frozen=True)
class Draft(LoweredGraph):
    """One size of the model, on its way from a recipe to the operators of a format."""

    recipe: Recipe
    repairs: tuple[Repair, ...] = ()
    verdict: Verdict | None = None  # on what the accelerator refuses; None where no rules describe it

    @cached_property
    def placement(self) -> Placement | None:
        return placement_of(self.verdict, self.recipe.candidate, self.repairs) if self.verdict else None


@dataclass(frozen=True)
class Build:
    """A candidate as files in a folder, for one input size or several."""

    size: InputSize  # the largest of those
    draft: Draft  # of that size
    folder: Path
    models: Mapping[InputSize, WrittenModel]
    budgets: tuple[BudgetUse, ...]
    checks: Mapping[InputSize, Check] = field(default_factory=dict)
    emulation: Comparison | None = None  # of the largest size, in emulated fp16 arithmetic
    compiled: Path | None = None  # the vendor compiler's output, in a scratch folder
    precompiled: str | None = None  # its name in the bundle, if it ships
    compiler_release: str | None = None  # of the vendor's libraries that made the file that ships
    measured: Measurement | None = None
    notes: tuple[str, ...] = ()
    # Vendors' tools take one size, so they judge a build of the largest alone. This one is what then ships.
    every_size: "Build | None" = None
    first_stage: "Build | None" = None

    @property
    def candidate(self) -> Candidate:
        return self.draft.recipe.candidate

    @property
    def written(self) -> WrittenModel:
        return self.models[self.size]

    @property
    def accuracy(self) -> Accuracy:
        return self.checks[self.size].accuracy

    @property
    def files(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for written in self.models.values() for name in written.model.files))

    def with_the_rest(self, context: BuildContext, budgets: tuple[BudgetUse, ...]) -> tuple[BudgetUse, ...]:
        """Its own budgets, plus what its first stage and its task's other models and files take."""
        if size := sum(file.stat().st_size for file in context.task_files):  # a native SDK's form of it is smaller
            tokenizer = BudgetTerm(name="tokenizer", bytes=size, basis="predicted")
            budgets = budgets[0].with_terms([*budgets[0].terms, tokenizer]), budgets[1]
        for name, sibling in context.siblings.items():
            budgets = with_other_model(budgets, name, sibling.manifest.budgets)
        return with_other_model(budgets, FIRST_STAGE, self.first_stage.budgets) if self.first_stage else budgets

    def make_golden(
        self, context: BuildContext, maker: GoldenMaker, size: InputSize
    ) -> tuple[GoldenSample, str | None]:
        """The sample, and a note if it tells little."""
        subject = GoldenBuild(self.models[size], self.folder, self.candidate)
        return maker.make(size.reference, subject, context.tolerance(self.candidate), len(self.models))

    def with_accuracy(self, size: InputSize, **figures: object) -> "Build":
        check = self.checks[size]
        amended = replace(check, accuracy=check.accuracy.model_copy(update=figures))
        return replace(self, checks={**self.checks, size: amended})

    def with_notes(self, *notes: str) -> "Build":
        return replace(self, notes=tuple(dict.fromkeys((*self.notes, *notes))))

    def with_every_size(self) -> "Build":
        """The files of all sizes, with what was learnt of the largest."""
        if not (whole := self.every_size):
            return self
        checks = {**whole.checks, **self.checks}
        return replace(self, folder=whole.folder, models=whole.models, budgets=whole.budgets, checks=checks)
