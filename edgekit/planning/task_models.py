"""Converts a model for a task: each of its parts as a graph, into one bundle that gives answers."""

import logging
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from edgekit.bundle import Bundle
from edgekit.bundle.folder import MANIFEST, read_manifest
from edgekit.bundle.task import WholeCheck
from edgekit.device_profiles import Profile
from edgekit.errors import InputError, RefusedError
from edgekit.frontends.base import Translated
from edgekit.frontends.opening import read_model
from edgekit.paths import user_path
from edgekit.planning.bundling import TaskDetails
from edgekit.planning.graph_models import GraphConversion, start_graph_conversion
from edgekit.planning.request import ConvertRequest, PartRequest
from edgekit.report import finish_bundle
from edgekit.runtime.compiled_cache import digest_files
from edgekit.samples import read_class_names
from edgekit.samples.spooling import MOST_ITEMS
from edgekit.source.locate import files_beside
from edgekit.spill import spill
from edgekit.tasks import module_of
from edgekit.tasks.base import Part, TaskModel, TaskOptions
from edgekit.tasks.checkpoint import THROUGH_ONNX, Checkpoint
from edgekit.tasks.examples import compare_answers
from edgekit.vocabulary import TASK_INPUTS, TaskName

_STRICTER_DB = (0, 8, 20)  # above each part's floor, for each try
_TENSOR_FLAGS = ("const", "state", "inputs", "outputs", "capacity", "image_input", "input_range", "sample_rate")
_FLAGS_BY_INPUT = {
    "images": ("resize", "interpolation", "channels", "pixels", "mean", "std", "shape"),
    "text": ("tokenizer", "max_tokens"),
    "audio": ("language",),
}
_DETECTOR_FLAGS = ("layout", "min_score", "max_detections")
_log = logging.getLogger(__name__)


@dataclass
class TaskConversion:
    stem: str
    input_files: list[Path]
    label: str
    sha256: str
    request: ConvertRequest
    model: TaskModel
    translated: Translated | None = None

    def make_bundles(self, workspaces: Iterable[tuple[Profile, Path]]) -> list[Bundle]:
        bundles, request = self._convert_until_right(list(workspaces)), self.request
        if not request.show_samples or request.samples is None:
            return bundles
        files = [part.file for part in self.model.parts]
        originals = self.translated.reopen(files[0]) if self.translated else files
        compare = partial(compare_answers, originals=originals, samples=request.samples)
        return [_amend(bundle, examples=compare(bundle, count=request.show_samples)) for bundle in bundles]

    def _convert_until_right(self, places: Sequence[tuple[Profile, Path]]) -> list[Bundle]:
        """Where the whole answers worse than its parts promised, they are held to higher floors."""
        parts = [replace(part, options=_with_kept_samples(part)) for part in self.model.parts]
        for stricter in _STRICTER_DB:
            bundles = self._convert_parts(parts, places, stricter)
            if not (judge := self.model.judge_whole):
                return bundles
            _log.info("Checking the answers of the whole")
            checks = [WholeCheck(name=name, error=error, limit=limit) for name, error, limit in map(judge, bundles)]
            if (worst := max(checks, key=lambda check: check.error)).holds or self.request.min_sqnr is not None:
                tasks = (self.model.task.model_copy(update={"check": check}) for check in checks)
                return [_amend(bundle, task=task) for bundle, task in zip(bundles, tasks, strict=True)]
        raise RefusedError(
            f"no build of `{self.label}` answers as it does: {worst}", "`--min-sqnr` overrules this check"
        )

    def _convert_parts(
        self, parts: Sequence[Part], places: Sequence[tuple[Profile, Path]], stricter: float
    ) -> list[Bundle]:
        """The heavy ones go first, and choose the format. An app then needs one runtime."""
        made: dict[str, dict[str, Bundle]] = {profile.name: {} for profile, _ in places}
        for part in sorted(parts, key=lambda part: (part is parts[-1], part.exact)):
            with self._start_part(part, stricter, is_own=part is parts[-1]) as conversion:
                conversion.siblings = made
                for (profile, _), bundle in zip(places, conversion.make_bundles(places), strict=True):
                    made[profile.name][part.name] = bundle
        return [own[parts[-1].name] for own in made.values()]

    @contextmanager
    def _start_part(self, part: Part, stricter: float, is_own: bool) -> Iterator[GraphConversion]:
        given = {field.name: getattr(self.request, field.name) for field in fields(ConvertRequest)}
        model = self.translated.reopen(part.file) if self.translated else part.file
        given |= {"model": model, "class_names": self.model.class_names or None if is_own else None}
        given |= {"shape": (), "show_samples": None, **part.options} | (
            {} if is_own else dict.fromkeys(("labels", "metric", "max_drop"))
        )
        given |= {"labels": self.request.labels} if is_own and self.request.labels is not None else {}
        request = PartRequest(**given, gate=part.gate, exact=part.exact, stricter_db=stricter)
        if len(self.model.parts) > 1:
            _log.info("Converting the %s", part.name)
        with start_graph_conversion(request) as conversion:
            task = TaskDetails(self.model.task, self.model.files) if is_own else None
            label = self.label if is_own else f"{self.label} ({part.name})"
            own: dict[str, Any] = {"label": label, "sha256": self.sha256, "export": part.export, "task": task}
            conversion.details = replace(conversion.details, **own)
            yield conversion


