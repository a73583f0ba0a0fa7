"""The C that SDKs ship as source: these files, on top of the runner's library that `bench` measures."""

from collections.abc import Collection
from pathlib import Path

from edgekit.runners.native.building import SOURCES
from edgekit.sdk.folder import Folder
from edgekit.targets import TARGETS

_HOME, _RUNNER = Path(__file__).parent, SOURCES / "library"


def session_sources(targets: Collection[str]) -> list[Path]:
    unused = tuple(target for target in TARGETS if target not in targets)
    runner = (file for file in _RUNNER.glob("*.[ch]") if not file.name.startswith(unused))
    return sorted((*runner, *_HOME.glob("*.[ch]")), key=lambda file: file.name)


def portable_sources() -> list[Path]:
    """Those that need no operating system."""
    own = (_HOME / f"edgekit_{part}.{suffix}" for part in ("ports", "image") for suffix in "ch")
    return [_RUNNER / "edgekit_runner.h", *own]


def copy_apart(sources: Collection[Path], folder: Folder, public: str, private: str) -> None:
    """The headers that an app includes go in one folder, and the rest in another."""
    for file in sources:
        folder.copy(public if file.match("edgekit_*.h") else private, [file])
