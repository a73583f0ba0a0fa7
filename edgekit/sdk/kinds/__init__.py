"""One package a kind of SDK, each with a `write`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module

from edgekit.device_profiles import Profile
from edgekit.errors import InputError
from edgekit.sdk.contents import Model
from edgekit.sdk.files import Stored
from edgekit.sdk.folder import Folder
from edgekit.sdk.libraries import Supply
from edgekit.sdk.ways import Way
from edgekit.sdk.weighing import Platform
from edgekit.targets import describe_target
from edgekit.targets.description import Sdk


@dataclass(frozen=True)
class Order:
    """What the user asked for."""

    name: str
    version: str
    namespace: str | None
    golden: bool
    supply: Supply
    models: tuple[Model, ...]

    @property
    def profiles(self) -> list[Profile]:
        return [tier.profile for model in self.models for tier in model.tiers]

    def require(self, kind: str, sdk: Sdk, instead: str) -> None:
        for tier in (tier for model in self.models for tier in model.tiers):
            if sdk not in describe_target(target := tier.bundle.manifest.target).sdks:
                message = f"`{tier.bundle.path}` is a {target} bundle, which `--as {kind}` cannot run"
                raise InputError(message, instead)


@dataclass(frozen=True)
class Written:
    """What a kind tells of its work, for the sizes, the manifest and the README."""

    ways: dict[str, Sequence[Way]]  # by each model's name in the SDK's language, in the order's order
    files: Sequence[Stored]  # those that reach the device
    platforms: Sequence[Platform]
    usage: str  # the README's first part
    trim_scripts: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    takes_ranges: bool = False  # and not only the sizes that were checked


def writer_of(kind: str) -> Callable[[Order, Folder], Written]:
    return import_module(f"{__name__}.{kind}").write
