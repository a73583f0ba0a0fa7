"""Groups bundles into the models of an SDK, and gives each model's interface as the app sees it."""

import math
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

import numpy as np
from pydantic import ValidationError

from edgekit.bundle import Bundle
from edgekit.bundle.folder import checksum, damaged_manifest
from edgekit.bundle.manifest import Size, TensorManifest
from edgekit.bundle.preprocessing import ImagePreprocessing
from edgekit.bundle.signature import AxisRange, Port
from edgekit.bundle.task import Task
from edgekit.bundle.whole import WholeSignature, WholeTensor
from edgekit.device_profiles import Profile
from edgekit.errors import InputError
from edgekit.paths import user_path
from edgekit.ready import ReadyOptions, is_language_file, is_ready_file, open_model
from edgekit.runtime.capacities import visible_outputs
from edgekit.runtime.signature import with_slack
from edgekit.sdk.golden_files import GoldenFiles
from edgekit.sdk.naming import Scope, Style, snake, split_words
from edgekit.tensors import Shape, ValueRange, shape_text

_GENERIC_NAMES = ("model", "model_quantized", "model_fp16", "inference")  # what exporters call every file
_NO_OPTIONS = ReadyOptions()
# What decides a task's answer. The rest records its check, and may quote the user's samples, so no SDK holds it.
TASK_SETTINGS = {"name", "before", "text", "speech", "min_score", "scores"}


@dataclass(frozen=True)
class DeviceTier:
    """A model's bundle for one class of devices."""

    name: str
    bundle: Bundle
    goldens: GoldenFiles
    whole: Bundle | None = None  # of which `bundle` is the first stage
    memory_limit_bytes: int | None = None  # its part of the profile's, if other models are open beside it

    @cached_property
    def profile(self) -> Profile:
        try:
            return Profile.model_validate(self.bundle.manifest.profile)
        except ValidationError as error:
            raise damaged_manifest(self.bundle.path, "its `profile` is not one that edgekit reads") from error


@dataclass(frozen=True)
class TensorSlot:
    """An input or output that the app sees."""

    index: int
    ports: tuple[Port, ...]  # at each size
    whole: WholeTensor | None = None  # in a padded model, where `index` is its number in `SdkModel.values`

    @property
    def name(self) -> str:
        return self.ports[0].name

    @property
    def dtype(self) -> str:
        return self.ports[0].dtype

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [port.shape for port in self.ports]

    @property
    def varies(self) -> bool:
        return -1 in self.whole.open_shape if self.whole else len(set(self.shapes)) > 1

    @property
    def shape_texts(self) -> list[str]:
        return self.whole.shape_texts if self.whole else list(dict.fromkeys(map(shape_text, self.shapes)))


