"""Makes the winning candidate's folder into a bundle."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib import metadata

from edgekit import __version__
from edgekit.bundle.accuracy import LayerErrors
from edgekit.bundle.folder import MANIFEST, checksums
from edgekit.bundle.manifest import FIRST_FORMAT, Cost, CpuFallback, Export, Manifest, Route, Size, SourceModel
from edgekit.converters.base import arithmetic, format_of
from edgekit.coverage.compilers import compiler_for
from edgekit.graph.analysis import total_macs
from edgekit.planning.advice import route_of, why_doubtful, why_too_small
from edgekit.planning.budgets import predicted_size
from edgekit.planning.fallback import FOLDER, cpu_routes
from edgekit.planning.trials import Loser, Trials, Winner
from edgekit.planning.variants import Variant
from edgekit.report import REPORT, render_report
from edgekit.runners.runtimes import runtime_name
from edgekit.targets import describe_accelerator, describe_target
from edgekit.verification.golden import Build, GoldenMaker
from edgekit.verification.layers import half_layer_errors, quantized_layer_errors
from edgekit.verification.reference_data import ReferenceData

_LABELS = "labels.txt"
_FORMAT_WITH_PICKS = 2  # an older reader would take the picked values for the whole output


@dataclass(frozen=True)
class About:
    """What a bundle says of its model, whichever build won."""

    label: str
    sha256: str
    export: Export | None = None
    class_names: tuple[str, ...] = ()
    goldens: GoldenMaker = field(default_factory=GoldenMaker)


def assemble(
    winner: Winner, fallback: Winner | None, losers: Sequence[Loser], trials: Trials, about: About
) -> Manifest:
    candidate, folder, reference = winner.candidate, winner.folder, trials.reference
    if fallback:
        assemble(fallback, None, (), trials, about)
        fallback.folder.rename(folder / FOLDER)
    oldest_runtime = format_of(candidate.target).oldest_runtime
    packages = dict.fromkeys(("onnx", "onnxruntime", describe_target(candidate.target).package))
    constants = {name: array.tolist() for name, array in reference.constants.items()}
    if about.class_names:
        (folder / _LABELS).write_bytes("".join(f"{name}\n" for name in about.class_names).encode())
    sizes, golden_notes = _sizes(winner, trials, about.goldens)
    manifest = Manifest(
        **dict(sizes[0].model_copy(update={"files": winner.files})),
        format_version=_FORMAT_WITH_PICKS if any(size.golden.picks for size in sizes) else FIRST_FORMAT,
        sizes=sizes if len(sizes) > 1 else None,
        ranges=trials.variants.ranges or None if trials.variants else None,
        precision=candidate.precision,
        io=candidate.io,
        route=_route(winner, fallback, trials),
        placement=winner.placement,
        oldest_runtime=oldest_runtime(winner.built, candidate) or runtime_name(candidate.target),
        layer_errors=_layer_errors(winner, trials),
        quantization=winner.quantization,
        labels=_LABELS if about.class_names else None,
        budgets=winner.budgets,
        lost=tuple(loser.record() for loser in losers),
        notes=(*trials.model.inputs.notes, *reference.notes(), *winner.notes, *_notes(winner, trials), *golden_notes),
        source=SourceModel(
            name=about.label,
            sha256=about.sha256,
            constants=constants,
            cut=reference.original.cut is not None,
            export=about.export,
        ),
        profile=trials.profile.model_dump(mode="json", exclude_none=True),
        tools={"edgekit": __version__} | {package: metadata.version(package) for package in packages},
        cost=Cost(
            macs=total_macs(trials.model.graph), weight_bytes=predicted_size(winner.built.graph, candidate).bytes or 0
        ),
        measured=winner.measured,
        checked_on=_fingerprint(reference),
    )
    shipped = manifest.model_copy(update={"notes": _drop_file_names(manifest.notes, reference)})
    (folder / REPORT).write_text(render_report(shipped), encoding="utf-8")
    sums = {"checksums": checksums(folder)}
    (folder / MANIFEST).write_text(shipped.model_copy(update=sums).to_json(), encoding="utf-8")
    return manifest.model_copy(update=sums)


def _fingerprint(reference: ReferenceData) -> str:
    value = 0
    for array in (array for sample in reference.inputs for array in sample.values()):
        value = zlib.crc32(array.tobytes(), value)
    return f"{value & 0xFFFF:04x}"


def _drop_file_names(notes: Sequence[str], reference: ReferenceData) -> tuple[str, ...]:
    """A note on the samples may end in a list of files. The user is told those, and the bundle is not."""
    about_samples = reference.samples.notes if reference.samples else ()
    return tuple(note.partition(": `")[0] if note in about_samples else note for note in notes)


def _sizes(winner: Winner, trials: Trials, goldens: GoldenMaker) -> tuple[tuple[Size, ...], list[str]]:
    """With their golden samples saved, and the notes on those. The largest has also been through the vendors' tools."""
    each = [(Variant(trials.model, trials.reference), winner.built, winner.accuracy)]
    if (found := winner.every_size) and (variants := trials.variants):
        each = [
            (variant, built, winner.accuracy if variant is variants.lead else check.accuracy)
            for variant, built, check in zip(variants.each, found.builds, found.checks, strict=True)
        ]
    candidate, folder, sizes, notes = winner.candidate, winner.folder, [], []
    for index, ((model, reference), built, accuracy) in enumerate(each):
        build = Build(built, folder, candidate, arithmetic(candidate) == "fp16")
        sample, note = goldens.make(model, reference, build, trials.tolerance(candidate), len(each))
        golden = sample.saved(folder, f"_{index}" * bool(index), len(each) > 1)
        sizes.append(Size(**dict(built.model), accuracy=accuracy, golden=golden, preprocessing=reference.preprocessing))
        notes += [note] if note and note not in notes else []
    return tuple(sizes), notes


