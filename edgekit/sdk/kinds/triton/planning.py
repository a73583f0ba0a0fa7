"""Settles one model's config and version numbers, and refuses a version that the config cannot serve."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgekit.errors import InputError, RefusedError
from edgekit.sdk.contents import Model, Tier, golden_notes
from edgekit.sdk.folder import check_is_folder
from edgekit.sdk.kinds.triton.backends import PYTHON, Backend, beyond_native, native_backend
from edgekit.sdk.kinds.triton.batching import Batching, batching_of
from edgekit.sdk.kinds.triton.config import CONFIG, LABELS, Config, config_of, differences, read_config
from edgekit.sdk.kinds.triton.repository import versions_in
from edgekit.sdk.kinds.triton.versions import version_notes
from edgekit.sdk.kinds.triton.wishes import Wishes
from edgekit.tensors import size_text

_APART = "make it a model of its own, by writing `NAME=BUNDLE`"


@dataclass(frozen=True)
class Plan:
    title: str
    model: Model
    config: Config
    is_new: bool
    numbers: range  # a version for each tier
    notes: tuple[str, ...]

    @property
    def arrivals(self) -> list[str]:
        return [self.title] if self.is_new else [f"{self.title}/{number}" for number in self.numbers]


def plan_of(model: Model, home: Path, wishes: Wishes) -> Plan:
    check_is_folder(home)
    numbers = _numbers(home, wishes.version, len(model.tiers))
    batchings = [batching_of(tier.bundle) for tier in model.tiers]
    if is_new := not any(home.glob("*")):
        config, notes = _new(model, home.name, batchings, wishes)
    else:
        config, notes = _shared(model, home, batchings, wishes)
    for number, tier in zip(numbers, model.tiers, strict=True):
        notes += version_notes(home.name, number, tier, config)
    notes += golden_notes([model] if wishes.golden and config.backend == PYTHON else [])
    notes += _memory_notes(model.tiers[-1], home.name, len(versions_in(home)) + len(numbers), config)
    return Plan(home.name, model, config, is_new, numbers, tuple(notes))


def _numbers(home: Path, first: int | None, count: int) -> range:
    present = versions_in(home)
    first = first or max(present, default=0) + 1
    if taken := set(numbers := range(first, first + count)).intersection(present):
        raise InputError(f"`{home}` has a version {min(taken)} already", "drop `--version`, to add the next")
    return numbers


def _own_backend(tier: Tier, batching: Batching) -> Backend:
    native = native_backend(tier.bundle.manifest)
    return native if native and not beyond_native(tier.bundle.manifest, batching) else PYTHON


def _new(model: Model, title: str, batchings: Sequence[Batching], wishes: Wishes) -> tuple[Config, list[str]]:
    manifest, notes = model.tiers[0].bundle.manifest, []
    own = set(map(_own_backend, model.tiers, batchings))
    backend = own.pop() if len(own) == 1 and wishes.backend != "python" else PYTHON
    if backend == PYTHON and wishes.backend != "python" and native_backend(manifest):
        reason = beyond_native(manifest, batchings[0]) or "its versions would need different ones"
        notes.append(f"`{title}` is in the Python back end, not a native one, because {reason}")
    if not (least := min(batchings)).most:
        notes.append(f"`{title}` has no dynamic batching, because {least.why_not}")
    for tier in model.tiers if wishes.instances else ():
        memory, count = tier.bundle.manifest.budget("memory"), wishes.instances or 1
        if memory.limit_bytes and count * memory.used_bytes > memory.limit_bytes:
            raise RefusedError(
                f"{count} instances of {memory.used_text} each exceed the {size_text(memory.limit_bytes)} of memory "
                f"that `{tier.profile.name}` allows",
                f"it has room for `--instances {memory.limit_bytes // memory.used_bytes}`",
            )
    return config_of(manifest, backend, least.most, wishes.instances or 1), notes


def _shared(model: Model, home: Path, batchings: Sequence[Batching], wishes: Wishes) -> tuple[Config, list[str]]:
    if not (file := home / CONFIG).is_file():
        raise InputError(f"`{home}` has no `{CONFIG}`, so edgekit cannot tell what its versions share", _APART)
    if wishes.instances:
        raise InputError(f"`{file}` sets the instances, and is left as it is", "edit it, and drop `--instances`")
    shared = read_config(file)
    for tier, batching in zip(model.tiers, batchings, strict=True):
        in_python = shared.backend == PYTHON or wishes.backend == "python"
        backend = PYTHON if in_python else _own_backend(tier, batching)
        own = config_of(tier.bundle.manifest, backend, batching.most if shared.max_batch_size else 0)
        if fault := next(differences(shared, own), None) or _other_labels(model, home):
            raise RefusedError(
                f"`{file}`, which all versions share, cannot serve `{tier.bundle.path}`: {fault}", _APART
            )
    return shared, list(_policy_notes(shared, file))


def _other_labels(model: Model, home: Path) -> str | None:
    file = home / LABELS
    if model.labels and file.is_file() and file.read_text("utf-8-sig", "replace").splitlines() != list(model.labels):
        return f"`{LABELS}` names other classes"
    return None


def _memory_notes(tier: Tier, title: str, versions: int, config: Config) -> Iterator[str]:
    memory, copies = tier.bundle.manifest.budget("memory"), versions * config.instances
    if config.policy == "all" and memory.limit_bytes and copies * memory.used_bytes > memory.limit_bytes:
        yield (
            f"Triton loads every version of `{title}`, and {copies} instances of about {memory.used_text} exceed the "
            f"{size_text(memory.limit_bytes)} that `{tier.profile.name}` allows; delete a version's folder to retire it"
        )


def _policy_notes(shared: Config, file: Path) -> Iterator[str]:
    if shared.policy == "latest":
        yield f"`{file}` has Triton load only the latest versions; `version_policy {{ all {{}} }}` keeps them all"
    elif shared.policy == "specific":
        yield f"`{file}` lists the versions that Triton loads, so add the new one there"
