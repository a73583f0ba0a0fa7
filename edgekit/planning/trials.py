"""Tries one build: lower it, repair it, write it, weigh it, run it."""

import errno
import logging
import math
import os
import shutil
import tempfile
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from edgekit.bundle.accuracy import Accuracy
from edgekit.bundle.folder import checksums
from edgekit.bundle.manifest import Budget, Lost, Quantization, describe_excess
from edgekit.bundle.measurement import Measurement
from edgekit.bundle.placement import Placement, Repair
from edgekit.bundle.signature import ModelFiles, State
from edgekit.converters.base import (
    Candidate,
    InexpressibleError,
    LoweredGraph,
    WrittenModel,
    arithmetic,
    build,
    lower,
    scheme_of,
    write,
)
from edgekit.coverage.compilers import compiler_for, why_unavailable
from edgekit.coverage.placement import placement_of, predict
from edgekit.coverage.repair import repair
from edgekit.coverage.verdict import Verdict
from edgekit.device_profiles import Profile
from edgekit.errors import MachineError, RefusedError
from edgekit.graph.analysis import weight_bytes
from edgekit.graph.detections import before_suppression
from edgekit.graph.importer import Imported
from edgekit.graph.ir import Graph, Node
from edgekit.graph.support import Refusal
from edgekit.isolation import VendorError
from edgekit.planning.budgets import before_running, budgets, size_of_files, with_footprint
from edgekit.planning.variants import Variant, Variants
from edgekit.quantization.guards import lost_guard
from edgekit.quantization.plan import QuantizationPlan
from edgekit.reference.accuracy import Tolerance
from edgekit.runners.runtimes import installed_version
from edgekit.targets import describe_target
from edgekit.verification.check import Check, check, evaluate
from edgekit.verification.comparison import Comparison
from edgekit.verification.detections import DetectorReference
from edgekit.verification.divergence import first_divergence
from edgekit.verification.emulation import outside_fp16, run_in_half
from edgekit.verification.reference_data import ReferenceData

_BROKEN_DB = 10.0
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Vendors:
    """What is asked of the vendors' own tools, where they are installed."""

    compilers: bool = True
    precompile: bool = False
    simulate: int | None = None  # on so many samples; None leaves it to the model's size


@dataclass(frozen=True)
class EverySize:
    folder: Path
    builds: tuple[WrittenModel, ...]
    checks: tuple[Check, ...]
    budgets: tuple[Budget, ...]


@dataclass(frozen=True)
class Winner:
    candidate: Candidate
    folder: Path
    built: WrittenModel
    budgets: tuple[Budget, ...]
    accuracy: Accuracy
    verdict: Verdict | None = None  # None where no rules describe the accelerator
    repairs: tuple[Repair, ...] = ()
    precompiled: str | None = None
    imitated: bool = False  # it was also run in imitated fp16 arithmetic
    quantization: Quantization | None = None
    notes: tuple[str, ...] = ()
    measured: Measurement | None = None
    plan: tuple[QuantizationPlan, frozenset[Node]] | None = None  # what quantized it, and the nodes that were lifted
    every_size: EverySize | None = None

    @property
    def files(self) -> tuple[str, ...]:
        builds = self.every_size.builds if self.every_size else (self.built,)
        return tuple(dict.fromkeys(name for built in builds for name in built.model.files))

    @property
    def placement(self) -> Placement | None:
        return placement_of(self.verdict, self.candidate, self.repairs) if self.verdict else None


