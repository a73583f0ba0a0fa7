"""Schemas for stored JSON and for users' TOML, and readers of users' files that point at the line that is wrong."""

import re
import tomllib
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from edgekit.errors import InputError, choices_hint, reading


class JsonRecord(BaseModel):
    """Something that edgekit stores or prints as JSON. Unknown keys are ignored, as a later edgekit may add some."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class TomlTable(BaseModel):
    """A table in a user's file, where an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


T = TypeVar("T", bound=TomlTable)


def read_text(path: Path) -> str:
    try:
        with reading(f"`{path}`"):
            return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"`{path}` is not UTF-8 text", "save it as UTF-8") from error


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        hint = "text goes in straight quotes, a path with backslashes in 'single' ones, and numbers take no unit"
        raise InputError(f"`{path}` is not valid TOML: {error}", hint) from error


def validate(schema: type[T], data: dict[str, Any], path: Path) -> T:
    try:
        return schema.model_validate(data)
    except ValidationError as error:
        # A misspelt key also reads as a missing one, and the misspelling is the better clue.
        problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    keys = [part for part in problem["loc"] if isinstance(part, str)]
    where, key = _locate(path, problem["loc"]), ".".join(keys)
    if problem["type"] == "extra_forbidden":
        raise InputError(f"{where}: unknown key `{key}`", _unknown_key_hint(schema, keys))
    if problem["type"] == "missing":
        raise InputError(f"{path}: `{key}` is missing", "add it")
    expected = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    raise InputError(f"{where}: `{key}` cannot be {problem['input']!r}", expected)


def _locate(path: Path, keys: tuple[str | int, ...]) -> str:
    lines = path.read_text(encoding="utf-8-sig").splitlines()

    def lines_naming(key: object) -> list[int]:
        pattern = re.compile(rf"^[^#]*\b{re.escape(str(key))}[\"']?\s*[=\].]")
        return [number for number, line in enumerate(lines, 1) if pattern.match(line)]

    # In an array of tables, start at the header of the one at fault.
    headers = lines_naming(keys[0])[keys[1] :] if len(keys) > 2 and isinstance(keys[1], int) else []
    last = [key for key in keys if isinstance(key, str)][-1]
    return next((f"{path}:{number}" for number in lines_naming(last) if number >= min(headers, default=0)), str(path))


def _unknown_key_hint(schema: type[TomlTable], keys: list[str]) -> str:
    if len(keys) > 1 and keys[-1] in schema.model_fields:
        return f"`{keys[-1]}` belongs above the first table"
    for key in keys[:-1]:
        schema = _subtables(schema)[key]
    homes = [f"`[{name}]`" for name, table in _subtables(schema).items() if keys[-1] in table.model_fields]
    if homes and f"{keys[-1]}s" not in schema.model_fields:
        return f"it belongs under {' or '.join(homes)}"
    return choices_hint(keys[-1], schema.model_fields)


def _subtables(schema: type[TomlTable]) -> dict[str, type[TomlTable]]:
    return {
        name: kind
        for name, field in schema.model_fields.items()
        for kind in (field.annotation, *get_args(field.annotation))
        if isinstance(kind, type) and issubclass(kind, TomlTable)
    }
