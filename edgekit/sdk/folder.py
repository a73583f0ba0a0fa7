"""Writes an SDK's files into a staging folder, and then publishes all of them or none."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from pydantic import ValidationError

from edgekit.bundle.folder import checksum, checksums
from edgekit.errors import InputError
from edgekit.publishing import Swap, publish, recover
from edgekit.sdk.assets import Asset
from edgekit.sdk.manifest import SdkManifest
from edgekit.sdk.rendering import render_template

MANIFEST, SUMS = "sdk.json", "SHA256SUMS"
_ELSEWHERE = "name a new or empty folder with `-o`"


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def write(self, name: str, content: str | bytes | Path) -> None:
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, Path):
            file.write_bytes(content.encode() if isinstance(content, str) else content)
        elif content.is_dir():
            for inner in filter(Path.is_file, content.rglob("*")):
                self.write(f"{name}/{inner.relative_to(content).as_posix()}", inner)
        else:
            shutil.copyfile(content, file)

    def render(self, file: str, template: str, /, **values: object) -> None:
        self.write(file, render_template(template, **values))

    def copy(self, into: str, files: Iterable[Path | Asset]) -> None:
        for file in files:
            self.write(f"{into}/{file.name}", file if isinstance(file, Path) else file.content)

    def write_manifest(self, manifest: SdkManifest) -> SdkManifest:
        self.write(SUMS, "".join(f"{digest}  {name}\n" for name, digest in checksums(self.path).items()))
        manifest = manifest.model_copy(update={"checksums": checksums(self.path)})
        self.write(MANIFEST, manifest.model_dump_json(indent=2, exclude_none=True) + "\n")
        return manifest


def check_is_folder(destination: Path) -> None:
    """A path that does not exist yet passes, unless a file is in its way."""
    if blocker := next((path for path in (destination, *destination.parents) if path.is_file()), None):
        raise InputError(f"`{blocker}` is a file, not a folder", _ELSEWHERE)


def list_earlier_files(destination: Path) -> list[str]:
    """The files of an earlier SDK in that folder, manifest first, but none that a build or the user added."""
    check_is_folder(destination)
    recover(destination)
    try:
        own = SdkManifest.model_validate_json((destination / MANIFEST).read_bytes()).checksums
    except (OSError, ValidationError):
        if other := next((path for path in sorted(destination.glob("[!.]*")) if path.name != "lost+found"), None):
            raise InputError(f"`{destination}` holds other files, such as `{other.name}`", _ELSEWHERE) from None
        return []
    root = destination.resolve()
    present = [name for name in own if (root / name).is_file() and (root / name).resolve().is_relative_to(root)]
    if edited := next((name for name in present if checksum(root / name) != own[name]), None):
        message = f"`{destination / edited}` was edited, and packaging again would overwrite your changes"
        raise InputError(message, f"delete that file, or {_ELSEWHERE}")
    return [MANIFEST, *present]


def publish_sdk(finished: Path, destination: Path, names: Iterable[str]) -> None:
    """The old manifest is removed first, and the new one is moved in last."""
    earlier, arriving = list_earlier_files(destination), [*names, MANIFEST]
    if foreign := next((name for name in arriving if name not in earlier and (destination / name).exists()), None):
        raise InputError(
            f"`{destination / foreign}` was not written by edgekit, and packaging would overwrite it",
            f"move it, or {_ELSEWHERE}",
        )
    publish(Swap(finished, destination, earlier, arriving))
