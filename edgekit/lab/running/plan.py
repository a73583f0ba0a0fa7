"""Reads a plan: which bundles and models, on which devices, with which settings."""

import glob
import math
import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, Field, StrictBool, StrictInt, ValidationInfo, field_validator

from edgekit.benching.method import Method, parse_method, seconds_of
from edgekit.bundle import AnyBundle
from edgekit.bundle.folder import MANIFEST
from edgekit.device_profiles import load_profile
from edgekit.device_profiles.loading import is_file_name
from edgekit.documents import TomlTable, read_toml, validate
from edgekit.errors import InputError
from edgekit.lab.history.metrics import ENOUGH_REPEATS
from edgekit.lab.records import BenchSettings
from edgekit.lab.selectors import Selector
from edgekit.paths import UserPath, user_path
from edgekit.ready import ReadyOptions, is_ready_file, open_model
from edgekit.runners.devices.harness import HarnessOptions
from edgekit.runners.transports.base import LOCK_WAIT_S
from edgekit.settings import ProjectSettings, arguments_of
from edgekit.targets import Accelerator
from edgekit.tensors import shape_text
from edgekit.vocabulary import PerformanceMode

MOST_JOBS = 100_000 * ENOUGH_REPEATS
_SPARE_S = 600  # in a deadline, for pushing, loading and the usual length of a measurement
_NOT_OF_METHOD = ("accelerator", "harness", "shape")


def _as_list(key: str | None = None) -> BeforeValidator:
    """One value stands for a list of one, and text for a table with only that key."""

    def as_list(value: Any) -> list[Any]:
        values = value if isinstance(value, list) else [value]
        return [{key: each} if key and isinstance(each, str) else each for each in values]

    return BeforeValidator(as_list)


T = TypeVar("T")
_Values = Annotated[list[T], _as_list(), Field(min_length=1)]


class _Bundle(TomlTable):
    path: str
    name: str | None = None
    # For a ready file, as the flags of `bench`.
    shape: Any = None
    signature: str | None = None
    samples: str | None = None
    accelerator: Accelerator | None = None


class _Model(ProjectSettings):
    model: str
    name: str | None = None


class _Devices(TomlTable):
    on: str
    profile: _Values[str] | None = None


class _Settings(TomlTable):
    threads: _Values[StrictInt] | None = None
    cpus: _Values[str] | None = None
    accelerator: _Values[Accelerator] | None = None
    arithmetic: _Values[Literal["fp32", "fp16"]] | None = None
    duration: _Values[Any] | None = None  # times are checked as `bench` checks them
    runs: _Values[StrictInt] | None = None
    sustained: _Values[Any] | None = None
    profile: _Values[StrictBool] | None = None
    meter: _Values[str] | None = None
    harness: _Values[str] | None = None
    prompt_tokens: _Values[StrictInt] | None = None
    output_tokens: _Values[StrictInt] | None = None
    performance_mode: _Values[PerformanceMode] | None = None
    shape: _Values[Any] | None = None


class RunPolicy(TomlTable):
    """The keys of a plan that say how long to wait, and when to give up. Times are held in seconds."""

    retries: StrictInt = Field(default=2, ge=0, le=100)
    set_aside_after: StrictInt = Field(default=3, ge=1)
    min_battery: StrictInt = Field(default=20, ge=0, le=100)
    cool_below_c: float | None = Field(default=None, strict=True, gt=0, lt=150)
    cool_down: float = 2 * 60
    charge_wait: float = 30 * 60
    device_wait: float = 5 * 60
    lock_wait: float = LOCK_WAIT_S
    timeout: float = 2 * 60
    deadline: float | None = None

    @field_validator("cool_down", "charge_wait", "device_wait", "lock_wait", "timeout", "deadline", mode="before")
    @classmethod
    def _parse_time(cls, time: Any, info: ValidationInfo) -> float:
        try:
            return seconds_of(time, "", may_be_zero=info.field_name not in ("timeout", "deadline"))
        except InputError as error:
            raise ValueError(error.hint) from error  # `validate` names the key and its line

    def method(self, settings: BenchSettings) -> Method:
        flags: dict[str, Any] = {key: value for key, value in settings.items() if key not in _NOT_OF_METHOD}
        method = parse_method(**flags)
        return replace(method, cool_below_c=self.cool_below_c, cool_down_s=self.cool_down, timeout_s=self.timeout)

    def deadline_of(self, method: Method) -> float:
        return self.deadline or _SPARE_S + self.cool_down + 2 * (method.duration_s or 0)


class _PlanFile(RunPolicy):
    bundles: Annotated[list[_Bundle], _as_list("path")] = Field(default=[])
    models: Annotated[list[_Model], _as_list("model")] = Field(default=[])
    profiles: _Values[str] | None = None
    devices: Annotated[list[_Devices], _as_list("on"), Field(min_length=1)] = Field(default=[_Devices(on="all")])
    tags: dict[str, _Values[str]] = Field(default={})
    settings: _Values[_Settings] = Field(default=[_Settings()])
    repeats: StrictInt = Field(default=ENOUGH_REPEATS, ge=1)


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


