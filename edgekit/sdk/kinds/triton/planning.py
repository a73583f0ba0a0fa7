"""Decides one model's name, config and version numbers, and refuses a version that the config cannot serve."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgekit.benching.method import check_count
from edgekit.errors import InputError, RefusedError
from edgekit.sdk.folder import check_is_folder
from edgekit.sdk.kinds.triton.batching import Batching, batching_of
from edgekit.sdk.kinds.triton.config import (
    CONFIG,
    LABELS,
    PYTHON,
    Backend,
    ModelConfig,
    config_of,
    find_differences,
    native_backend,
    why_not_native,
)
from edgekit.sdk.kinds.triton.pbtxt import read_config
from edgekit.sdk.kinds.triton.versions import version_notes, versions_in
from edgekit.sdk.models import DeviceTier, SdkModel, golden_notes, ready_notes
from edgekit.sdk.tasks import tensor_notes
from edgekit.tensors import size_text

_SEPARATE_MODEL = "a model's versions share one config, so make this a separate model with `NAME=BUNDLE`"
_MAX_INSTANCES = 256
_POLICY_NOTES = {
    "latest": "makes Triton load only the latest versions; `version_policy { all {} }` keeps them all",
    "specific": "lists the versions that Triton loads, so add the new one there",
}


@dataclass(frozen=True)
class TritonOptions:
    """The flags of `package --as triton`."""

    name: str | None
    version: str | int | None
    backend: str | None
    instances: int | None
    golden: bool

    def __post_init__(self) -> None:
        if self.version is not None and not re.fullmatch(r"0*[1-9][0-9]{0,17}", str(self.version).strip()):
            raise InputError(f"`{self.version}` is not a valid version for Triton", "write a whole number, or drop it")
        if self.backend not in (None, "auto", "python"):
            raise InputError(f"`--backend` cannot be {self.backend}", "write `auto` or `python`")
        check_count("instances", self.instances, 1, _MAX_INSTANCES)

    def model_names(self, models: Sequence[SdkModel]) -> list[str]:
        """Each model's name in Triton. Clients ask for it, so it stays as it was typed."""
        if self.name and (models[1:] or models[0].given_name):
            raise InputError("`--name` works only for a single, unnamed model", "write `NAME=BUNDLE` for each")
        names = [self.name or model.given_name or model.name for model in models]
        for name in names:
            if not re.fullmatch(r"\w[\w.-]{0,99}", name, re.ASCII):
                raise InputError(f"`{name}` is not a valid model name", "use letters, digits, `_`, `-` and `.`")
            if [other.casefold() for other in names].count(name.casefold()) > 1:
                raise InputError(f"two models would be named `{name}`", "write `NAME=BUNDLE` for each")
        return names


@dataclass(frozen=True)
class ModelUpdate:
    """What will be added to the repository for one model."""

    title: str
    model: SdkModel
    config: ModelConfig
    is_new: bool
    numbers: range  # a version for each tier
    notes: tuple[str, ...]

    @property
    def new_folders(self) -> list[str]:
        return [self.title] if self.is_new else [f"{self.title}/{number}" for number in self.numbers]


def plan_update(model: SdkModel, home: Path, options: TritonOptions) -> ModelUpdate:
    check_is_folder(home)
    present = versions_in(home)
    first = int(options.version or max(present, default=0) + 1)
    if taken := set(numbers := range(first, first + len(model.tiers))).intersection(present):
        raise InputError(f"`{home}` has a version {min(taken)} already", "drop `--version`, to add the next")
    batchings = [batching_of(tier.bundle) for tier in model.tiers]
    if is_new := not any(home.glob("*")):
        config, notes = _new_config(model, home.name, batchings, options)
    else:
        config, notes = _existing_config(model, home, batchings, options)
    for number, tier in zip(numbers, model.tiers, strict=True):
        notes += version_notes(home.name, number, tier, config)
    notes += golden_notes([model] if options.golden and config.backend == PYTHON else [])
    notes += [*ready_notes([model]), *tensor_notes([model])]
    notes += _memory_notes(model.tiers[-1], home.name, len(present) + len(numbers), config)
    return ModelUpdate(home.name, model, config, is_new, numbers, tuple(notes))