@dataclass(frozen=True)
class SdkModel:
    name: str  # in lower case, with underscores
    tiers: tuple[DeviceTier, ...]
    images: tuple[ImagePreprocessing, ...]  # at each size, or none
    labels: tuple[str, ...]
    given_name: str = ""  # as the user wrote it before `=`
    task: Task | None = None  # which the SDK answers, in place of a call on tensors

    @cached_property
    def before(self) -> "dict[str, SdkModel]":
        """The task's other models by name, in the order that they run."""

        def part_of(tier: DeviceTier, place: int) -> DeviceTier:
            bundle = tier.bundle.models[place]  # the spare memory is the last model's, whose budget counts them all
            return replace(tier, bundle=bundle, memory_limit_bytes=bundle.manifest.budget("memory").used_bytes)

        return {
            name: SdkModel(f"{self.name}_{name}", tuple(part_of(tier, place) for tier in self.tiers), (), ())
            for place, name in enumerate(self.task.before if self.task else ())
        }

    @property
    def parts(self) -> "list[SdkModel]":
        return [*self.before.values(), self]

    @property
    def tokenizer(self) -> Path | None:
        return _tokenizer_of(self.tiers[0].bundle) if self.task else None

    @property
    def sizes(self) -> tuple[Size, ...]:
        """The first tier's. The other tiers have the same inputs and outputs."""
        return self.tiers[0].bundle.manifest.each_size

    @property
    def ranges(self) -> tuple[AxisRange, ...]:
        """Of open axes."""
        return () if self.is_padded else self.tiers[0].bundle.manifest.ranges or ()

    @property
    def is_padded(self) -> bool:
        return self.tiers[0].bundle.manifest.is_padded

    @property
    def signature(self) -> WholeSignature:
        return self.tiers[0].bundle.signature

    @cached_property
    def first_stage(self) -> "SdkModel | None":
        stages = ((tier, tier.bundle.first_stage) for tier in self.tiers)
        tiers = tuple(replace(tier, bundle=stage, whole=tier.bundle) for tier, stage in stages if stage)
        images = _images_of([tier.bundle for tier in tiers]) if tiers else ()
        return SdkModel(f"{self.name}_first_stage", tiers, images, ()) if tiers else None

    @property
    def values(self) -> list[tuple[int, str]]:
        """What a padded model's call holds: its inputs, and then each stage's outputs, with that stage or else -1."""
        stages = enumerate(self.signature.stages)
        outputs = [(at, port.name) for at, stage in stages for port in visible_outputs(stage)]
        return [(-1, each.name) for each in self.signature.inputs] + outputs

    @property
    def has_caches(self) -> bool:
        return bool(self.signature.caches)

    @property
    def can_reset(self) -> bool:
        return bool(self.signature.caches or self.signature.states)

    @property
    def states(self) -> list[tuple[int, int]]:
        """The position of each output that is fed back, and of its input."""
        first = self.sizes[0]
        outputs, inputs = ([port.name for port in side] for side in (first.outputs, first.inputs))
        return [(outputs.index(state.output), inputs.index(state.input)) for state in first.states or ()]

    @property
    def inputs(self) -> list[TensorSlot]:
        if self.is_padded:
            seen = (each for each in self.signature.inputs if each.name not in self.signature.states.values())
            return [TensorSlot(self.values.index((-1, each.name)), each.ports, each) for each in seen]
        return _slots((size.inputs for size in self.sizes), {input for _, input in self.states})

    @property
    def outputs(self) -> list[TensorSlot]:
        if self.is_padded:
            seen = (each for each in self.signature.outputs if each.name not in self.signature.states)
            return [TensorSlot(self.values.index((each.stage, each.name)), each.ports, each) for each in seen]
        return _slots((size.outputs for size in self.sizes), {output for output, _ in self.states})

    @property
    def image(self) -> TensorSlot | None:
        return next((slot for slot in self.inputs if self.images and slot.name == self.images[0].input), None)

    @property
    def image_shapes(self) -> list[Shape]:
        """Of the input that each of `images` fills."""
        stage = self.first_stage if self.first_stage and self.first_stage.images else self
        return [size.shapes[steps.input] for size, steps in zip(stage.sizes, self.images, strict=False)]


@dataclass(frozen=True)
class Parameter:
    name: str
    slot: TensorSlot


@dataclass(frozen=True)
class TypedCall:
    """A model's typed call, with the names that it has in one language."""

    name: str
    model: SdkModel
    inputs: list[Parameter]
    outputs: list[Parameter]

    @property
    def image(self) -> Parameter | None:
        return next((each for each in self.inputs if each.slot == self.model.image), None)


def name_calls(models: Iterable[SdkModel], names: Scope, style: Style, reserved: Iterable[str]) -> list[TypedCall]:
    calls = []
    for model in models:
        scope = Scope(style, (*reserved, *["withCaches"] * model.has_caches))
        inputs = [Parameter(scope.claim(slot.name, "input"), slot) for slot in model.inputs]
        outputs = [Parameter(scope.claim(slot.name, "output"), slot) for slot in model.outputs]
        calls.append(TypedCall(names.claim(model.name, "model"), model, inputs, outputs))
    return calls