def read_plan(file: UserPath) -> LabPlan:
    path = user_path(file)
    table, folder = validate(_PlanFile, read_toml(path), path), path.parent
    with _name_plan_in_errors(path):
        if not table.bundles and not table.models:
            raise InputError("there is nothing to measure", 'add `bundles = ["out/NAME"]` or `models = ["NAME.onnx"]`')
        bundles = [(each.name, found) for each in table.bundles for found in _open_bundles(each, folder)]
        models = [(entry.name, _read_model(entry, folder)) for entry in table.models]
        plan = LabPlan(
            path=path,
            bundles={name: bundle for name, (_, bundle) in _name_entries(bundles, lambda found: found[0]).items()},
            models=_name_entries(models, lambda model: Path(model.arguments["model"]).with_suffix("")),
            devices=[
                (Selector.parse(row.on), [_find_profile(name, folder) for name in row.profile or table.profiles or ()])
                for row in table.devices
            ],
            groups={tag.casefold(): list(map(Selector.parse, members)) for tag, members in table.tags.items()},
            settings=_combine_settings(table.settings),
            repeats=table.repeats,
            policy=table,
        )
        for settings in plan.settings:
            plan.policy.method(settings)
            HarnessOptions.parse(str(settings.get("harness", "auto")), ())
    return plan


@contextmanager
def _name_plan_in_errors(path: Path) -> Iterator[None]:
    """The checks are shared with the command line, so their messages name flags where a plan has keys."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error.message}".replace("`--", "`"), error.hint.replace("`--", "`")) from error


def _open_bundles(entry: _Bundle, folder: Path) -> list[tuple[Path, AnyBundle]]:
    """Each with the path that names it. A pattern matches files if it ends in a model's suffix, or else bundles."""
    paths = [folder / user_path(entry.path)]
    if not paths[0].exists() and "*" in entry.path:
        of_files = is_ready_file(entry.path)
        pattern = user_path(entry.path) / ("" if of_files else MANIFEST)
        paths = [folder / found for found in sorted(glob.glob(str(pattern), root_dir=folder))]  # noqa: PTH207 - may be absolute
        if not paths:
            message = f"no {'file' if of_files else 'bundle'} matches `{folder / user_path(entry.path)}`"
            raise InputError(message, "paths start at the plan's folder")
    samples = folder / user_path(entry.samples) if entry.samples else None
    options = ReadyOptions(
        shape=entry.shape or (), signature=entry.signature, samples=samples, accelerator=entry.accelerator
    )
    opened = [(path, open_model(path, options)) for path in paths]
    return [
        (path.parent.resolve() / path.name if is_ready_file(path) else each.path.resolve(), each)
        for path, each in opened
    ]


def _read_model(entry: _Model, folder: Path) -> PlannedModel:
    if entry.output or entry.require:
        raise InputError(f"a model takes no `{'output' if entry.output else 'require'}` here", "remove it")
    if isinstance(entry.device, list):
        raise InputError("a model takes one `device` here", "leave it out, and each device's own profile is used")
    arguments = arguments_of(entry, folder)
    arguments.pop("name", None)
    arguments.pop("device", None)
    if not arguments["model"].startswith(("example:", "hf://")) and not Path(arguments["model"]).exists():
        raise InputError(f"there is no model at `{arguments['model']}`", "paths start at the plan's folder")
    return PlannedModel(arguments, entry.device and _find_profile(entry.device, folder))


def _find_profile(name: str, folder: Path) -> str:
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


def _combine_settings(tables: list[_Settings]) -> list[BenchSettings]:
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
    """One spelling for a time or a shape, or `60s` would not compare with `1m`."""
    if key == "shape":
        return _normalise_shape(value)
    return f"{seconds_of(value, key):g}s" if key in ("duration", "sustained") else value


def _normalise_shape(value: Any) -> str:
    """Text as `--shape` takes it, or a table of inputs' shapes. Gives that flag's values, as a shell splits them."""
    texts = [f"{name}={sizes}" for name, sizes in sorted(value.items())] if isinstance(value, dict) else [value]
    found = [
        re.fullmatch(r"(.*=)?([^=]*\d[^=]*)", text, re.DOTALL) if isinstance(text, str) else None for text in texts
    ]
    if not found or not all(found):
        hint = 'write `"1x3x224x224"`, or for several inputs `{ ids = "1x64", mask = "1x64" }`'
        raise InputError(f"`shape` cannot be {value!r}", hint)
    shapes = ((each[1] or "", tuple(map(int, re.findall(r"\d+", each[2])))) for each in found if each)
    return shlex.join(name + shape_text(sizes) for name, sizes in shapes)
