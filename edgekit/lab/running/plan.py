"""Reads a plan: which bundles and models, on which devices, with which settings."""

import glob
import math
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StrictBool, StrictInt

from edgekit.benching.method import Method, parse_method, seconds_of
from edgekit.bundle import AnyBundle, open_bundle
from edgekit.device_profiles import load_profile
from edgekit.device_profiles.loading import is_file_name
from edgekit.documents import TomlTable, read_toml, validate
from edgekit.errors import InputError
from edgekit.lab.history.metrics import ENOUGH_REPEATS
from edgekit.lab.records import BenchSettings
from edgekit.lab.selectors import Selector
from edgekit.paths import user_path
from edgekit.runners.devices.harness import HarnessOptions
from edgekit.settings import ProjectSettings, arguments_of
from edgekit.targets import Accelerator

MOST_JOBS = 100_000 * ENOUGH_REPEATS
_SPARE_S = 600  # in a deadline, for pushing, loading and the usual length of a measurement


def _as_list(key: str | None = None) -> BeforeValidator:
    """One value stands for a list of one, and text for a table with only that key."""

    def as_list(value: Any) -> list[Any]:
        values = value if isinstance(value, list) else [value]
        return [{key: each} if key and isinstance(each, str) else each for each in values]

    return BeforeValidator(as_list)


_Texts = Annotated[list[str], _as_list(), Field(min_length=1)]
_Counts = Annotated[list[StrictInt], _as_list(), Field(min_length=1)]
_Times = Annotated[list[Any], _as_list(), Field(min_length=1)]  # checked where the flags of these names are


class _Bundle(TomlTable):
    path: str
    name: str | None = None


class _Model(ProjectSettings):
    model: str
    name: str | None = None


class _Devices(TomlTable):
    on: str
    profile: _Texts | None = None


class _Settings(TomlTable):
    threads: _Counts | None = None
    cpus: _Texts | None = None
    accelerator: Annotated[list[Accelerator], _as_list(), Field(min_length=1)] | None = None
    arithmetic: Annotated[list[Literal["fp32", "fp16"]], _as_list(), Field(min_length=1)] | None = None
    duration: _Times | None = None
    runs: _Counts | None = None
    sustained: _Times | None = None
    profile: Annotated[list[StrictBool], _as_list(), Field(min_length=1)] | None = None
    meter: _Texts | None = None
    harness: _Texts | None = None
    prompt_tokens: _Counts | None = None
    output_tokens: _Counts | None = None


class _PlanFile(TomlTable):
    bundles: Annotated[list[_Bundle], _as_list("path")] = Field(default=[])
    models: Annotated[list[_Model], _as_list("model")] = Field(default=[])
    profiles: _Texts | None = None
    devices: Annotated[list[_Devices], _as_list("on"), Field(min_length=1)] = Field(default=[_Devices(on="all")])
    tags: dict[str, _Texts] = Field(default={})
    settings: Annotated[list[_Settings], _as_list(), Field(min_length=1)] = Field(default=[_Settings()])
    repeats: StrictInt = Field(default=ENOUGH_REPEATS, ge=1)
    retries: StrictInt = Field(default=2, ge=0, le=100)
    set_aside_after: StrictInt = Field(default=3, ge=1)
    min_battery: StrictInt = Field(default=20, ge=0, le=100)
    cool_below_c: float | None = Field(default=None, strict=True, gt=0, lt=150)
    cool_down: Any = "2m"
    charge_wait: Any = "30m"
    device_wait: Any = "5m"
    timeout: Any = "2m"
    deadline: Any = None


@dataclass(frozen=True)
class RunPolicy:
    """How long to wait, and when to give up."""

    retries: int
    set_aside_after: int
    min_battery: int
    cool_below_c: float | None
    cool_down_s: float
    charge_wait_s: float
    device_wait_s: float
    timeout_s: float
    deadline_s: float | None

    def method(self, settings: BenchSettings) -> Method:
        flags: dict[str, Any] = {key: value for key, value in settings.items() if key not in ("accelerator", "harness")}
        waits: dict[str, Any] = {"cool_down_s": self.cool_down_s, "patience_s": self.timeout_s}
        return replace(parse_method(**flags), cool_below_c=self.cool_below_c, **waits)

    def deadline_of(self, method: Method) -> float:
        return self.deadline_s or _SPARE_S + self.cool_down_s + 2 * (method.duration_s or 0)


@dataclass(frozen=True)
class PlannedModel:
    arguments: dict[str, Any]  # for `convert`
    profile: str | None  # its own, which overrides the plan's

    def __repr__(self) -> str:
        """Stores identify a run by a hash of this text, so a change would stop unfinished runs from resuming."""
        return f"Model(arguments={self.arguments!r}, profile={self.profile!r})"


@dataclass(frozen=True)
class LabPlan:
    path: Path
    bundles: dict[str, AnyBundle]  # by name
    models: dict[str, PlannedModel]
    devices: list[tuple[Selector, list[str]]]  # each with its profiles
    groups: dict[str, list[Selector]]
    settings: list[BenchSettings]
    repeats: int
    policy: RunPolicy

    def check_size(self, cases: int) -> None:
        if (count := cases * len(self.settings) * self.repeats) > MOST_JOBS:
            raise InputError(f"`{self.path}` has {count:,} jobs, and a run takes {MOST_JOBS:,}", "split the plan")