def app_dtype(dtype: str) -> str:
    """C, Kotlin and Swift have no 16-bit float that all their compilers know."""
    return "float32" if dtype == "float16" else dtype


def accepted_range(port: Port) -> ValueRange:
    """`valid_range`, in numbers that the port's type holds."""
    assert port.valid_range
    dtype = port.spec.dtype
    low, high = with_slack(port.valid_range, dtype)
    if dtype.kind == "f":
        return max(low, -float(np.finfo(dtype).max)), min(high, float(np.finfo(dtype).max))
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return max(math.ceil(low), least), min(math.floor(high), most)


def describe_range_error(port: Port) -> str:
    assert port.valid_range
    low, high = port.valid_range
    return f"`{port.name}` holds a value outside {low}..{high}, the range in which this model is right"


def _slots(sides: Iterable[tuple[Port, ...]], hidden: set[int]) -> list[TensorSlot]:
    return [TensorSlot(index, ports) for index, ports in enumerate(zip(*sides, strict=True)) if index not in hidden]


def load_models(
    given: Sequence[str | os.PathLike[str]], goldens: GoldenFiles, options: ReadyOptions = _NO_OPTIONS
) -> tuple[SdkModel, ...]:
    """Each is a folder or a ready file, after any `NAME=`. Those of one model with one signature become its tiers."""
    arguments = [_split_argument(os.fspath(item)) for item in given]
    others = options.given if any(is_ready_file(path) for _, path in arguments) else ()  # the options are for those
    bundles_given = [(name, _open_tensors(path, options, *others)) for name, path in arguments]
    if not bundles_given:
        raise InputError("no bundle was given", "give the folders that `edgekit convert` wrote")
    groups: dict[tuple[str, object], dict[object, Bundle]] = {}
    for name, bundle in bundles_given:
        key = (name, None) if name else ("", _identity(bundle))
        groups.setdefault(key, {}).setdefault(bundle.path.resolve(), bundle)
    scope = Scope(snake)
    named = [(name, list(group.values())) for (name, _), group in groups.items()]
    return tuple(
        _make_model(scope.claim(name or _default_name(bundles[0]), "model"), bundles, name, goldens)
        for name, bundles in named
    )


def golden_notes(models: Iterable[SdkModel]) -> list[str]:
    notes = (tier.goldens.describe(tier.bundle) for model in models for part in model.parts for tier in part.tiers)
    return list(dict.fromkeys(filter(None, notes)))


def ready_notes(models: Iterable[SdkModel]) -> list[str]:
    notes = []
    for manifest in (tier.bundle.manifest for model in models for tier in model.tiers):
        if ready := manifest.ready:
            name, quantized = manifest.source.name, (port for port in manifest.inputs if port.runtime.scale)
            notes += [ready.describe(name), *manifest.notes]
            notes += [f"`{port.name}` of `{name}` takes floats, which the SDK quantizes" for port in quantized]
            notes += [f"`{name}` keeps a state from call to call; open it again to reset that"] * ready.keeps_state
    return list(dict.fromkeys(notes))


def _split_argument(text: str) -> tuple[str, str]:
    name, _, path = text.partition("=")
    return (name, path) if path and not user_path(text).exists() else ("", text)


def _open_tensors(path: str, options: ReadyOptions, *for_bundles: str) -> Bundle:
    if is_ready_file(path) and is_language_file(path):
        raise InputError(f"`{path}` is a language model, which needs no SDK", "an app gives that file to llama.cpp")
    return open_model(path, options, *for_bundles).as_tensors()


def _signature(bundle: Bundle) -> object:
    def of_stage(manifest: TensorManifest) -> object:
        sides = [side for size in manifest.each_size for side in (size.inputs, size.outputs)]
        ports = tuple(tuple((port.name, port.dtype, port.shape) for port in side) for side in sides)
        paddings = tuple(size.padding for size in manifest.each_size)
        return ports, manifest.states, manifest.ranges, paddings, manifest.stage_order

    return tuple(of_stage(stage) for model in bundle.models for stage in model.signature.stages)


