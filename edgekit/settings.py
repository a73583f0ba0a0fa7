"""A project's own defaults, from `edgekit.toml` or `[tool.edgekit]` in `pyproject.toml`."""

import logging
import os
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, StrictBool, StrictFloat, StrictInt

from edgekit.bundle.language import GGUF, GgufQuantization, LanguagePrecision, LanguageTarget
from edgekit.device_profiles.loading import is_file_name
from edgekit.documents import TomlTable, read_toml, validate
from edgekit.language.options import FLAGS
from edgekit.paths import user_path
from edgekit.samples.labels import is_key
from edgekit.source.locate import is_language_model
from edgekit.targets import Accelerator, Target
from edgekit.vocabulary import Auto, Channels, GoldenInput, Interpolation, Io, Objective, Pixels, Precision, TaskName

_TASK = ("task", "tokenizer", "max_tokens", "language", "layout", "min_score")
_PREPROCESSING = ("resize", "interpolation", "channels", "pixels", "mean", "std", "sample_rate")
_SIGNATURE = (
    "shape",
    "const",
    "state",
    "input_range",
    "max_detections",
    "capacity",
    "inputs",
    "outputs",
    "signature",
    "image_input",
)
_ABOUT_THE_MODEL = (
    *_SIGNATURE,
    *_TASK,
    "samples",
    "class_names",
    "golden",
    *_PREPROCESSING,
    "labels",
    "metric",
    "max_drop",
)
_AnyPrecision = Literal[Precision, Auto, GgufQuantization]
_log = logging.getLogger(__name__)


def _normalise_gguf_name(value: object) -> object:
    return str(value).upper() if str(value).upper() in get_args(GgufQuantization) else value


class ProjectSettings(TomlTable):
    model: str | None = None
    device: str | list[str] | None = None
    output: str | None = None
    target: Literal[Target, LanguageTarget, Auto] | None = None
    accelerator: Literal[Accelerator, Auto] | None = None
    precision: Annotated[_AnyPrecision | None, BeforeValidator(_normalise_gguf_name)] = None
    context: StrictInt | None = None
    io: Io | None = None
    shape: Any = None  # checked where the flags of these names are
    const: Any = None
    state: str | list[str] | dict[str, str] | None = None
    input_range: Any = None
    max_detections: StrictInt | None = None
    capacity: str | list[str] | dict[str, StrictInt] | None = None
    samples: str | None = None
    inputs: str | list[str] | None = None
    outputs: str | list[str] | None = None
    signature: str | None = None
    min_sqnr: StrictFloat | None = None
    image_input: str | None = None
    class_names: str | None = None
    task: TaskName | None = None
    tokenizer: str | None = None
    max_tokens: StrictInt | None = None
    language: str | None = None
    layout: str | None = None
    min_score: StrictFloat | None = None
    resize: str | None = None
    interpolation: Interpolation | None = None
    channels: Channels | None = None
    pixels: Pixels | None = None
    mean: Any = None
    std: Any = None
    sample_rate: StrictInt | None = None
    labels: str | None = None
    metric: str | None = None
    max_drop: Any = None
    golden: GoldenInput | None = None
    rules_only: StrictBool | None = None
    precompile: StrictBool | None = None
    simulate: StrictInt | None = None
    on: str | None = None
    optimize: Objective | None = None
    threads: StrictInt | None = None
    libraries: str | None = None
    require: Literal["full"] | None = None


def with_settings(given: dict[str, Any], flags: Collection[str], start: Path) -> tuple[dict[str, Any], Path | None]:
    """The flags that were given, completed from the nearest settings, and the file that gave any of those."""
    if not (found := _find_settings(start)):
        return given, None
    file, table = found
    normalised = {key.replace("-", "_"): value for key, value in table.items()}
    settings = arguments_of(validate(ProjectSettings, normalised, file), file.parent)
    if "model" in given and Path(given["model"]).resolve() != Path(settings.get("model", "")).resolve():
        of_other_model = (*_ABOUT_THE_MODEL, "output") if "model" in settings else _ABOUT_THE_MODEL
        dropped = [name for name in of_other_model if settings.pop(name, None) is not None]
        if dropped and "model" not in settings:
            _log.info("Not using %s from %s, which names no `model` for them", ", ".join(dropped), file.name)
        is_language = is_language_model(given["model"])
        settings = {name: value for name, value in settings.items() if _applies(name, value, is_language)}
    used = {name: value for name, value in settings.items() if name in flags and name not in given}
    return given | used, Path(os.path.relpath(file)) if used else None


def _applies(name: str, value: Any, is_language: bool) -> bool:
    """A project may have models of both kinds, and settings for one must not get the other refused."""
    match name:
        case "target":
            return (value == GGUF) == is_language
        case "precision" if is_language:
            return value in (*get_args(LanguagePrecision), *get_args(GgufQuantization))
        case "precision":
            return value in get_args(Precision)
    return name in FLAGS if is_language else name != "context"


def arguments_of(settings: ProjectSettings, folder: Path) -> dict[str, Any]:
    """The settings that are set, as arguments of `convert`. Their paths are relative to the folder."""

    def resolve_path(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [resolve_path(name, item) for item in value]
        return os.path.relpath(folder / user_path(value)) if _is_path(name, value) else value

    return {name: resolve_path(name, value) for name, value in settings.model_dump(exclude_none=True).items()}


def _is_path(name: str, value: Any) -> bool:
    match name:
        case "model":
            return not value.startswith(("example:", "hf://"))
        case "device":
            return is_file_name(value)
        case "labels":
            return not is_key(value)
        case "metric":
            return ".py:" in value
    return name in ("samples", "output", "libraries", "class_names", "tokenizer")


def _find_settings(start: Path) -> tuple[Path, dict[str, Any]] | None:
    for file in (folder / name for folder in (start, *start.parents) for name in ("edgekit.toml", "pyproject.toml")):
        match read_toml(file) if file.is_file() else None:
            case {"tool": {"edgekit": dict(table)}}:
                return file, table
            case dict(table) if file.name == "edgekit.toml":
                return file, table
    return None
