"""The schema of `releases.toml`."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

from pydantic import Field

from edgekit.documents import TomlTable, read_toml, validate

_FILE = Path(__file__).with_suffix(".toml")

ByAccelerator = dict[str, tuple[str, ...]]


class Release(TomlTable):
    title: str
    version: str
    wheel: str | None = None
    main: tuple[str, ...]
    load: ByAccelerator = Field(default={})
    beside: ByAccelerator = Field(default={})
    archives: dict[str, ByAccelerator] = Field(default={})
    own: dict[str, str] = Field(default={})  # by accelerator: what is under a licence of its own, so never fetched


def for_accelerator(table: Mapping[str, tuple[str, ...]], accelerator: str) -> tuple[str, ...]:
    return table.get("any", ()) + table.get(accelerator, ())


@cache
def release_of(target: str) -> Release:
    return validate(Release, read_toml(_FILE)[target], _FILE)