def _with_kept_samples(part: Part) -> dict[str, Any]:
    """A generator runs once, and a part may be converted again."""
    samples = part.options.get("samples")
    return {**part.options, "samples": spill(samples)} if isinstance(samples, Iterator) else dict(part.options)


def _amend(bundle: Bundle, **keys: object) -> Bundle:
    """The notes that the user is told may name samples, and those in the file do not."""
    stored = read_manifest(bundle.path).model_copy(update=keys)
    (bundle.path / MANIFEST).unlink()  # or it would get a checksum
    checksums = finish_bundle(bundle.path, stored).checksums
    return Bundle(bundle.path, bundle.manifest.model_copy(update=keys | {"checksums": checksums}))


def find_task(request: ConvertRequest) -> tuple[TaskName, Checkpoint | None] | None:
    """None for a language model, and for a model of tensors."""
    checkpoint = None if request.target == "gguf" else Checkpoint.find(request.model)
    if not checkpoint or (checkpoint.writes_text and not request.task):
        return (request.task, None) if request.task else None
    if request.task and checkpoint.task not in (None, request.task) and request.task != "sentence-embedding":
        raise InputError(f"`{checkpoint.label}` is for {checkpoint.task}, not {request.task}", "drop `--task`")
    if not (task := request.task or checkpoint.task):
        message = (
            f"`{checkpoint.label}` has the architecture {checkpoint.architecture}, which is for none of edgekit's tasks"
        )
        is_bare = checkpoint.architecture.endswith(("Model", "ForMaskedLM"))
        raise RefusedError(message, THROUGH_ONNX + "; or for a text encoder, add `--task sentence-embedding`" * is_bare)
    return task, checkpoint


@contextmanager
def start_task_conversion(
    request: ConvertRequest, task: TaskName, checkpoint: Checkpoint | None
) -> Iterator[TaskConversion]:
    _check_flags(request, task)
    if request.show_samples and isinstance(request.samples, Iterator):  # they are read twice
        request = replace(request, samples=list(islice(request.samples, MOST_ITEMS + 1)))
    for profile in request.profiles:
        request.candidates_for(profile)  # before the minutes that an export takes
    with tempfile.TemporaryDirectory(prefix="edgekit-task-") as work:
        options = TaskOptions(
            Path(work),
            request.samples,
            request.preprocessing,
            request.shape,
            read_class_names(request.class_names),
            None if request.tokenizer is None else user_path(request.tokenizer),
            request.max_tokens,
            request.language,
            request.layout,
            request.min_score,
            request.max_detections,
        )
        if checkpoint:
            model, files = module_of(task).from_checkpoint(checkpoint, options), checkpoint.weights
            stem, label = checkpoint.stem, checkpoint.label
        else:
            if not isinstance(request.model, str | os.PathLike):
                raise InputError("`task` is for a file or a repository", "save the module with `save_pretrained`")
            source = read_model(request.model, signature=request.signature)
            stem, label, files = source.located.stem, source.located.label, list(source.files)
            translated = source.translate(options.work / "translated.onnx")
            del source
            if translated:
                _check_translated(translated, task)
            options = replace(options, beside=files_beside(request.model), translated=translated)
            model = module_of(task).from_onnx(translated.file if translated else files[0], options)
        model = replace(model, class_names=options.class_names or model.class_names)
        given = [user_path(request.samples)] if isinstance(request.samples, str | os.PathLike) else []
        yield TaskConversion(stem, [*files, *given], label, digest_files(files), request, model, options.translated)


def _check_translated(translated: Translated, task: TaskName) -> None:
    as_tensors = "drop `--task` to convert it as a model of tensors"
    if TASK_INPUTS[task] != "images":
        raise InputError(f"{task} needs an ONNX file or a checkpoint, and `{translated.label}` is neither", as_tensors)
    if any(tensor.is_calibrated for tensor in translated.metadata.outputs):
        message = f"the metadata of `{translated.label}` calibrates its scores, which edgekit cannot do"
        raise RefusedError(message, as_tensors)


def _check_flags(request: ConvertRequest, task: TaskName) -> None:
    """An option that would have no effect is an error, since the user believes that it has one."""
    request.check_graph_options()
    others = [flag for kind, flags in _FLAGS_BY_INPUT.items() if kind != TASK_INPUTS[task] for flag in flags]
    others += (*_TENSOR_FLAGS, "context", *(() if task == "object-detection" else _DETECTOR_FLAGS))
    others += ("labels", "metric", "class_names") if task == "speech-recognition" else ()
    if flag := next((name for name in others if request.is_given(name)), None):
        raise InputError(f"`--{flag.replace('_', '-')}` does not apply to {task}", "drop it")
