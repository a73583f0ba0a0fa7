"""What goes into an SDK: the models, each with its tiers."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

from pydantic import ValidationError

from edgekit.bundle import Bundle
from edgekit.bundle.folder import checksum, damaged_manifest
from edgekit.bundle.manifest import Size, TensorManifest
from edgekit.bundle.preprocessing import ImagePreprocessing
from edgekit.bundle.signature import AxisRange, Port
from edgekit.device_profiles import Profile
from edgekit.errors import InputError
from edgekit.paths import user_path
from edgekit.sdk.golden_files import GoldenFiles
from edgekit.sdk.names import Scope, snake, words

_SAYS_NOTHING = ("model", "model_quantized", "model_fp16", "inference")  # what exporters call every file


@dataclass(frozen=True)
class Tier:
    """One bundle of a model."""

    name: str
    bundle: Bundle
    goldens: GoldenFiles

    @cached_property
    def profile(self) -> Profile:
        try:
            return Profile.model_validate(self.bundle.manifest.profile)
        except ValidationError as error:
            raise damaged_manifest(self.bundle.path, "its `profile` is not one that edgekit reads") from error


@dataclass(frozen=True)
class Slot:
    """An input or output that the app sees."""

    index: int
    ports: tuple[Port, ...]  # at each size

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
        return len(set(self.shapes)) > 1


@dataclass(frozen=True)
class Model:
    name: str  # in lower case, with underscores
    tiers: tuple[Tier, ...]
    images: tuple[ImagePreprocessing, ...]  # at each size, or none
    labels: tuple[str, ...]
    given_name: str = ""  # as the user wrote it before `=`

    @property
    def sizes(self) -> tuple[Size, ...]:
        """Of the first tier. The others agree in all that the app sees."""
        return self.tiers[0].bundle.manifest.each_size

    @property
    def ranges(self) -> tuple[AxisRange, ...]:
        return self.tiers[0].bundle.manifest.ranges or ()

    @property
    def states(self) -> list[tuple[int, int]]:
        """The position of each output that is fed back, and of its input."""
        first = self.sizes[0]
        outputs, inputs = ([port.name for port in side] for side in (first.outputs, first.inputs))
        return [(outputs.index(state.output), inputs.index(state.input)) for state in first.states or ()]

    @property
    def inputs(self) -> list[Slot]:
        return _slots((size.inputs for size in self.sizes), {input for _, input in self.states})

    @property
    def outputs(self) -> list[Slot]:
        return _slots((size.outputs for size in self.sizes), {output for output, _ in self.states})

    @property
    def image(self) -> Slot | None:
        return next((slot for slot in self.inputs if self.images and slot.name == self.images[0].input), None)


def _slots(sides: Iterable[tuple[Port, ...]], hidden: set[int]) -> list[Slot]:
    return [Slot(index, ports) for index, ports in enumerate(zip(*sides, strict=True)) if index not in hidden]


def gather(given: Sequence[str | os.PathLike[str]], goldens: GoldenFiles) -> tuple[Model, ...]:
    """Each is a bundle's folder, or `NAME=FOLDER`. Bundles of one model with one signature become its tiers."""
    opened = [_opened(os.fspath(item)) for item in given]
    if not opened:
        raise InputError("no bundle was named", "give the folders that `edgekit convert` wrote")
    groups: dict[tuple[str, object], dict[object, Bundle]] = {}
    for name, bundle in opened:
        key = (name, None) if name else ("", _identity(bundle.manifest))
        groups.setdefault(key, {}).setdefault(bundle.path.resolve(), bundle)
    scope = Scope(snake)
    named = [(name, list(group.values())) for (name, _), group in groups.items()]
    return tuple(
        _model(scope.claim(name or _own_name(bundles[0]), "model"), bundles, name, goldens) for name, bundles in named
    )


def golden_notes(models: Iterable[Model]) -> list[str]:
    notes = (tier.goldens.describe(tier.bundle) for model in models for tier in model.tiers)
    return list(dict.fromkeys(filter(None, notes)))


def _opened(text: str) -> tuple[str, Bundle]:
    name, _, path = text.partition("=")
    return (name, Bundle.open(path)) if path and not user_path(text).exists() else ("", Bundle.open(text))


def _signature(manifest: TensorManifest) -> object:
    sides = [side for size in manifest.each_size for side in (size.inputs, size.outputs)]
    ports = tuple(tuple((port.name, port.dtype, port.shape) for port in side) for side in sides)
    return ports, manifest.states, manifest.ranges


def _identity(manifest: TensorManifest) -> object:
    return manifest.source.sha256, repr(manifest.source.constants), _signature(manifest)


def _own_name(bundle: Bundle) -> str:
    stem = PurePosixPath(bundle.manifest.source.name.removeprefix("example:")).stem
    if snake(words(stem, "model")) not in _SAYS_NOTHING:
        return stem
    return re.sub(rf"-{re.escape(bundle.manifest.profile['name'])}$", "", bundle.path.resolve().name)


def _model(name: str, bundles: list[Bundle], given_name: str, goldens: GoldenFiles) -> Model:
    shared: dict[str, Sequence[object]] = {
        "inputs or outputs": [_signature(bundle.manifest) for bundle in bundles],
        "preprocessing": [bundle.manifest.preprocessing for bundle in bundles],
        "labels": (labels := list(map(_labels, bundles))),
    }
    for what, values in shared.items():
        having = {value: bundle.path for value, bundle in zip(values, bundles, strict=True) if value}
        if len(having) > 1:
            first, second, *_ = having.values()
            hint = "convert them alike, or make them two models by writing `one=FOLDER other=FOLDER`"
            raise InputError(f"`{first}` and `{second}` would be tiers of `{name}`, but differ in their {what}", hint)
    prepared = next((bundle for bundle in bundles if bundle.manifest.preprocessing), bundles[0]).manifest.each_size
    images = tuple(size.preprocessing for size in prepared if isinstance(size.preprocessing, ImagePreprocessing))
    return Model(name, _tiers(bundles, goldens), images, max(labels), given_name)


def _tiers(bundles: list[Bundle], goldens: GoldenFiles) -> tuple[Tier, ...]:
    profiles = [bundle.manifest.profile["name"] for bundle in bundles]
    titles = (
        f"{profile} {bundle.manifest.target} {bundle.manifest.precision}" if profiles.count(profile) > 1 else profile
        for profile, bundle in zip(profiles, bundles, strict=True)
    )
    scope = Scope("-".join)
    return tuple(
        Tier(scope.claim(title, "tier"), bundle, goldens) for title, bundle in zip(titles, bundles, strict=True)
    )


def _labels(bundle: Bundle) -> tuple[str, ...]:
    name = bundle.manifest.labels
    return tuple(checked_text(bundle, name).removesuffix("\n").split("\n")) if name else ()


def checked_text(bundle: Bundle, name: str) -> str:
    """One of the files that opening a bundle leaves unchecked."""
    file = bundle.path / name
    inside = file.resolve().is_relative_to(bundle.path.resolve()) and file.is_file()
    if not inside or checksum(file) != bundle.manifest.checksums.get(name):
        raise InputError(f"`{file}` is lost or has changed", "copy the whole bundle again, or convert again")
    return file.read_text(encoding="utf-8")