def _tokenizer_of(bundle: Bundle) -> Path | None:
    task = bundle.manifest.task
    settings = task and (task.text or (task.speech and task.speech.decoding))
    return bundle.path / settings.tokenizer if settings else None


def _task_settings(bundle: Bundle) -> object:
    task, tokenizer = bundle.manifest.task, _tokenizer_of(bundle)
    return task and task.model_dump_json(include=TASK_SETTINGS), tokenizer and checksum(tokenizer)


def _identity(bundle: Bundle) -> object:
    source = bundle.manifest.source
    return source.sha256, repr(source.constants), _signature(bundle), bundle.manifest.task and bundle.manifest.task.name


def _default_name(bundle: Bundle) -> str:
    stem = PurePosixPath(bundle.manifest.source.name.removeprefix("example:")).stem
    if snake(split_words(stem, "model")) not in _GENERIC_NAMES or bundle.manifest.ready:
        return stem
    return re.sub(rf"-{re.escape(bundle.manifest.profile['name'])}$", "", bundle.path.resolve().name)


def _make_model(name: str, bundles: list[Bundle], given_name: str, goldens: GoldenFiles) -> SdkModel:
    shared: dict[str, Sequence[object]] = {
        "inputs or outputs": list(map(_signature, bundles)),
        "preprocessing": [bundle.manifest.preprocessing for bundle in bundles],
        "task or its settings": list(map(_task_settings, bundles)),
        "labels": (labels := list(map(_read_labels, bundles))),
    }
    for what, values in shared.items():
        having = {value: bundle.label for value, bundle in zip(values, bundles, strict=True) if value}
        if len(having) > 1:
            first, second, *_ = having.values()
            hint = "convert them with the same options, or make them two models with `one=FOLDER other=FOLDER`"
            raise InputError(f"`{first}` and `{second}` differ in their {what}, so cannot be tiers of `{name}`", hint)
    tiers, task = _name_tiers(bundles, goldens), bundles[0].manifest.task
    return SdkModel(name, tiers, _images_of(bundles), max(labels), given_name, task)


def _images_of(bundles: list[Bundle]) -> tuple[ImagePreprocessing, ...]:
    stages = [stage.manifest for bundle in bundles for stage in bundle.stages]
    prepared = next((stage for stage in stages if stage.preprocessing), stages[0]).each_size
    return tuple(size.preprocessing for size in prepared if isinstance(size.preprocessing, ImagePreprocessing))


def _name_tiers(bundles: list[Bundle], goldens: GoldenFiles) -> tuple[DeviceTier, ...]:
    profiles = [bundle.manifest.profile["name"] for bundle in bundles]
    scope, tiers = Scope("-".join), []
    for profile, bundle in zip(profiles, bundles, strict=True):
        build = f" {bundle.manifest.target} {bundle.manifest.precision}" if profiles.count(profile) > 1 else ""
        tiers.append(DeviceTier(scope.claim(profile + build, "tier"), bundle, goldens))
    return tuple(tiers)


def _read_labels(bundle: Bundle) -> tuple[str, ...]:
    name = bundle.manifest.labels
    return tuple(read_checked_text(bundle, name).removesuffix("\n").split("\n")) if name else ()


def read_checked_text(bundle: Bundle, name: str) -> str:
    """Reads one of the files whose checksum `Bundle.open` does not check."""
    file = bundle.path / name
    inside = file.resolve().is_relative_to(bundle.path.resolve()) and file.is_file()
    if not inside or checksum(file) != bundle.manifest.checksums.get(name):
        raise InputError(f"`{file}` is missing or has been changed", "copy the whole bundle again, or convert again")
    return file.read_text(encoding="utf-8")
