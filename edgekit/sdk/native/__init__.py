"""The C that SDKs ship as source: the files in this folder, on top of the runner's library that `bench` measures."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from edgekit.runners.native import SOURCES
from edgekit.sdk.assets import AssetStore
from edgekit.sdk.execution import execution_configs_of
from edgekit.sdk.folder import Folder
from edgekit.sdk.libraries import needs_of
from edgekit.sdk.models import TypedCall
from edgekit.sdk.native.descriptors import ModelDescriptor
from edgekit.targets import TARGETS
from edgekit.targets.description import Sdk

_HOME, _RUNNER = Path(__file__).parent, SOURCES / "library"


class NativeLibrary:
    """One SDK's copy of the C library: a descriptor for each model, and the sources for the runtimes that they use."""

    def __init__(self, calls: Sequence[TypedCall], sdk: Sdk, assets: AssetStore, golden: bool) -> None:
        self.configs = {call.name: execution_configs_of(call.model, sdk) for call in calls}
        self.descriptors = [ModelDescriptor(call.model, self.configs[call.name], assets, golden) for call in calls]
        self.needs = needs_of(config for configs in self.configs.values() for config in configs)
        unused = tuple(target for target in TARGETS if (target, "cpu") not in self.needs)
        runner = (file for file in _RUNNER.glob("*.[ch]") if not file.name.startswith(unused))
        self.sources = sorted((*runner, *_HOME.glob("*.[ch]")), key=lambda file: file.name)

    def write(self, folder: Folder, public: str, private: str, own_sources: Iterable[Path] = ()) -> None:
        copy_sources([*self.sources, *own_sources], folder, public, private)
        folder.render(f"{private}/descriptors.c", "templates/descriptors.c", descriptors=self.descriptors)


def portable_sources() -> list[Path]:
    """The sources that need no operating system."""
    own = (_HOME / f"edgekit_{part}.{suffix}" for part in ("ports", "image") for suffix in "ch")
    return [_RUNNER / "edgekit_runner.h", *own]


def copy_sources(sources: Iterable[Path], folder: Folder, public: str, private: str) -> None:
    """The headers that an app includes go in `public`, and the rest in `private`."""
    for file in sources:
        folder.copy(public if file.match("edgekit_*.h") else private, [file])
