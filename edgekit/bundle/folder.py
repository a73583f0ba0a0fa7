"""Opens a bundle and checks that it is whole."""

import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np
from pydantic import ValidationError

from edgekit.bundle.consistency import find_faults
from edgekit.bundle.language import GGUF, LanguageManifest
from edgekit.bundle.manifest import FORMAT_VERSION, Manifest
from edgekit.errors import InputError
from edgekit.paths import user_path
from edgekit.publishing import recover
from edgekit.tensors import Tensors

MANIFEST = "manifest.json"
_AGAIN = "copy the whole bundle again, or delete its folder and convert again"


@dataclass(frozen=True)
class Bundle:
    """A converted model on disk."""

    path: Path
    manifest: Manifest

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "Bundle":
        """As `open_bundle`, for work that needs a model of named tensors."""
        if isinstance(bundle := open_bundle(path), LanguageBundle):
            hint = "`edgekit run`, `bench` and `inspect` take it; an app gives its `.gguf` file to llama.cpp"
            raise InputError(f"`{bundle.path}` holds a language model, and this needs one converted from ONNX", hint)
        return bundle


@dataclass(frozen=True)
class LanguageBundle:
    """A language model on disk, for llama.cpp."""

    path: Path
    manifest: LanguageManifest

    @property
    def model(self) -> Path:
        return self.path / self.manifest.files[0]


def open_bundle(path: str | os.PathLike[str]) -> Bundle | LanguageBundle:
    """Read a bundle's folder, and check the model's files against their checksums."""
    folder = user_path(path)
    folder = folder.parent if folder.name == MANIFEST else folder
    recover(folder)
    manifest = read_manifest(folder)
    if fault := next(find_faults(manifest), None):
        raise damaged_manifest(folder, fault)
    if isinstance(manifest, LanguageManifest):
        _check_files(folder, manifest.files, manifest.checksums)
        return LanguageBundle(folder, manifest)
    sizes = manifest.each_size
    golden = (name for size in sizes for name in size.golden.files.values())
    run = (*manifest.files, *filter(None, [manifest.route.precompiled, manifest.labels, *golden]))
    _check_files(folder, run, manifest.checksums, (name for size in sizes for name in size.files))
    return Bundle(folder, manifest)


def damaged_manifest(folder: Path, fault: str) -> InputError:
    return InputError(f"`{folder / MANIFEST}` is damaged: {fault}", _AGAIN)


def _check_files(folder: Path, run: tuple[str, ...], recorded: dict[str, str], others: Iterable[str] = ()) -> None:
    expected = {name: value for name, value in recorded.items() if name.startswith(run)}
    for name in dict.fromkeys((*run, *others, *expected)):
        if PureWindowsPath(name).anchor or ".." in PureWindowsPath(name).parts:
            raise InputError(f"the bundle `{folder}` names a file outside itself, `{name}`", _AGAIN)
        if not os.path.exists(folder / name):  # noqa: PTH110 - `Path.exists` raises on a name that is too long
            raise InputError(f"the bundle `{folder}` has lost `{name}`", _AGAIN)
        if name in expected and ((folder / name).is_dir() or checksum(folder / name) != expected[name]):
            raise InputError(f"`{folder / name}` has changed since it was checked", _AGAIN)


def load_tensors(file: Path) -> Tensors:
    with np.load(file) as archive:
        return dict(archive)


def read_manifest(folder: Path) -> Manifest | LanguageManifest:
    file = folder / MANIFEST
    if not file.is_file():
        found = f"is not a bundle: it has no `{MANIFEST}`" if folder.exists() else "does not exist"
        raise InputError(f"`{folder}` {found}", "give a folder that `edgekit convert` wrote")
    try:
        content = json.loads(file.read_bytes())
        if content["format_version"] > FORMAT_VERSION:
            message = f"`{folder}` has bundle format {content['format_version']}; this edgekit reads {FORMAT_VERSION}"
            raise InputError(message, "upgrade edgekit")
        return (LanguageManifest if content["target"] == GGUF else Manifest).model_validate(content)
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(f"`{file}` is damaged at `{key}`, or is not edgekit's", _AGAIN) from error
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"`{file}` is damaged, or is not edgekit's", _AGAIN) from error


def checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def checksums(folder: Path) -> dict[str, str]:
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): checksum(file) for file in files}
