"""Makes the selected build's folder into a bundle: its golden samples, notes and manifest."""

import shutil
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path

from edgekit import __version__
from edgekit.bundle import Bundle
from edgekit.bundle.accuracy import LayerErrors
from edgekit.bundle.common import FIRST_FORMAT, ExportCheck, SourceModel
from edgekit.bundle.manifest import BundleRoute, Cost, CpuFallback, FirstStage, Size, TensorManifest
from edgekit.bundle.metadata import ModelMetadata
from edgekit.bundle.task import Task
from edgekit.converters.base import arithmetic, format_of
from edgekit.converters.route import describe_route
from edgekit.coverage.compilers import compiler_for
from edgekit.graph.analyses.cost import total_macs
from edgekit.planning.budgets import estimate_size
from edgekit.planning.build import Build, BuildContext
from edgekit.planning.candidates import cpu_alternatives
from edgekit.planning.hints import Rejected, record_rejections
from edgekit.planning.ranking import FALLBACK_FOLDER
from edgekit.planning.rejections import Rejection
from edgekit.planning.size_memory import measure_size_memory
from edgekit.planning.small_models import note_if_too_small
from edgekit.report import finish_bundle
from edgekit.runtime.backends import runtime_name
from edgekit.targets import describe_target
from edgekit.verification.golden import GoldenMaker
from edgekit.verification.layers import fp16_layer_errors, quantized_layer_errors
from edgekit.verification.reference_data import ReferenceData

_LABELS, _FIRST_STAGE = "labels.txt", "first_stage"
_FORMAT_WITH_PICKS = 2  # an older reader would take the picked values for the whole output


@dataclass(frozen=True)
class TaskDetails:
    task: Task
    files: Sequence[Path]  # that it names, besides its other models


@dataclass(frozen=True)
class BundleDetails:
    """What a bundle says of its model, whichever build is selected."""

    label: str
    sha256: str
    export: ExportCheck | None
    class_names: tuple[str, ...]
    goldens: GoldenMaker
    task: TaskDetails | None = None
    stated: ModelMetadata = field(default_factory=ModelMetadata)  # by the original's file


def write_bundle(
    context: BuildContext, build: Build, fallback: Build | None, rejected: Rejected[Rejection], details: BundleDetails
) -> Bundle:
    candidate, folder, model, reference = build.candidate, build.folder, build.size.model, build.size.reference
    if fallback:
        write_bundle(context, fallback, None, {}, replace(details, task=None)).path.rename(folder / FALLBACK_FOLDER)
    first_stage = _write_first_stage(context, build, details)
    sizes, golden_notes = _describe_sizes(context, build, details.goldens)
    packages = dict.fromkeys(("onnx", "onnxruntime", describe_target(candidate.target).package))
    oldest_runtime = format_of(candidate.target).oldest_runtime(build.written, candidate)
    notes = (*model.inputs.notes, *reference.notes(), *build.notes, *_list_notes(context, build), *golden_notes)
    manifest = TensorManifest(
        **dict(sizes[0].model_copy(update={"files": build.files})),
        format_version=_FORMAT_WITH_PICKS if any(size.golden.picks for size in sizes) else FIRST_FORMAT,
        sizes=sizes if len(sizes) > 1 else None,
        ranges=(context.first_stage or context).model.ranges or None,
        size_memory=measure_size_memory(build, sizes),
        first_stage=first_stage,
        task=_write_task(context, folder, details.task) if details.task else None,
        precision=candidate.precision,
        io=candidate.io,
        route=_describe_route(context, build, fallback),
        placement=build.draft.placement,
        oldest_runtime=oldest_runtime or runtime_name(candidate.target),
        layer_errors=_predict_layer_errors(build),
        quantization=build.draft.recipe.describe_quantization(build.draft.graph),
        labels=write_class_names(folder, details.class_names),
        budgets=build.budgets,
        lost=record_rejections(rejected),
        notes=tuple(dict.fromkeys(notes)),
        source=SourceModel(
            name=details.label,
            sha256=details.sha256,
            constants={name: array.tolist() for name, array in reference.constants.items()},
            cut=reference.original.file.is_cut,
            export=details.export,
        ),
        profile=context.profile.model_dump(mode="json", exclude_none=True),
        tools={"edgekit": __version__} | {package: metadata.version(package) for package in packages},
        cost=Cost(macs=total_macs(model.graph), weight_bytes=estimate_size(build.draft.graph, candidate).bytes or 0),
        measured=build.measured,
        checked_on=_fingerprint(reference),
    )
    shipped = manifest.model_copy(update={"notes": _drop_file_names(manifest.notes, reference)})
    return Bundle(folder, finish_bundle(folder, shipped).model_copy(update={"notes": manifest.notes}))


def _write_task(context: BuildContext, folder: Path, details: TaskDetails) -> Task:
    for file in details.files:
        shutil.copyfile(file, folder / file.name)
    for name in details.task.before:
        context.siblings[name].path.rename(folder / name)
    return details.task


def _write_first_stage(context: BuildContext, build: Build, details: BundleDetails) -> FirstStage | None:
    """From a copy, since a fallback has the same one."""
    if not (context.first_stage and (whole := context.model.first_stage) and (first := build.first_stage)):
        return None
    folder = shutil.copytree(first.folder, build.folder / _FIRST_STAGE)
    write_bundle(
        context.first_stage, replace(first, folder=folder), None, {}, replace(details, class_names=(), task=None)
    )
    return FirstStage(bundle=_FIRST_STAGE, inputs=whole.inputs, outputs=whole.outputs)


