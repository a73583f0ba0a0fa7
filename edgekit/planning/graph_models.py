"""Converts a model that is a graph: prepare it once, then for each device select a build and make it a bundle."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from edgekit.bundle import Bundle
from edgekit.converters.base import Candidate
from edgekit.converters.metadata import Meaning
from edgekit.device_profiles import Profile
from edgekit.errors import InputError, RefusedError
from edgekit.fork_server import preload_modules
from edgekit.frontends.base import Source
from edgekit.frontends.opening import open_model_source
from edgekit.planning.build import BuildContext
from edgekit.planning.bundling import BundleDetails, write_bundle
from edgekit.planning.candidates import order_candidates
from edgekit.planning.dividing import first_stage_candidate, prepare_model
from edgekit.planning.hints import describe_near_misses, explain_refusal, record_rejections
from edgekit.planning.last_resort import LastResort, before_the_original, magnifies_rounding
from edgekit.planning.ranking import add_fallback, select_build
from edgekit.planning.request import ConvertRequest, PartRequest
from edgekit.runtime.compiled_cache import digest_files
from edgekit.samples import SampleFiles, match_class_names, read_class_names, spool
from edgekit.samples.stated import with_stated
from edgekit.verification.golden import GoldenMaker

if TYPE_CHECKING:
    from edgekit.planning.stages.device import DeviceBench

# What edgekit itself runs in ONNX Runtime, many times in a conversion. A vendor's tool always gets a fresh interpreter.
_OWN_CHILDREN = (
    "onnxruntime",
    *(f"edgekit.{name}" for name in ("frontends.onnx.running", "verification.emulation", "verification.layers")),
    *(f"edgekit.quantization.{name}" for name in ("calibration", "fp16.ranking")),
)
# Loaded only for such an original.
_TFLITE_CHILDREN = ("ai_edge_litert.interpreter", "edgekit.frontends.tflite.running")


@dataclass
class GraphConversion:
    stem: str
    input_files: list[Path]
    request: ConvertRequest
    candidates: dict[str, list[Candidate]]  # by the profile's name
    source: Source
    samples: SampleFiles | None
    details: BundleDetails
    bench: "DeviceBench | None"
    siblings: Mapping[str, Mapping[str, Bundle]] = field(default_factory=dict)  # a task's other models, by device
    _last_resort: LastResort | None = None

    def make_bundles(self, workspaces: Iterable[tuple[Profile, Path]]) -> list[Bundle]:
        allowed = [candidate for own in self.candidates.values() for candidate in own]
        last_resort = LastResort(self.source, self.samples, self.request, self.details)
        try:
            model = prepare_model(self.source, self.samples, self.request, allowed)
        except RefusedError as refusal:
            if isinstance(self.request, PartRequest):
                raise
            return [last_resort.make_bundle(profile, work, refusal) for profile, work in workspaces]
        self._last_resort = (
            last_resort
            if magnifies_rounding(model.largest.model) and not isinstance(self.request, PartRequest)
            else None
        )
        del self.source, last_resort  # the graph has its own copy of the weights
        names = match_class_names(self.details.class_names, model.largest.model.outputs)
        self.details = replace(self.details, class_names=names)
        return [self._make_bundle(BuildContext(self.request, model, profile, work)) for profile, work in workspaces]

    def _make_bundle(self, context: BuildContext) -> Bundle:
        candidates = self.candidates[context.profile.name]
        siblings = dict(self.siblings.get(context.profile.name, {}))
        details, task = self.details, self.details.task
        meaning = Meaning(details.label, details.class_names, task.task if task else None, details.stated)
        context = replace(context, meaning=meaning)
        if task:  # the last model counts them all
            context = replace(context, siblings=siblings, task_files=task.files)
        if targets := {sibling.manifest.target for sibling in siblings.values()}:
            candidates = [candidate for candidate in candidates if candidate.target in targets]
        if isinstance(self.request, PartRequest) and self.request.exact:
            candidates = [first_stage_candidate(candidates[0])]
        candidates = order_candidates(candidates, context.largest.model, self.request.precision, context.generated)
        candidates = [*map(context.model.sized, candidates)]
        if self._last_resort and self.request.precision == "auto":
            candidates = before_the_original(candidates, context.profile)
        build, rejections = select_build(context, candidates, self.bench)
        if not build:
            refusal = explain_refusal(context, rejections, self.details.label)
            if not self._last_resort:
                raise refusal
            return self._last_resort.make_bundle(context.profile, context.work, refusal, record_rejections(rejections))
        build, fallback = add_fallback(context, build.with_notes(*describe_near_misses(context, rejections)))
        return write_bundle(context, build, fallback, rejections, self.details)


@contextmanager
def start_graph_conversion(request: ConvertRequest) -> Iterator[GraphConversion]:
    candidates = {profile.name: request.candidates_for(profile) for profile in request.profiles}
    request.check_graph_options()
    goal, preprocessing, class_names = request.goal, request.preprocessing, read_class_names(request.class_names)
    goldens = GoldenMaker.parse(request.golden, request.samples is not None)
    cut = request.inputs, request.outputs, request.signature
    with (
        preload_modules(_OWN_CHILDREN),
        preload_modules(_TFLITE_CHILDREN),
        open_model_source(request.model, request.example_inputs, request.shape, *cut) as (source, export),
        spool(request.samples) as given,
        _connect(request, source.located.label, goldens) as bench,
    ):
        samples = source.samples(given)  # an example model brings its own
        if goal and not samples:
            raise InputError("`--labels` and `--metric` need samples to measure on", "add `--samples`")
        preprocessing.check(samples.kind if samples else None)
        files = [*source.files, *(file.path for file in (samples.files if samples else ()))]
        request = replace(request, shape=export.shape) if export and export.shape else request
        stated, checked = source.metadata(), export.check if export else None
        request = replace(request, **asdict(with_stated(preprocessing, stated, samples.kind if samples else None)))
        sha256, class_names = digest_files(source.files), class_names or stated.class_names
        details = BundleDetails(source.located.label, sha256, checked, class_names, goldens, stated=stated)
        conversion = GraphConversion(source.located.stem, files, request, candidates, source, samples, details, bench)
        del source  # so that the conversion alone holds it, and can free its weights
        yield conversion


def _connect(request: ConvertRequest, label: str, goldens: GoldenMaker) -> "AbstractContextManager[DeviceBench | None]":
    if not request.on:
        return nullcontext()
    from edgekit.planning.stages.device import open_bench  # most conversions do without its imports

    return open_bench(request, request.on, label, goldens)
