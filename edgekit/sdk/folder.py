"""An SDK's folder: filled from templates, and then put in place whole or not at all."""

import shutil
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from pydantic import ValidationError

from edgekit.bundle.folder import checksum, checksums
from edgekit.errors import InputError
from edgekit.publishing import Swap, publish, recover
from edgekit.sdk.files import Stored
from edgekit.sdk.literals import FILTERS
from edgekit.sdk.record import SdkManifest
from edgekit.tensors import shape_text, size_text

HOME = Path(__file__).parent
MANIFEST, SUMS = "sdk.json", "SHA256SUMS"
_ELSEWHERE = "name a new or empty folder with `-o`"


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(HOME),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= FILTERS | {"shape_text": shape_text, "size_text": size_text}
    return environment


def rendered(template: str, **values: object) -> str:
    return _templates().get_template(f"{template}.jinja").render(values)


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
        self.write(file, rendered(template, **values))

    def copy(self, into: str, files: Iterable[Path | Stored]) -> None:
        for file in files:
            self.write(f"{into}/{file.name}", file if isinstance(file, Path) else file.content)

    def seal(self, manifest: SdkManifest) -> SdkManifest:
        self.write(SUMS, "".join(f"{digest}  {name}\n" for name, digest in checksums(self.path).items()))
        manifest = manifest.model_copy(update={"checksums": checksums(self.path)})
        self.write(MANIFEST, manifest.model_dump_json(indent=2, exclude_none=True) + "\n")
        return manifest


def check_is_folder(destination: Path) -> None:
    """Or could become one."""
    if blocker := next((path for path in (destination, *destination.parents) if path.is_file()), None):
        raise InputError(f"`{blocker}` is a file, not a folder", _ELSEWHERE)


def earlier_files(destination: Path) -> list[str]:
    """Those of an earlier SDK there, its manifest first. What a build or the user added beside them stays."""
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
        message = f"`{destination / edited}` was edited, and packaging again would undo that"
        raise InputError(message, f"delete that file, or {_ELSEWHERE}")
    return [MANIFEST, *present]


def publish_sdk(finished: Path, destination: Path, names: Iterable[str]) -> None:
    """The manifest leaves first and arrives last."""
    earlier, arriving = earlier_files(destination), [*names, MANIFEST]
    if foreign := next((name for name in arriving if name not in earlier and (destination / name).exists()), None):
        raise InputError(
            f"`{destination / foreign}` is not edgekit's, and would be replaced", f"move it, or {_ELSEWHERE}"
        )
    publish(Swap(finished, destination, earlier, arriving))
