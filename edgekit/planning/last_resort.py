"""Bundles a model that the graph cannot hold: a runtime that reads the original optimises it, and it is then checked.

The model keeps its own precision and its open axes. With no graph there are no probes, and no count of its work.
"""

import logging
import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any

from edgekit import __version__
from edgekit.bundle import Bundle
from edgekit.bundle.accuracy import Accuracy, OutputAccuracy
from edgekit.bundle.common import BudgetTerm, BudgetUse, RejectedCandidate, SourceModel, describe_excess
from edgekit.bundle.golden import GoldenSample
from edgekit.bundle.manifest import Size, TensorManifest
from edgekit.bundle.signature import ModelFiles, Port, RuntimeTensor, State
from edgekit.converters.base import Candidate, format_of
from edgekit.converters.route import describe_route
from edgekit.device_profiles import Profile
from edgekit.errors import EdgekitError, RefusedError
from edgekit.frontends.base import KeptModel, Source
from edgekit.graph.imported import Imported
from edgekit.isolation import VendorError
from edgekit.metrics.accuracy import Tolerance, judge
from edgekit.planning.budgets import before_running, bytes_to_allow, estimate_package, size_of_files, with_footprint
from edgekit.planning.bundling import BundleDetails, write_class_names
from edgekit.planning.candidates import list_candidates, why_below_min_share
from edgekit.planning.operators import DisputedModelError, flags_for_cpu_route
from edgekit.planning.original_runs import OriginalRuns, OriginalSizes, record_original
from edgekit.planning.request import CheckRequest, ConvertRequest
from edgekit.report import finish_bundle
from edgekit.runners.local import MeasuringRunner, run_model
from edgekit.runtime.backends import runtime_name, this_machine
from edgekit.runtime.golden import worst_of
from edgekit.samples import SampleFiles, match_class_names
from edgekit.targets import describe_target, find_targets
from edgekit.tensors import Spec, Tensors, has_nan
from edgekit.verification.generated import generate_feeds
from edgekit.verification.golden.search import GoldenCandidate, ModelRun, OutputRater
from edgekit.verification.golden.synthesis import InputSynthesizer
from edgekit.verification.golden.tolerances import ToleranceSetter

_ROUNDING_DB = 60.0
_GOLDEN_DRAWS = 6
_log = logging.getLogger(__name__)


def route_for_the_original(candidates: Sequence[Candidate], profile: Profile) -> Candidate | None:
    """Of several precisions, fp32 if it is among them."""
    routes = [each for each in candidates if each.accelerator == "cpu" and describe_target(each.target).reads_originals]
    usable = [each for each in routes if not why_below_min_share(each, None, profile)]
    return min(usable, key=lambda each: each.precision != "fp32", default=None)


def magnifies_rounding(model: Imported) -> bool:
    """Whether it quantizes as it runs. A last digit can then change so much that only the original's kernels hold."""
    return bool(model.prequantized and model.prequantized.is_dynamic)


def before_the_original(candidates: Sequence[Candidate], profile: Profile) -> list[Candidate]:
    """For a model that `magnifies_rounding`: on the CPU, `w8` has its arithmetic and its size."""
    if not route_for_the_original(candidates, profile) or all(each.precision != "w8" for each in candidates):
        return list(candidates)
    return [each for each in candidates if each.accelerator != "cpu" or each.precision == "w8"]


def plan_to_keep(
    source: Source, request: CheckRequest | ConvertRequest, profile: Profile, refusal: EdgekitError
) -> Candidate:
    """The route, at the original's own precision. Raises `refusal`, with the flags for such a route if it has any."""
    if isinstance(refusal, DisputedModelError):
        raise refusal
    route = route_for_the_original(request.candidates_for(profile), profile)
    try:
        kept = source.original.keep()
    except VendorError as error:
        raise _with_second_cause(refusal, route, error) if route else refusal from None
    if route and route.precision in ("fp32", kept.precision) and not request.image_input:
        return replace(route, precision=kept.precision)
    target, *_ = find_targets(lambda target: target.reads_originals)
    own = [each for each in list_candidates(profile, "auto", "auto", "original") if each.precision == "fp32"]
    has_route = route_for_the_original(own, profile) is not None
    flags = flags_for_cpu_route(request, target, has_route)
    hint = f"`{flags}`{' without `--image-input`' * bool(request.image_input)} keeps the model as it is"
    hint += f", but `{profile.name}` allows no such route" * (not has_route)
    raise type(refusal)(refusal.message, "; or ".join(filter(None, (hint, refusal.hint))))