@dataclass(frozen=True)
class Loser:
    candidate: Candidate
    reason: str
    budgets: tuple[Budget, ...] = ()  # set when they are why it lost
    accuracy: Accuracy | None = None  # set when that is
    refused: tuple[Refusal, ...] = ()  # set when the format cannot express some nodes
    missing_runtime: MachineError | None = None
    measured: Measurement | None = None  # set when that is why it lost
    comparison: Comparison | None = None  # set beside `accuracy`: in the arithmetic in which it fared worst

    @property
    def highest_floor_db(self) -> float:
        """The highest floor that it would hold."""
        simulated = self.accuracy.simulated.sqnr_db if self.accuracy and self.accuracy.simulated else None
        found = self.comparison.highest_floor_db if self.comparison else None
        return min((figure for figure in (found, simulated) if figure is not None), default=math.inf)

    def record(self) -> Lost:
        candidate = self.candidate
        return Lost(
            target=candidate.target,
            accelerator=candidate.accelerator,
            precision=candidate.precision,
            reason=self.reason,
        )


def with_states(built: WrittenModel, model: Imported) -> WrittenModel:
    """And with the layout of its detections. A state goes round as the runtime gives it, so both ends must agree."""
    inputs, outputs = ({port.name: port.runtime for port in side} for side in (built.model.inputs, built.model.outputs))
    for output, name in model.inputs.states.items():
        ends = inputs[name], outputs[output]
        if (
            ends[0].spec.nbytes != ends[1].spec.nbytes
            or ends[0].dtype != ends[1].dtype
            or any(end.perm or end.scale for end in ends)
        ):
            raise RefusedError(
                f"the runtime would give `{output}` in another form than it takes `{name}`; drop `--io native`"
            )
    states = tuple(State(output=output, input=name) for output, name in model.inputs.states.items())
    return replace(
        built, model=built.model.model_copy(update={"states": states or None, "detections": model.detections})
    )


def _is_only_noisy(loser: Loser) -> bool:
    """Quantization's own noise, which the same build would have without its repairs."""
    figure = loser.comparison.worst_sqnr_db if loser.comparison else None
    return loser.candidate.precision not in ("fp32", "fp16") and figure is not None and figure > _BROKEN_DB


def inexpressible(candidate: Candidate, error: RefusedError) -> Loser:
    return Loser(
        candidate, error.message, refused=tuple(error.refused if isinstance(error, InexpressibleError) else ())
    )