def _layer_errors(winner: Winner, trials: Trials) -> LayerErrors | None:
    if winner.candidate.precision == "fp16":
        return half_layer_errors(
            winner.built, winner.accuracy, arithmetic(winner.candidate) == "fp16", trials.reference
        )
    return quantized_layer_errors(*winner.plan, trials.reference) if winner.plan else None


def _route(winner: Winner, fallback: Winner | None, trials: Trials) -> Route:
    candidate = winner.candidate
    instead = CpuFallback(precision=(fallback or winner).candidate.precision, bundle=FOLDER if fallback else None)
    extras = {"precompiled": winner.precompiled, "fallback": instead if cpu_routes(candidate, trials.profile) else None}
    return route_of(candidate, bool(trials.model.detections)).model_copy(update=extras)


def _notes(winner: Winner, trials: Trials) -> Iterator[str]:
    candidate, budget = winner.candidate, trials.profile.budget
    if small := why_too_small(trials.model.graph, candidate, trials.profile):
        yield small
    if trials.vendors.precompile and not winner.precompiled:
        yield f"nothing was precompiled: no installed compiler makes a file for {candidate}"
    if arithmetic(candidate) != winner.accuracy.arithmetic and not winner.accuracy.simulated and not winner.measured:
        how = "only imitated" if winner.imitated else "not checked"
        advice = "compare with the golden sample on the device"
        yield f"{candidate.accelerator} computes floats in fp16, which was {how} here; {advice}"
    if (doubt := why_doubtful(candidate)) and not winner.accuracy.simulated:
        yield f"{doubt}; {describe_accelerator(candidate.accelerator).how_to_simulate} does"
    if (runtime := describe_target(candidate.target)).builds_engine and not winner.measured:
        hint = "`edgekit bench --on` builds and checks one on a GPU"
        yield f"{runtime.stand_in} checked it, and no engine was built; {hint}"
    if (compiler := compiler_for(candidate)) and compiler.output_required and not winner.precompiled:
        hint = f"put `{winner.built.model.files[0]}` through it, or convert with the extra `{compiler.extra}`"
        yield f"the NPU runs only {compiler.title}'s output: {hint}"
    if open_ended := [total.name for total in winner.budgets if total.lower_bound and total.limit_bytes]:
        yield f"an unknown term makes {' and '.join(open_ended)} a lower bound; leave room for it"
    if (budget.latency_ms or budget.energy_mj) and not winner.measured:
        yield "the latency and energy budgets were not applied: `--on` measures them on a device"
    if recast := [port for port in winner.built.model.inputs if port.dtype != port.runtime.dtype]:
        yield "the runtime takes " + ", ".join(f"`{port.name}` as {port.runtime.dtype}" for port in recast)
