"""Opens a bundle, and checks that its manifest is consistent and its files are intact."""

import hashlib
import json
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Generic, cast

import numpy as np
from pydantic import ValidationError
from typing_extensions import TypeVar

from edgekit.bundle.common import FORMAT_VERSION, BaseManifest, Findings
from edgekit.bundle.language import GGUF, LanguageManifest
from edgekit.bundle.manifest import TensorManifest
from edgekit.bundle.migration import migrate_models
from edgekit.bundle.whole import WholeSignature
from edgekit.errors import InputError
from edgekit.paths import UserPath, user_path
from edgekit.publishing import recover
from edgekit.tensors import Tensors

MANIFEST = "manifest.json"
_AGAIN = "copy the whole bundle again, or delete its folder and convert again"

M = TypeVar("M", bound=BaseManifest, default=TensorManifest, covariant=True)


@dataclass(frozen=True)
class Bundle(Generic[M]):
    """A converted model on disk. As an annotation, `Bundle` is a model of tensors and `AnyBundle` is either kind."""

    path: Path
    manifest: M

    @staticmethod
    def of(path: Path, manifest: BaseManifest) -> "AnyBundle":
        return LanguageBundle(path, manifest) if isinstance(manifest, LanguageManifest) else Bundle(path, manifest)

    @staticmethod
    def open(path: UserPath) -> "Bundle":
        """As `open_bundle`, for work that needs a model of named tensors."""
        return open_bundle(path).as_tensors()

    @property
    def label(self) -> str:
        """For messages. The user named a ready file, and has never seen the folder that wraps it."""
        return self.manifest.source.name if self.manifest.ready else str(self.path)

    @cached_property
    def model_folder(self) -> Path:
        """Where a runtime is to read the model's files: `path`, unless an older release's had to be migrated."""
        return migrate_models(self.path, self.manifest)

    @cached_property
    def first_stage(self) -> "Bundle | None":
        """The bundle that runs before this one's own model."""
        stage = self.manifest.first_stage if isinstance(self.manifest, TensorManifest) else None
        return Bundle.open(self.path / stage.bundle) if stage else None

    @property
    def stages(self) -> "list[Bundle]":
        """In the order that they run."""
        return [*filter(None, [self.first_stage]), self.as_tensors()]

    @cached_property
    def models(self) -> "list[Bundle]":
        """Those of a task, in the order that they run. This one is the last."""
        task = self.as_tensors().manifest.task
        return [*(Bundle.open(self.path / name) for name in (task.before if task else ())), self.as_tensors()]

    @property
    def class_names(self) -> list[str]:
        labels = self.as_tensors().manifest.labels
        return (self.path / labels).read_bytes().decode().split("\n")[:-1] if labels else []

    @cached_property
    def signature(self) -> WholeSignature:
        return WholeSignature(tuple(stage.manifest for stage in self.stages))

    @property
    def is_language(self) -> bool:
        return isinstance(self.manifest, LanguageManifest)

    def as_tensors(self) -> "Bundle":
        if not isinstance(self.manifest, TensorManifest):
            hint = "`edgekit run`, `bench` and `inspect` take it; an app gives its `.gguf` file to llama.cpp"
            raise InputError(
                f"`{self.label}` holds a language model, and this needs one converted from ONNX or TFLite", hint
            )
        return cast(Bundle, self)

    def as_language(self) -> "LanguageBundle":
        if not isinstance(self.manifest, LanguageManifest):
            raise InputError(f"`{self.label}` does not hold a language model", "name a bundle whose target is gguf")
        return LanguageBundle(self.path, self.manifest)


class LanguageBundle(Bundle[LanguageManifest]):
    """A language model on disk, for llama.cpp."""

    @property
    def model(self) -> Path:
        return self.path / self.manifest.files[0]


AnyBundle = Bundle[BaseManifest]


def open_bundle(path: UserPath) -> AnyBundle:
    """Read a bundle's folder, and check the model's files against their checksums."""
    folder = user_path(path)
    folder = folder.parent if folder.name == MANIFEST else folder
    recover(folder)
    manifest = read_manifest(folder)
    if fault := next(manifest.find_faults(), None):
        raise damaged_manifest(folder, fault)
    _check_files(folder, manifest)
    bundle = Bundle.of(folder, manifest)
    if isinstance(manifest, TensorManifest) and (fault := next(bundle.signature.find_faults(), None)):
        raise damaged_manifest(folder, fault)
    return bundle


def damaged_manifest(folder: Path, fault: str) -> InputError:
    return InputError(f"`{folder / MANIFEST}` is damaged: {fault}", _AGAIN)


def _check_files(folder: Path, manifest: BaseManifest) -> None:
    needed = manifest.needed_files
    expected = {name: value for name, value in manifest.checksums.items() if name.startswith(needed)}
    for name in dict.fromkeys((*needed, *expected)):
        if PureWindowsPath(name).anchor or ".." in PureWindowsPath(name).parts:
            raise InputError(f"the bundle `{folder}` names a file outside itself, `{name}`", _AGAIN)
        if not os.path.exists(folder / name):  # noqa: PTH110 - `Path.exists` raises on a name that is too long
            raise InputError(f"the bundle `{folder}` has lost `{name}`", _AGAIN)
        if name in expected and ((folder / name).is_dir() or checksum(folder / name) != expected[name]):
            raise InputError(f"`{folder / name}` has changed since it was checked", _AGAIN)


def load_tensors(file: Path) -> Tensors:
    with np.load(file) as archive:
        return dict(archive)


def read_manifest(folder: Path) -> BaseManifest:
    file = folder / MANIFEST
    if not file.is_file():
        found = f"is not a bundle: it has no `{MANIFEST}`" if folder.exists() else "does not exist"
        raise InputError(f"`{folder}` {found}", "give a folder that `edgekit convert` wrote, or a model's file")
    try:
        content = json.loads(file.read_bytes())
        if content["format_version"] > FORMAT_VERSION:
            message = f"`{folder}` has bundle format {content['format_version']}; this edgekit reads {FORMAT_VERSION}"
            raise InputError(message, "upgrade edgekit")
        return (LanguageManifest if content["target"] == GGUF else TensorManifest).model_validate(content)
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(f"`{file}` is damaged at `{key}`, or is not edgekit's", _AGAIN) from error
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"`{file}` is damaged, or is not edgekit's", _AGAIN) from error


def padded_findings(folder: Path, manifest: BaseManifest) -> Findings:
    """The caller's view of a padded bundle, and nothing for any other. It reads only manifests."""
    if not isinstance(manifest, TensorManifest) or not manifest.is_padded:
        return []
    first = [cast(TensorManifest, read_manifest(folder / manifest.first_stage.bundle))] if manifest.first_stage else []
    return WholeSignature((*first, manifest)).findings()


def listed_files(folder: Path) -> list[str]:
    """The manifest and every file that it lists. Empty if the folder is not a bundle."""
    try:
        return [MANIFEST, *read_manifest(folder).checksums]
    except InputError:
        return []


def checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def checksums(folder: Path) -> dict[str, str]:
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): checksum(file) for file in files}