def write_class_names(folder: Path, names: Sequence[str]) -> str | None:
    """Gives the file's name, if there are any."""
    if names:
        (folder / _LABELS).write_bytes("".join(f"{name}\n" for name in names).encode())
    return _LABELS if names else None


def _fingerprint(reference: ReferenceData) -> str:
    value = 0
    for array in (array for sample in reference.inputs for array in sample.values()):
        value = zlib.crc32(array.tobytes(), value)
    return f"{value & 0xFFFF:04x}"


def _drop_file_names(notes: Sequence[str], reference: ReferenceData) -> tuple[str, ...]:
    """A note on the samples may end in a list of files. The user is told those, and the bundle is not."""
    about_samples = reference.samples.notes if reference.samples else ()
    return tuple(note.partition(": `")[0] if note in about_samples else note for note in notes)


def _describe_sizes(context: BuildContext, build: Build, goldens: GoldenMaker) -> tuple[tuple[Size, ...], list[str]]:
    """It saves their golden samples, and also gives the notes on those."""
    sizes, notes = [], []
    for index, (size, written) in enumerate(build.models.items()):
        sample, note = build.make_golden(context, goldens, size)
        golden = sample.save(build.folder, f"_{index}" * bool(index), len(build.models) > 1)
        accuracy, preprocessing = build.checks[size].accuracy, size.reference.preprocessing
        accuracy = accuracy.model_copy(update={"inputs": "generated"}) if context.generated else accuracy
        sizes.append(Size(**dict(written.model), accuracy=accuracy, golden=golden, preprocessing=preprocessing))
        notes += [note] if note and note not in notes else []
    return tuple(sizes), notes


def _predict_layer_errors(build: Build) -> LayerErrors | None:
    candidate, recipe, reference = build.candidate, build.draft.recipe, build.size.reference
    if candidate.precision == "fp16":
        return fp16_layer_errors(build.written, build.accuracy, arithmetic(candidate) == "fp16", reference)
    if recipe.plan and recipe.plan.weights:  # a prequantized model has no floats to compare with
        return quantized_layer_errors(recipe.plan, frozenset(recipe.promoted), reference)
    return None


def _describe_route(context: BuildContext, build: Build, fallback: Build | None) -> BundleRoute:
    on_cpu = None
    if cpu_alternatives(build.candidate, context.profile):
        precision = (fallback or build).candidate.precision
        on_cpu = CpuFallback(precision=precision, bundle=FALLBACK_FOLDER if fallback else None)
    settled = {"precompiled": build.precompiled, "compiler_release": build.compiler_release, "fallback": on_cpu}
    return describe_route(build.candidate).model_copy(update=settled)


def _list_notes(context: BuildContext, build: Build) -> Iterator[str]:
    candidate, accuracy, budget = build.candidate, build.accuracy, context.profile.budget
    plan, precompiled = context.compile_plan(candidate), bool(build.precompiled)
    if small := note_if_too_small(build.size.model.graph, candidate, context.profile, context.request, precompiled):
        yield small
    if (own := build.size.reference.own_rounding) and context.floor_db < context.request.floor_for(context.profile):
        fact = f"the original agrees with itself only to {own.figure_db:.1f} dB when its runtime rounds in another way"
        yield f"{fact}, so the floor was {context.floor_db:g} dB; its float model would convert more closely"
    if candidate.dynamic:
        yield "its dense layers keep their weights in 8 bits in memory, and quantize their inputs as they run"
    if choice := plan.describe_choice(build.budgets[0], precompiled):
        yield choice
    if arithmetic(candidate) != accuracy.arithmetic and not accuracy.simulated and not build.measured:
        how = "only emulated" if build.emulation else "not checked"
        advice = "compare with the golden sample on the device"
        yield f"{candidate.accelerator} computes floats in fp16, which was {how} here; {advice}"
    if (target := describe_target(candidate.target)).builds_engine and not build.measured:
        hint = "`edgekit bench --on` builds and checks one on a GPU"
        yield f"{target.stand_in} checked it, and no engine was built; {hint}"
    if (compiler := compiler_for(candidate)) and compiler.output_required and not build.precompiled:
        hint = f"put `{build.files[0]}` through it, or convert with the extra `{compiler.extra}`"
        yield f"the NPU runs only {compiler.title}'s output: {hint}"
    if open_ended := [total.name for total in build.budgets if total.lower_bound and total.limit_bytes]:
        yield f"an unknown term makes {' and '.join(open_ended)} a lower bound; leave room for it"
    if (budget.latency_ms or budget.energy_mj) and not build.measured:
        yield "the latency and energy budgets were not applied: `--on` measures them on a device"
    callers = context.model.first_stage.inputs if context.model.first_stage else build.written.model.shapes
    if recast := [
        port
        for port in build.written.model.inputs
        if port.dtype != port.runtime.dtype
        and port.name in callers
        and port.name not in build.size.model.padding.hidden_inputs
    ]:
        yield "the runtime takes " + ", ".join(f"`{port.name}` as {port.runtime.dtype}" for port in recast)
