"""Tries one build: write it, weigh it, run it."""

import errno
import logging
import math
import os
import shutil
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

from edgekit.bundle.folder import checksums
from edgekit.bundle.manifest import Accuracy, Budget, Lost, ModelFiles, Quantization
from edgekit.converters.base import Built, InexpressibleError, Options, build, format_of
from edgekit.device_profiles import Profile
from edgekit.errors import MachineError, RefusedError
from edgekit.graph.analysis import weight_bytes
from edgekit.graph.importer import Imported
from edgekit.graph.ir import Graph
from edgekit.graph.support import Refusal
from edgekit.isolation import VendorError
from edgekit.planning.budgets import budgets
from edgekit.planning.candidates import arithmetic
from edgekit.reference.accuracy import Bar
from edgekit.runners.runtimes import installed_version
from edgekit.tensors import size_text
from edgekit.verification.check import Check, check
from edgekit.verification.divergence import first_divergence
from edgekit.verification.truth import Truth

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Winner:
    options: Options
    folder: Path
    built: Built
    budgets: tuple[Budget, ...]
    accuracy: Accuracy
    quantization: Quantization | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Loser:
    options: Options
    reason: str
    budgets: tuple[Budget, ...] = ()  # set when they are why it lost
    accuracy: Accuracy | None = None  # set when that is
    refused: tuple[Refusal, ...] = ()  # set when the format cannot express some nodes
    missing_runtime: MachineError | None = None

    @property
    def worst_sqnr_db(self) -> float:
        """The highest floor that it would hold."""
        if not self.accuracy:
            return math.inf
        imitated = self.accuracy.sqnr_db_in_fp16 if arithmetic(self.options) == "fp16" else None
        return min(self.accuracy.worst_sqnr_db, math.inf if imitated is None else imitated)

    def record(self) -> Lost:
        options = self.options
        return Lost(
            target=options.target, accelerator=options.accelerator, precision=options.precision, reason=self.reason
        )


@dataclass
class Trials:
    model: Imported
    truth: Truth
    profile: Profile
    min_sqnr_db: float
    work: Path
    _checked: dict[object, Check] = field(default_factory=dict)  # routes often share the very same file

    def missing_runtime(self, options: Options) -> Loser | None:
        try:
            installed_version(options.target)
        except MachineError as error:
            return Loser(options, error.message, missing_runtime=error)
        return None

    def fits(self, options: Options, graph: Graph) -> bool:
        """Whether the build is within the budgets. It is not run."""
        with tempfile.TemporaryDirectory(dir=self.work) as folder:
            try:
                built = build(graph, options, Path(folder), self.model.inputs.specs, self.model.outputs)
            except (VendorError, RefusedError):
                return False
            return not any(budget.excess for budget in budgets(built, Path(folder), options, self.profile))

    def attempt(self, options: Options, graph: Graph, within_budgets: bool, locate: bool = False) -> Winner | Loser:
        """`graph` is the model's own, or a quantized form of it. `locate` looks for the node where a fault begins."""
        folder = Path(tempfile.mkdtemp(dir=self.work))
        try:
            result = self._attempt(options, graph, folder, within_budgets, locate)
        except InexpressibleError as error:
            result = Loser(options, error.message, refused=tuple(error.refused))
        except RefusedError as error:
            result = Loser(options, error.message)
        except MachineError as error:
            result = Loser(options, error.message, missing_runtime=error)
        if isinstance(result, Loser):
            shutil.rmtree(folder)
        return result

    def _attempt(
        self, options: Options, graph: Graph, folder: Path, within_budgets: bool, locate: bool
    ) -> Winner | Loser:
        _log.info("Writing %s", options)
        try:
            built = build(graph, options, folder, self.model.inputs.specs, self.model.outputs)
        except VendorError as error:
            return self._vendor_failed(options, f"the {options.target} converter failed: {error}")

        weighed = budgets(built, folder, options, self.profile)
        if within_budgets and (over := [budget for budget in weighed if budget.excess]):
            return Loser(options, " and ".join(map(_describe_excess, over)), budgets=weighed)

        _log.info("Checking %s against the original", options)
        try:
            checked = self._check(built.model, folder, options, locate)
        except VendorError as error:
            return self._vendor_failed(options, f"{options.target} could not run the converted model: {error}")
        accuracy = checked.accuracy
        if options.precision != "fp32" and format_of(options.target).half_arithmetic:
            accuracy = accuracy.model_copy(update={"arithmetic": "fp16"})
        if checked.fault:
            return Loser(options, checked.fault, accuracy=accuracy)
        return Winner(options, folder, built, weighed, accuracy)

    def _check(self, model: ModelFiles, folder: Path, options: Options, locate: bool) -> Check:
        bar = Bar(None if options.precision == "fp32" else self.min_sqnr_db, self.model.half_precision)
        key = (bar, tuple(checksums(folder).items()))
        if key not in self._checked:
            checked = check(model, folder, self.model.graph, self.truth, bar)
            if checked.diverges and locate:
                place = first_divergence(self.model, options, self.truth, bar, self.work)
                checked = replace(checked, fault=f"{checked.fault}; {place}")
            self._checked[key] = checked
        return self._checked[key]

    def _vendor_failed(self, options: Options, reason: str) -> Loser:
        # On a full disk vendors write half a file, or blame the model.
        if shutil.disk_usage(self.work).free < max(weight_bytes(self.model.graph), 2**16):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return Loser(options, reason.replace(f"{self.work}{os.sep}", ""))


def _describe_excess(budget: Budget) -> str:
    assert budget.limit_bytes is not None
    over = f"{size_text(budget.excess)} over the budget of {size_text(budget.limit_bytes)}"
    return f"the {budget.name} is {budget.used_text}, {over}"
