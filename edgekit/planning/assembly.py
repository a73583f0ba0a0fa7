"""Makes the winning candidate's folder into a bundle."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import metadata

from edgekit import __version__
from edgekit.bundle.accuracy import LayerErrors
from edgekit.bundle.folder import MANIFEST, checksums
from edgekit.bundle.manifest import Cost, CpuFallback, Export, Manifest, Route, Size, SourceModel
from edgekit.converters.base import format_of
from edgekit.graph.analysis import total_macs
from edgekit.planning.advice import route_of, why_doubtful, why_too_small
from edgekit.planning.budgets import predicted_size
from edgekit.planning.candidates import arithmetic
from edgekit.planning.fallback import FOLDER, cpu_routes
from edgekit.planning.trials import Loser, Trials, Winner
from edgekit.planning.variants import Variant
from edgekit.report import REPORT, render_report
from edgekit.runners.runtimes import PACKAGES, runtime_name
from edgekit.verification.golden import golden_of
from edgekit.verification.layers import half_layer_errors, quantized_layer_errors
from edgekit.vocabulary import GoldenInput

_LABELS = "labels.txt"


@dataclass(frozen=True)
class About:
    """What a bundle says of its model, whichever build won."""

    label: str
    sha256: str
    export: Export | None = None
    class_names: tuple[str, ...] = ()
    golden: GoldenInput = "synthetic"


def assemble(
    winner: Winner, fallback: Winner | None, losers: Sequence[Loser], trials: Trials, about: About
) -> Manifest:
    options, folder, truth = winner.options, winner.folder, trials.truth
    if fallback:
        assemble(fallback, None, (), trials, about)
        fallback.folder.rename(folder / FOLDER)
    oldest_runtime = format_of(options.target).oldest_runtime
    packages = dict.fromkeys(("onnx", "onnxruntime", PACKAGES[options.target]))
    constants = {name: array.tolist() for name, array in truth.constants.items()}
    if about.class_names:
        (folder / _LABELS).write_bytes("".join(f"{name}\n" for name in about.class_names).encode())
    sizes = _sizes(winner, trials)
    manifest = Manifest(
        **dict(sizes[0].model_copy(update={"files": winner.files})),
        sizes=sizes if len(sizes) > 1 else None,
        ranges=trials.variants.ranges or None if trials.variants else None,
        precision=options.precision,
        io=options.io,
        route=_route(winner, fallback, trials),
        placement=winner.placement,
        oldest_runtime=oldest_runtime(winner.built, options) or runtime_name(options.target),
        layer_errors=_layer_errors(winner, trials),
        quantization=winner.quantization,
        labels=_LABELS if about.class_names else None,
        budgets=winner.budgets,
        lost=tuple(loser.record() for loser in losers),
        notes=(*trials.model.inputs.notes, *truth.notes(), *winner.notes, *_notes(winner, trials)),
        source=SourceModel(
            name=about.label,
            sha256=about.sha256,
            constants=constants,
            cut=truth.original.cut is not None,
            export=about.export,
        ),
        profile=trials.profile.model_dump(mode="json", exclude_none=True),
        tools={"edgekit": __version__} | {package: metadata.version(package) for package in packages},
        cost=Cost(
            macs=total_macs(trials.model.graph), weight_bytes=predicted_size(winner.built.graph, options).bytes or 0
        ),
        measured=winner.measured,
    )
    (folder / REPORT).write_text(render_report(manifest), encoding="utf-8")
    manifest = manifest.model_copy(update={"checksums": checksums(folder)})
    (folder / MANIFEST).write_text(manifest.to_json(), encoding="utf-8")
    return manifest


def _sizes(winner: Winner, trials: Trials) -> tuple[Size, ...]:
    """With their golden samples saved. The largest has also been through the vendors' tools."""
    each = [(Variant(trials.model, trials.truth), winner.built, winner.accuracy)]
    if (found := winner.every_size) and (variants := trials.variants):
        each = [
            (variant, built, winner.accuracy if variant is variants.lead else check.accuracy)
            for variant, built, check in zip(variants.each, found.builds, found.checks, strict=True)
        ]
    return tuple(
        Size(
            **dict(built.model),
            accuracy=accuracy,
            golden=golden_of(built.model, winner.folder, model.graph, truth, trials.bar(winner.options)).saved(
                winner.folder, f"_{index}" * bool(index), len(each) > 1
            ),
            preprocessing=truth.preprocessing,
        )
        for index, ((model, truth), built, accuracy) in enumerate(each)
    )


def _layer_errors(winner: Winner, trials: Trials) -> LayerErrors | None:
    if winner.options.precision == "fp16":
        return half_layer_errors(winner.built, winner.accuracy, arithmetic(winner.options) == "fp16", trials.truth)
    return quantized_layer_errors(*winner.plan, trials.truth) if winner.plan else None


def _route(winner: Winner, fallback: Winner | None, trials: Trials) -> Route:
    options = winner.options
    instead = CpuFallback(precision=(fallback or winner).options.precision, bundle=FOLDER if fallback else None)
    extras = {"precompiled": winner.precompiled, "fallback": instead if cpu_routes(options, trials.profile) else None}
    return route_of(options, bool(trials.model.detections)).model_copy(update=extras)


def _notes(winner: Winner, trials: Trials) -> Iterator[str]:
    options, budget = winner.options, trials.profile.budget
    if small := why_too_small(trials.model.graph, options, trials.profile):
        yield small
    if trials.vendors.precompile and not winner.precompiled:
        yield f"nothing was precompiled: no installed compiler makes a file for {options}"
    if arithmetic(options) != winner.accuracy.arithmetic and not winner.accuracy.simulated and not winner.measured:
        how = "only imitated" if winner.imitated else "not checked"
        advice = "compare with the golden sample on the device"
        yield f"{options.accelerator} computes floats in fp16, which was {how} here; {advice}"
    if (doubt := why_doubtful(options)) and not winner.accuracy.simulated:
        yield f"{doubt}; with the extra `qnn`, `--target ort --simulate 1` does"
    if options.target == "tensorrt" and not winner.measured:
        yield "ONNX Runtime checked it, and no engine was built; `edgekit bench --on` builds and checks one on a GPU"
    if options.accelerator == "ethos-u" and not winner.precompiled:
        yield "the NPU runs only Vela's output: put `model.tflite` through it, or convert with the extra `ethos-u`"
    if open_ended := [total.name for total in winner.budgets if total.lower_bound and total.limit_bytes]:
        yield f"an unknown term makes {' and '.join(open_ended)} a lower bound; leave room for it"
    if (budget.latency_ms or budget.energy_mj) and not winner.measured:
        yield "the latency and energy budgets were not applied: `--on` measures them on a device"
    if recast := [port for port in winner.built.model.inputs if port.dtype != port.runtime.dtype]:
        yield "the runtime takes " + ", ".join(f"`{port.name}` as {port.runtime.dtype}" for port in recast)
