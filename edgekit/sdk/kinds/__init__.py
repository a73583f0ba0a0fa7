"""The kinds of SDK. Each is a package whose `write` fills a folder from a request."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgekit.device_profiles import Profile
from edgekit.errors import InputError
from edgekit.sdk.assets import Asset
from edgekit.sdk.budgets import DeviceGroup
from edgekit.sdk.execution import ExecutionConfig
from edgekit.sdk.folder import Folder
from edgekit.sdk.models import SdkModel, TypedCall
from edgekit.sdk.naming import find_type_names
from edgekit.targets import describe_target
from edgekit.targets.description import Sdk


@dataclass(frozen=True)
class SdkRequest:
    """What the user asked for."""

    name: str
    version: str
    namespace: str | None
    golden: bool
    libraries: Sequence[Path]  # to copy runtimes from, beside the wheels that are installed here
    fetch: bool
    models: tuple[SdkModel, ...]
    external_models: bool = False  # the model files are written beside the SDK, not in it

    @property
    def profiles(self) -> list[Profile]:
        return [tier.profile for model in self.models for tier in model.tiers]

    @property
    def parts(self) -> list[SdkModel]:
        """The models, and those that run before them in their tasks."""
        return [part for model in self.models for part in model.parts]

    @property
    def has_tasks(self) -> bool:
        return any(model.task for model in self.models)

    @property
    def systems(self) -> Mapping[str | None, str | None]:
        """The profiles' operating systems, by ABI."""
        return {profile.platform.abi: profile.platform.os for profile in self.profiles}

    def check_targets(self, kind: str, sdk: Sdk, hint: str) -> None:
        for tier in (tier for model in self.parts for tier in model.tiers):
            if sdk not in describe_target(target := tier.bundle.manifest.target).sdks:
                what = "file" if tier.bundle.manifest.ready else "bundle"
                message = f"`{tier.bundle.label}` is a {target} {what}, which `--as {kind}` cannot run"
                raise InputError(message, hint)


@dataclass(frozen=True)
class WrittenSdk:
    """What a kind wrote, for the size estimates, the manifest and the README."""

    # By model, as named in the SDK and ordered in the request. They include those of its task's other models.
    configs: Mapping[str, Sequence[ExecutionConfig]]
    files: Sequence[Asset]  # those that reach the device
    platforms: Sequence[DeviceGroup]
    usage: str  # the README's first part
    trim_scripts: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    takes_ranges: bool = False  # and not only the sizes that were checked


def write_classes(
    folder: Folder, calls: Sequence[TypedCall], template: str, code: str, assets: str, /, **values: Any
) -> None:
    """Writes each model's class into the folder `code`, and its labels into `assets`.

    A model with a task has the template of the same name in the subfolder `tasks`.
    """
    for number, call in enumerate(calls):
        own = "/tasks/".join(template.rsplit("/", 1)) if call.model.task else template
        folder.render(f"{code}/{call.name}{Path(template).suffix}", own, call=call, number=number, **values)
        if call.model.labels:
            folder.write(f"{assets}/{call.model.name}_labels.txt", "\n".join(call.model.labels))


def own_type_names(home: Path, suffix: str, request: SdkRequest) -> frozenset[str]:
    """Those in a kind's templates. An SDK without tasks leaves their types' names to its models."""
    folders = ("templates", *["templates/tasks"] * request.has_tasks)
    names = find_type_names(file for folder in folders for file in home.glob(f"{folder}/*{suffix}.jinja"))
    return names | {"Tasks"} if request.has_tasks else names  # the file that holds their types