def _with_second_cause(refusal: EdgekitError, route: Candidate, error: VendorError) -> EdgekitError:
    return type(refusal)(f"{refusal.message}\n  and {route.target} cannot keep it as it is: {error}", refusal.hint)


@dataclass(frozen=True)
class _Checked:
    models: list[ModelFiles]  # one for each listed size
    accuracies: list[Accuracy]
    footprints: list[int | None]


@dataclass
class LastResort:
    source: Source
    samples: SampleFiles | None
    request: ConvertRequest
    details: BundleDetails
    _sizes: OriginalSizes | None = None  # they serve every device

    def make_bundle(
        self, profile: Profile, work: Path, refusal: EdgekitError, lost: tuple[RejectedCandidate, ...] = ()
    ) -> Bundle:
        """Raises `refusal`, which says why there is no other build, if the runtime cannot take the original either."""
        candidate = plan_to_keep(self.source, self.request, profile, refusal)
        _log.info("Keeping the original for %s", candidate.target)
        original, folder = work / "original.onnx", Path(tempfile.mkdtemp(dir=work))
        self._sizes = sizes = self._sizes or record_original(self.source, self.samples, self.request)
        floor = None if candidate.precision == "fp32" else self.request.floor_for(profile)
        try:
            kept = self.source.original.keep(original, sizes.open_shapes, sizes.listed[0].inputs.constants)
            tolerance = Tolerance(floor, kept.half_precision)
            checked = _optimise_and_check(original, folder, candidate, sizes, kept, tolerance)
        except VendorError as error:
            raise _with_second_cause(refusal, candidate, error) from None
        budgets = _weigh(checked, folder, candidate, profile)
        if excess := describe_excess(budgets):
            needed = (
                f"`{own.name}_mb = {math.ceil(bytes_to_allow(own) / 1e4) / 100:g}`" for own in budgets if own.excess
            )
            message = f"{refusal.message}\n  and kept as it is for {candidate.target}, {excess}"
            raise RefusedError(message, f"it would fit with {' and '.join(needed)} under `[budget]`")
        reason = "every other build of this size was rejected" if lost else " ".join(refusal.message.split())
        manifest = self._describe(sizes, checked, folder, candidate, tolerance)
        own = {"budgets": budgets, "lost": lost, "profile": profile.model_dump(mode="json", exclude_none=True)}
        notes = (
            f"this is the original as {describe_target(candidate.target).title} optimises it: {reason}",
            *self._notes(sizes, profile),
        )
        manifest = manifest.model_copy(update=own | {"notes": notes, "kept_original": reason})
        return Bundle(folder, finish_bundle(folder, manifest))

    def _describe(
        self, sizes: OriginalSizes, checked: _Checked, folder: Path, candidate: Candidate, tolerance: Tolerance
    ) -> TensorManifest:
        """It saves the golden samples and the class names."""
        described, details, count = [], self.details, len(sizes.listed)
        for index, (runs, model, accuracy) in enumerate(
            zip(sizes.listed, checked.models, checked.accuracies, strict=True)
        ):
            golden = self._make_golden(runs, model, folder, tolerance, count)
            spec = golden.sample.save(folder, f"_{index}" * bool(index), count > 1)
            outputs = (_with_shape(port, golden.shapes[port.name]) for port in model.outputs)
            model = model.model_copy(update={"outputs": tuple(outputs)})
            described.append(Size(**dict(model), accuracy=accuracy, golden=spec, preprocessing=runs.preprocessing))
        names = match_class_names(details.class_names, {port.name: port.spec for port in described[0].outputs})
        constants = {name: array.tolist() for name, array in sizes.listed[0].inputs.constants.items()}
        is_cut, packages = self.source.original.is_cut, ("onnx", describe_target(candidate.target).package)
        return TensorManifest(
            **dict(described[0]),
            format_version=2,  # an older reader would not know of picks, or of sizes that depend on the data
            sizes=tuple(described) if count > 1 else None,
            ranges=sizes.ranges or None,
            precision=candidate.precision,
            io="original",
            route=describe_route(candidate),
            oldest_runtime=runtime_name(candidate.target),
            labels=write_class_names(folder, names),
            source=SourceModel(
                name=details.label, sha256=details.sha256, constants=constants, cut=is_cut, export=details.export
            ),
            tools={"edgekit": __version__} | {package: metadata.version(package) for package in packages},
            budgets=(),
            lost=(),
            notes=(),
            profile={},
        )

    def _notes(self, sizes: OriginalSizes, profile: Profile) -> Iterator[str]:
        first, request = sizes.listed[0], self.request
        yield from first.inputs.notes
        if first.inputs.caches:
            yield "the app must feed back each state that has a range, as it would for the original"
        if not first.samples:
            yield "checked on generated inputs; `--samples` checks on your real data"
        if self.details.goldens.kind == "sample":
            yield "the golden input is one of your samples, and ships in the bundle and in its SDKs"
        limits = {"--max-detections": request.max_detections, "--capacity": request.capacity}
        unused = {"--metric": request.goal, **limits, "--on": request.on}
        if flags := [f"`{flag}`" for flag, given in unused.items() if given]:
            yield f"{' and '.join(flags)} had no effect on the original"
        if profile.budget.latency_ms or profile.budget.energy_mj:
            yield "the latency and energy budgets were not applied: `edgekit bench` measures them"

    def _make_golden(
        self, runs: OriginalRuns, model: ModelFiles, folder: Path, tolerance: Tolerance, size_count: int
    ) -> "_Golden":
        """Each input is rated by itself, since the outputs for two of them may differ in shape."""
        zeros = {name: runs.feeds[0][name] for name in runs.inputs.states.values()}
        found: list[GoldenCandidate] = []
        for feeds in self._golden_inputs(runs):
            for feed in (feed | zeros for feed in feeds):
                with suppress(VendorError):
                    _, (outputs,) = self.source.original.run([feed | runs.inputs.constants])
                    rated = OutputRater([outputs], {}, None).rate(feed, ModelRun(outputs))
                    empty = sum(not array.size for array in outputs.values())
                    found.append(rated._replace(weakness=rated.weakness + empty + has_nan(outputs)))
                if found and not found[-1].weakness:
                    break
            if found:
                break
        else:
            hint = "give the values that it accepts with `--input-range`, or ship a sample with `--golden sample`"
            raise RefusedError("the original model runs on no synthetic input, so there is no golden sample", hint)
        best = min(found, key=lambda candidate: candidate.weakness)
        shapes = {name: array.shape for name, array in best.outputs.items()}
        others = [run for run in runs.outputs if all(run[name].shape == shape for name, shape in shapes.items())]
        setter = ToleranceSetter(
            tolerance.min_sqnr_db or _ROUNDING_DB, tolerance.min_sqnr_db is None, {}, None, size_count
        )
        choice = setter.choose([best], [run_model(model, folder, [best.inputs])], others)
        return _Golden(replace(choice.sample, kind=self.details.goldens.kind), shapes)

    def _golden_inputs(self, runs: OriginalRuns) -> Iterator[Sequence[Tensors]]:
        """Sets of them, for as long as the model runs on none."""
        if self.details.goldens.kind == "sample":
            yield [runs.feeds[index] for index in range(min(len(runs.feeds), _GOLDEN_DRAWS))]
            return
        synthesizer = InputSynthesizer(runs.feeds, runs.inputs.value_ranges, list(runs.inputs.states.values()), {})
        yield [synthesizer.draw() for _ in range(_GOLDEN_DRAWS)]
        yield from generate_feeds(runs.inputs)


