"""A project's own defaults, from `edgekit.toml` or `[tool.edgekit]` in `pyproject.toml`."""

import os
from pathlib import Path
from typing import Any

from pydantic import Field

from edgekit.device_profiles.loading import is_file_name
from edgekit.documents import Table, read_toml, validate
from edgekit.vocabulary import Io, Precision, Target

_ABOUT_THE_MODEL = ("shape", "const", "samples", "inputs", "outputs", "output")


class _Settings(Table):
    model: str | None = None
    device: str | None = None
    output: str | None = None
    target: Target | None = None
    precision: Precision | None = None
    io: Io | None = None
    shape: Any = None  # checked where the flags of these names are
    const: Any = None
    samples: str | None = None
    inputs: str | list[str] | None = None
    outputs: str | list[str] | None = None
    min_sqnr: float | None = Field(default=None, strict=True)


def with_settings(flags: dict[str, Any], start: Path) -> tuple[dict[str, Any], Path | None]:
    """The flags that were given, completed from the nearest settings, and the file that gave any of those."""
    given = {name: value for name, value in flags.items() if value not in (None, ())}
    if not (found := _nearest(start)):
        return given, None
    file, table = found
    spelt = {key.replace("-", "_"): value for key, value in table.items()}
    settings = validate(_Settings, spelt, file).model_dump(exclude_none=True)
    for name, value in settings.items():
        is_path = name in ("samples", "output") or (name == "device" and is_file_name(value))
        if is_path or (name == "model" and not value.startswith(("example:", "hf://"))):
            settings[name] = os.path.relpath(file.parent / Path(value).expanduser())
    if "model" in given and "model" in settings and Path(given["model"]).resolve() != Path(settings["model"]).resolve():
        settings = {name: value for name, value in settings.items() if name not in _ABOUT_THE_MODEL}
    used = {name: value for name, value in settings.items() if name in flags and name not in given}
    return given | used, Path(os.path.relpath(file)) if used else None


def _nearest(start: Path) -> tuple[Path, dict[str, Any]] | None:
    for folder in (start, *start.parents):
        if (file := folder / "edgekit.toml").is_file():
            content = read_toml(file)
            return file, content.get("tool", {}).get("edgekit", content)  # as moved over from `pyproject.toml`
        if (file := folder / "pyproject.toml").is_file() and (table := read_toml(file).get("tool", {}).get("edgekit")):
            return file, table
    return None