@dataclass
class Trials:
    model: Imported
    reference: ReferenceData
    profile: Profile
    min_sqnr_db: float
    work: Path
    vendors: Vendors = Vendors()
    will_be_measured: bool = False  # on a device
    variants: Variants | None = None  # of which `model` and `truth` are the largest
    _checked: dict[object, Check] = field(default_factory=dict)  # routes often share the very same file
    _imitated: dict[object, Comparison | None] = field(default_factory=dict)

    @property
    def has_several_sizes(self) -> bool:
        return bool(self.variants and len(self.variants.each) > 1)

    def of_one(self, variant: Variant) -> "Trials":
        return replace(self, model=variant.model, reference=variant.reference, variants=None, _checked={}, _imitated={})

    def tolerance(self, candidate: Candidate) -> Tolerance:
        return Tolerance(None if candidate.precision == "fp32" else self.min_sqnr_db, self.model.half_precision)

    def missing_runtime(self, candidate: Candidate) -> Loser | None:
        try:
            installed_version(candidate.target)
        except MachineError as error:
            return Loser(candidate, error.message, missing_runtime=error)
        return None

    def fits(self, candidate: Candidate, graph: Graph) -> bool:
        """Whether the build is within the budgets. It is not run."""
        with tempfile.TemporaryDirectory(dir=self.work) as folder:
            try:
                built = build(graph, candidate, Path(folder), self.model.inputs.specs, self.model.outputs)
            except (VendorError, RefusedError):
                return False
            return not describe_excess(self._weighed(built, Path(folder), candidate))

    def attempt(self, candidate: Candidate, graph: Graph, within_budgets: bool, locate: bool = False) -> Winner | Loser:
        """`graph` is the model's own, or a quantized form of it. `locate` looks for the node where a fault begins."""
        result = self._attempt(candidate, graph, within_budgets, locate)
        if isinstance(result, Winner) and (detector := self.reference.detector) and not detector.most_found:
            return self._before_suppression(result, graph, detector)
        return result

    def _before_suppression(self, winner: Winner, graph: Graph, detector: DetectorReference) -> Winner | Loser:
        """Where nothing is detected a wrong build would pass, so its boxes and scores are built and checked alone."""
        names = detector.names.boxes, detector.names.scores
        front = before_suppression(self.model.graph, *names)
        model = replace(
            self.model, graph=front, outputs={name: x.spec for name, x in front.outputs.items()}, detections=None
        )
        reference = self.reference.before_suppression(front)
        trials = self.of_one(Variant(replace(model, inputs=replace(model.inputs, states={})), reference))
        result = trials.attempt(winner.candidate, before_suppression(graph, *names), within_budgets=False)
        return replace(winner, accuracy=result.accuracy) if isinstance(result, Winner) else result

    def _attempt(self, candidate: Candidate, graph: Graph, within_budgets: bool, locate: bool) -> Winner | Loser:
        try:
            lowered = lower(graph, candidate)
        except RefusedError as error:
            return inexpressible(candidate, error)
        if (mended := repair(lowered.graph, candidate)).repairs:
            result = self._try(candidate, LoweredGraph(mended.graph, lowered.perms), mended.repairs, within_budgets)
            if isinstance(result, Winner) or result.budgets or _is_only_noisy(result):
                return result
        # A repair is kept only if its numbers hold.
        return self._try(candidate, lowered, (), within_budgets, locate)

    def rewritten(
        self, winner: Winner, lowered: LoweredGraph, repairs: tuple[Repair, ...], within_budgets: bool
    ) -> Winner | Loser:
        """The same candidate, from an equivalent of its lowered graph."""
        if winner.every_size:
            return Loser(winner.candidate, "one size cannot be rewritten by itself")
        result = self._try(winner.candidate, lowered, repairs, within_budgets)
        if isinstance(result, Loser):
            return result
        return replace(result, quantization=winner.quantization, plan=winner.plan, notes=winner.notes)

    def imitate(self, winner: Winner) -> tuple[Winner, str]:
        """The build with its figure in fp16 arithmetic, and what goes wrong there."""
        accuracy, fault = self.in_fp16(winner.built, winner.folder, winner.candidate, winner.accuracy)
        return replace(winner, accuracy=accuracy, imitated=accuracy is not winner.accuracy), fault

    def in_fp16(
        self, built: WrittenModel, folder: Path, candidate: Candidate, accuracy: Accuracy
    ) -> tuple[Accuracy, str]:
        if not (found := self.imitation(built, folder, candidate)):
            return accuracy, ""
        return accuracy.model_copy(update={"sqnr_db_in_fp16": found.worst_sqnr_db}), found.fault

    def imitation(self, built: WrittenModel, folder: Path, candidate: Candidate) -> Comparison | None:
        """The build in fp16 arithmetic. None if ONNX Runtime cannot run it."""
        if (key := tuple(checksums(folder).items())) not in self._imitated:
            _log.info("Imitating fp16 arithmetic")
            try:
                run = partial(run_in_half, built, candidate)
                found = self._imitated[key] = evaluate(
                    run, self.model.graph, self.reference, Tolerance(self.min_sqnr_db)
                )
            except VendorError:
                self._imitated[key] = None
            else:
                if lost := lost_guard(built.graph, outside_fp16(built.graph, scheme_of(candidate))):
                    found.rule_out(lost)
        return self._imitated[key]

    def _try(
        self,
        candidate: Candidate,
        lowered: LoweredGraph,
        repairs: tuple[Repair, ...],
        within_budgets: bool,
        locate: bool = False,
    ) -> Winner | Loser:
        folder = Path(tempfile.mkdtemp(dir=self.work))
        try:
            result = self._write_and_check(candidate, lowered, folder, within_budgets, locate)
        except RefusedError as error:
            result = Loser(candidate, error.message)
        except MachineError as error:
            result = Loser(candidate, error.message, missing_runtime=error)
        if isinstance(result, Winner):
            return replace(result, repairs=repairs)
        shutil.rmtree(folder)
        return result

    def _write_and_check(
        self, candidate: Candidate, lowered: LoweredGraph, folder: Path, within_budgets: bool, locate: bool
    ) -> Winner | Loser:
        verdict = predict(lowered.graph, candidate)
        if verdict and (reason := verdict.why_fatal()):
            return Loser(candidate, reason)

        _log.info("Writing %s", candidate)
        try:
            built = with_states(
                write(lowered, candidate, folder, self.model.inputs.specs, self.model.outputs), self.model
            )
        except VendorError as error:
            return self._vendor_failed(candidate, f"the {candidate.target} converter failed: {error}")
        built = self.variants.exactness.with_valid_ranges(built, candidate) if self.variants else built

        weighed = self._weighed(built, folder, candidate)
        if within_budgets and (excess := describe_excess(self.binding(before_running(weighed, candidate), candidate))):
            return Loser(candidate, excess, budgets=weighed)

        _log.info("Checking %s against the original", candidate)
        try:
            checked = self.check(built.model, folder, candidate, locate)
        except VendorError as error:
            return self._vendor_failed(candidate, f"{candidate.target} could not run the converted model: {error}")
        weighed = with_footprint(weighed, candidate, [checked.footprint])
        if within_budgets and (excess := describe_excess(self.binding(weighed, candidate))):
            return Loser(candidate, excess, budgets=weighed)
        accuracy, worst = checked.accuracy, checked.comparison
        if checked.fault and accuracy.arithmetic != candidate.precision == arithmetic(candidate) == "fp16":
            accuracy, _ = self.in_fp16(
                built, folder, candidate, accuracy
            )  # the floor that is suggested must hold there
            worst = min(
                worst, self.imitation(built, folder, candidate) or worst, key=lambda found: found.highest_floor_db
            )
        if checked.fault:
            return Loser(candidate, checked.fault, accuracy=accuracy, comparison=worst)
        return Winner(candidate, folder, built, weighed, accuracy, verdict)

    def binding(self, weighed: tuple[Budget, ...], candidate: Candidate) -> tuple[Budget, ...]:
        """None yet, where a compiler is about to make the real file and give its arena."""
        if self.will_be_measured and candidate.accelerator == "cpu":
            return tuple(budget for budget in weighed if budget.name != "memory")
        compiler = compiler_for(candidate)
        compiles = compiler and compiler.output_required and self.vendors.compilers
        return () if compiler and compiles and not why_unavailable(compiler, candidate) else weighed

    def _weighed(self, built: WrittenModel, folder: Path, candidate: Candidate) -> tuple[Budget, ...]:
        return budgets(built.graph, size_of_files(folder, built.model.files), candidate, self.profile)

    def check(self, model: ModelFiles, folder: Path, candidate: Candidate, locate: bool) -> Check:
        tolerance = self.tolerance(candidate)
        key = (tolerance, model.entry, tuple(checksums(folder).items()))
        if key not in self._checked:
            checked = check(model, folder, self.model.graph, self.reference, tolerance)
            if candidate.precision != "fp32" and describe_target(candidate.target).half_arithmetic:
                checked = replace(checked, accuracy=checked.accuracy.model_copy(update={"arithmetic": "fp16"}))
            if checked.comparison.diverges and locate:
                place = first_divergence(self.model, candidate, self.reference, tolerance, self.work)
                checked = replace(checked, fault=f"{checked.fault}; {place}")
            self._checked[key] = checked
        return self._checked[key]

    def _vendor_failed(self, candidate: Candidate, reason: str) -> Loser:
        # On a full disk vendors write half a file, or blame the model.
        if shutil.disk_usage(self.work).free < max(weight_bytes(self.model.graph), 2**16):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return Loser(candidate, reason.replace(f"{self.work}{os.sep}", ""))