@dataclass(frozen=True)
class _Golden:
    sample: GoldenSample
    shapes: dict[str, tuple[int, ...]]  # of its outputs, of which it may keep only some values


def _optimise_and_check(
    original: Path, folder: Path, candidate: Candidate, sizes: OriginalSizes, kept: KeptModel, tolerance: Tolerance
) -> _Checked:
    """The most optimised form that holds. A model that rounds as it runs may magnify what a fusion changes."""
    faults = []
    for files in format_of(candidate.target).optimise_original(original, folder):
        _log.info("Checking %s against the original", candidate)
        try:
            checks = [
                _check(runs, candidate, files, folder, kept, tolerance) for runs in (*sizes.listed, *sizes.others)
            ]
        except VendorError as error:
            faults.append(error)
            continue
        return _Checked(*map(list, zip(*checks[: len(sizes.listed)], strict=True)))
    raise faults[-1]


def _check(
    runs: OriginalRuns,
    candidate: Candidate,
    files: tuple[str, ...],
    folder: Path,
    kept: KeptModel,
    tolerance: Tolerance,
) -> tuple[ModelFiles, Accuracy, int | None]:
    """Raises VendorError if an output is wrong."""
    inputs, outputs = runs.inputs, []
    for name, array in runs.outputs[0].items():
        open_axes = None if name in inputs.states else _find_open_axes(name, runs, kept)
        outputs.append(_port(name, Spec(array.dtype, array.shape), open_axes=open_axes))
    model = ModelFiles(
        target=candidate.target,
        files=files,
        inputs=tuple(
            _port(name, spec, valid_range=inputs.value_ranges.get(name)) for name, spec in inputs.specs.items()
        ),
        outputs=tuple(outputs),
        states=tuple(State(output=output, input=name) for output, name in inputs.states.items()) or None,
    )
    got = (run := MeasuringRunner(model, folder))(runs.feeds)
    figures = []
    for name in runs.outputs[0]:
        verdicts = [
            judge(want[name][None], have[name][None], tolerance) for want, have in zip(runs.outputs, got, strict=True)
        ]
        if fault := next((verdict.fault for verdict in verdicts if verdict.fault), None):
            raise VendorError(f"the output `{name}` {fault}")
        worst = worst_of(verdicts)
        figures.append(OutputAccuracy(name=name, sqnr_db=worst.sqnr_db, agreement=worst.agreement))
    accuracy = Accuracy(
        machine=this_machine(),
        runtime=runtime_name(candidate.target),
        reference=runs.engine,
        inputs="samples" if runs.samples else "generated",
        count=len(runs.feeds),
        sequences=1 if inputs.states else None,
        held_to="rounding" if tolerance.min_sqnr_db is None else "floor",
        min_sqnr_db=tolerance.min_sqnr_db,
        outputs=tuple(figures),
    )
    return model, accuracy, run.footprint