def _own_backend(tier: DeviceTier, batching: Batching) -> Backend:
    native = native_backend(tier.bundle.manifest)
    return native if native and not why_not_native(tier.bundle.manifest, batching) else PYTHON


def _new_config(
    model: SdkModel, title: str, batchings: Sequence[Batching], options: TritonOptions
) -> tuple[ModelConfig, list[str]]:
    manifest, notes = model.tiers[0].bundle.manifest, []
    own = set(map(_own_backend, model.tiers, batchings))
    backend = own.pop() if len(own) == 1 and options.backend != "python" else PYTHON
    if backend == PYTHON and options.backend != "python" and native_backend(manifest):
        reason = why_not_native(manifest, batchings[0]) or "its versions would need different ones"
        notes.append(f"`{title}` uses the Python back end, not a native one, because {reason}")
    if not (least := min(batchings)).max_batch_size:
        notes.append(f"`{title}` has no dynamic batching, because {least.why_not}")
    for tier in model.tiers if options.instances else ():
        memory, count = tier.bundle.manifest.budget("memory"), options.instances or 1
        if memory.limit_bytes and count * memory.used_bytes > memory.limit_bytes:
            raise RefusedError(
                f"{count} instances of {memory.used_text} each exceed the {size_text(memory.limit_bytes)} of memory "
                f"that `{tier.profile.name}` allows",
                f"it has room for `--instances {memory.limit_bytes // memory.used_bytes}`",
            )
    return config_of(model.tiers[0].bundle, backend, least.max_batch_size, options.instances or 1), notes


def _existing_config(
    model: SdkModel, home: Path, batchings: Sequence[Batching], options: TritonOptions
) -> tuple[ModelConfig, list[str]]:
    if not (file := home / CONFIG).is_file():
        raise InputError(f"`{home}` has no `{CONFIG}`, so edgekit cannot tell what its versions share", _SEPARATE_MODEL)
    if options.instances:
        raise InputError(f"`{file}` already sets the number of instances", "edit it, and drop `--instances`")
    shared = read_config(file)
    for tier, batching in zip(model.tiers, batchings, strict=True):
        in_python = shared.backend == PYTHON or options.backend == "python"
        backend = PYTHON if in_python else _own_backend(tier, batching)
        own = config_of(tier.bundle, backend, batching.max_batch_size if shared.max_batch_size else 0)
        if fault := next(find_differences(shared, own), None) or _why_labels_differ(model, home):
            raise RefusedError(f"`{file}` cannot serve `{tier.bundle.path}`: {fault}", _SEPARATE_MODEL)
    return shared, [f"`{file}` {_POLICY_NOTES[shared.policy]}"] if shared.policy in _POLICY_NOTES else []


def _why_labels_differ(model: SdkModel, home: Path) -> str | None:
    file = home / LABELS
    if model.labels and file.is_file() and file.read_text("utf-8-sig", "replace").splitlines() != list(model.labels):
        return f"`{LABELS}` names other classes"
    return None


def _memory_notes(tier: DeviceTier, title: str, versions: int, config: ModelConfig) -> Iterator[str]:
    memory, copies = tier.bundle.manifest.budget("memory"), versions * config.instances
    if config.policy == "all" and memory.limit_bytes and copies * memory.used_bytes > memory.limit_bytes:
        yield (
            f"Triton loads every version of `{title}`, and {copies} instances of about {memory.used_text} exceed the "
            f"{size_text(memory.limit_bytes)} that `{tier.profile.name}` allows; delete a version's folder to retire it"
        )
