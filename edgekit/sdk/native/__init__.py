"""The C that SDKs ship as source: these files, on top of the runner's library that `bench` measures."""

from collections.abc import Collection
from pathlib import Path
from typing import get_args

from edgekit.runners.native.building import SOURCES
from edgekit.vocabulary import Target

_HOME, _RUNNER = Path(__file__).parent, SOURCES / "library"


def session_sources(targets: Collection[str]) -> list[Path]:
    unused = tuple(target for target in get_args(Target) if target not in targets)
    runner = (file for file in _RUNNER.glob("*.[ch]") if not file.name.startswith(unused))
    return sorted((*runner, *_HOME.glob("*.[ch]")), key=lambda file: file.name)


def portable_sources() -> list[Path]:
    """Those that need no operating system."""
    own = (_HOME / f"edgekit_{part}.{suffix}" for part in ("ports", "image") for suffix in "ch")
    return [_RUNNER / "edgekit_runner.h", *own]


def is_public(file: Path) -> bool:
    return file.suffix == ".h" and file.name.startswith("edgekit_")