def _find_open_axes(name: str, runs: OriginalRuns, kept: KeptModel) -> tuple[int, ...]:
    """A size that the model's file gives is believed only if every run bears it out."""
    shapes, dims = {run[name].shape for run in runs.outputs}, kept.output_dims[name]
    if len(ranks := set(map(len, shapes))) > 1:
        raise VendorError(f"the number of axes of `{name}` depends on the data")
    given = zip(dims if {len(dims)} == ranks else [None] * min(ranks), zip(*shapes, strict=True), strict=True)
    return tuple(axis for axis, (dim, own) in enumerate(given) if len(set(own)) > 1 or dim not in (-1, own[0]))


def _port(name: str, spec: Spec, **more: Any) -> Port:
    seen = RuntimeTensor(name=name, dtype=spec.dtype.name, shape=spec.shape)
    return Port(name=name, dtype=seen.dtype, shape=seen.shape, runtime=seen, **more)


def _with_shape(port: Port, shape: tuple[int, ...]) -> Port:
    """The golden input may be the first to show that an axis is open."""
    if port.open_axes is None:
        return port
    alike = [axis for axis, (own, usual) in enumerate(zip(shape, port.shape, strict=False)) if own == usual]
    open_axes = tuple(axis for axis in range(len(shape)) if axis in port.open_axes or axis not in alike)
    return _port(port.name, port.spec._replace(shape=shape), open_axes=open_axes)


def _weigh(checked: _Checked, folder: Path, candidate: Candidate, profile: Profile) -> tuple[BudgetUse, ...]:
    """Of the activations only the inputs and outputs are known. The measured rest has the others."""
    size = size_of_files(folder, checked.models[0].files)
    edges = max(sum(port.spec.nbytes for port in (*model.inputs, *model.outputs)) for model in checked.models)
    known = {"weights": size.bytes, "activations": edges, "runtime": describe_target(candidate.target).code_bytes}
    terms = [BudgetTerm(name=name, bytes=count, basis="predicted") for name, count in known.items()]
    budgets = estimate_package(size, candidate, profile, False), BudgetUse.of("memory", profile.budget.memory_mb, terms)
    return (
        with_footprint(budgets, candidate, checked.footprints)
        if any(checked.footprints)
        else before_running(budgets, candidate)
    )