def read_plan(file: str | os.PathLike[str]) -> LabPlan:
    path = user_path(file)
    table, folder = validate(_PlanFile, read_toml(path), path), path.parent
    with _name_plan_in_errors(path):
        if not table.bundles and not table.models:
            raise InputError("there is nothing to measure", 'add `bundles = ["out/NAME"]` or `models = ["NAME.onnx"]`')
        bundles = [
            (entry.name, open_bundle(found)) for entry in table.bundles for found in _find_bundles(entry.path, folder)
        ]
        models = [(entry.name, _model(entry, folder)) for entry in table.models]
        plan = LabPlan(
            path=path,
            bundles=_name_entries(bundles, lambda bundle: bundle.path.resolve()),
            models=_name_entries(models, lambda model: Path(model.arguments["model"]).with_suffix("")),
            devices=[
                (Selector.parse(entry.on), [_profile(name, folder) for name in entry.profile or table.profiles or ()])
                for entry in table.devices
            ],
            groups={tag.casefold(): list(map(Selector.parse, members)) for tag, members in table.tags.items()},
            settings=_combinations(table.settings),
            repeats=table.repeats,
            policy=_policy(table),
        )
        for settings in plan.settings:
            plan.policy.method(settings)
            HarnessOptions.parse(str(settings.get("harness", "auto")), ())
    return plan


@contextmanager
def _name_plan_in_errors(path: Path) -> Iterator[None]:
    """The checks are those of the command line, where a key is a flag."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error.message}".replace("`--", "`"), error.hint.replace("`--", "`")) from error


def _find_bundles(pattern: str, folder: Path) -> list[Path]:
    path = folder / user_path(pattern)
    if path.exists() or "*" not in pattern:
        return [path]
    manifests = sorted(glob.glob(str(user_path(pattern) / "manifest.json"), root_dir=folder))  # noqa: PTH207 - may be absolute
    if not manifests:
        raise InputError(f"no bundle matches `{path}`", "paths start at the plan's folder")
    return [(folder / manifest).parent for manifest in manifests]


def _model(entry: _Model, folder: Path) -> PlannedModel:
    if entry.output or entry.require:
        raise InputError(f"a model takes no `{'output' if entry.output else 'require'}` here", "remove it")
    if isinstance(entry.device, list):
        raise InputError("a model takes one `device` here", "leave it out, and each device's own profile is used")
    arguments = arguments_of(entry, folder)
    arguments.pop("name", None)
    arguments.pop("device", None)
    if not arguments["model"].startswith(("example:", "hf://")) and not Path(arguments["model"]).exists():
        raise InputError(f"there is no model at `{arguments['model']}`", "paths start at the plan's folder")
    return PlannedModel(arguments, entry.device and _profile(entry.device, folder))


def _profile(name: str, folder: Path) -> str:
    found = str(folder / user_path(name)) if is_file_name(name) else name
    profile = load_profile(found)
    return found if is_file_name(name) else profile.name


def _name_entries(entries: list[tuple[str | None, Any]], path_of: Callable[[Any], Path]) -> dict[str, Any]:
    """By the last part of its path, so that builds in different places compare. Where those clash, by the last two."""
    paths = [path_of(entry) for _, entry in entries]
    clashes = Counter(path.name for path in set(paths))
    named: dict[str, Any] = {}
    for (given, entry), path in zip(entries, paths, strict=True):
        name = given or "/".join(path.parts[-1 if clashes[path.name] == 1 else -2 :]).removeprefix("example:")
        if named.setdefault(name, entry) != entry:
            raise InputError(f"two entries are named `{name}`", "give each a `name` of its own")
    return named


def _combinations(tables: list[_Settings]) -> list[BenchSettings]:
    found: dict[tuple[Any, ...], BenchSettings] = {}
    for table in tables:
        lists = table.model_dump(exclude_none=True)
        if math.prod(map(len, lists.values())) > MOST_JOBS:
            raise InputError(f"the settings have over {MOST_JOBS:,} combinations", "list fewer")
        for values in product(*lists.values()):
            settings = {key: _normalise_setting(key, value) for key, value in zip(lists, values, strict=True)}
            found.setdefault(tuple(settings.items()), settings)
    return list(found.values())


def _normalise_setting(key: str, value: Any) -> Any:
    """One spelling for a time, or `60s` would not compare with `1m`."""
    return f"{seconds_of(value, key):g}s" if key in ("duration", "sustained") else value


def _policy(table: _PlanFile) -> RunPolicy:
    return RunPolicy(
        retries=table.retries,
        set_aside_after=table.set_aside_after,
        min_battery=table.min_battery,
        cool_below_c=table.cool_below_c,
        cool_down_s=seconds_of(table.cool_down, "cool_down", may_be_zero=True),
        charge_wait_s=seconds_of(table.charge_wait, "charge_wait", may_be_zero=True),
        device_wait_s=seconds_of(table.device_wait, "device_wait", may_be_zero=True),
        timeout_s=seconds_of(table.timeout, "timeout"),
        deadline_s=None if table.deadline is None else seconds_of(table.deadline, "deadline"),
    )
