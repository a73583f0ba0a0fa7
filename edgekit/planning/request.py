"""What the user asks of `convert` or `check`. Each field is a flag of the command, and a keyword of the function."""

import math
import os
from collections import Counter
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, cast, get_args

from edgekit.bundle.language import GgufQuantization, LanguageTarget
from edgekit.converters.base import Candidate
from edgekit.device_profiles import Profile, load_profile
from edgekit.errors import InputError
from edgekit.language.options import FLAGS, wants_language
from edgekit.paths import Paths
from edgekit.planning.candidates import check_choice, list_candidates
from edgekit.ready.matching import MatchOption
from edgekit.samples import ClassNamesOption, LabelsOption, Numbers, PreprocessingOptions, SamplesOption
from edgekit.source.flags import CapacityOption, ConstOption, InputRangeOption, NamesOption, ShapeOption, StateOption
from edgekit.targets import Accelerator, Target
from edgekit.tasks.base import Gate
from edgekit.verification.evaluators.metric import Goal, MetricOption, parse_drop, plan_goal
from edgekit.verification.gates import USUAL_FLOOR_DB
from edgekit.vocabulary import Auto, Channels, GoldenInput, Interpolation, Io, Objective, Pixels, Precision, TaskName

if TYPE_CHECKING:
    import torch

_MOST_SHOWN = 32

ModelOption: TypeAlias = "str | os.PathLike[str] | torch.nn.Module | torch.export.ExportedProgram"


@dataclass(frozen=True, kw_only=True)
class _CommonOptions:
    model: ModelOption = field(kw_only=False)
    device: Paths
    target: Target | LanguageTarget | Auto = "auto"
    accelerator: Accelerator | Auto = "auto"
    precision: Precision | GgufQuantization | Auto = "auto"
    context: int | None = None
    io: Io = "original"
    shape: ShapeOption = ()
    const: ConstOption = ()
    max_detections: int | None = None
    capacity: CapacityOption = ()
    samples: SamplesOption | None = None
    inputs: NamesOption = ()
    outputs: NamesOption = ()
    signature: str | None = None
    image_input: str | None = None
    channels: Channels | None = None
    pixels: Pixels | None = None
    mean: Numbers | None = None
    std: Numbers | None = None
    rules_only: bool = False
    precompile: bool | None = None  # None leaves it to the package budget

    @property
    def has_one_device(self) -> bool:
        """As opposed to a list, even of one."""
        return isinstance(self.device, str | os.PathLike)

    @cached_property
    def profiles(self) -> list[Profile]:
        names = [self.device] if isinstance(self.device, str | os.PathLike) else self.device
        if not (profiles := [load_profile(name) for name in names]):
            raise InputError("no device was named", "add `--device NAME`; `edgekit devices` lists the names")
        if twice := [name for name, count in Counter(each.name.lower() for each in profiles).items() if count > 1]:
            raise InputError(f"two devices are named `{twice[0]}`, and would share a folder", "drop or rename one")
        return profiles

    def candidates_for(self, profile: Profile) -> list[Candidate]:
        target, precision = cast(Target, self.target), cast(Precision, self.precision)
        return list_candidates(profile, target, precision, self.io, self.accelerator)

    @property
    def steers_route(self) -> bool:
        """The user has a route in mind, so the profile's order holds even for a small model."""
        return {self.target, self.accelerator, self.precision} != {"auto"} or self.precompile is not None

    def is_given(self, name: str) -> bool:
        """A flag that is off asks nothing."""
        value, default = getattr(self, name), next(each.default for each in fields(self) if each.name == name)
        return value is not False and (type(value) is not type(default) or value != default)

    def names_language_model(self, language_flags: tuple[str, ...] = FLAGS) -> bool:
        """Raises InputError for an option that is for the other kind of model."""
        given = (each.name for each in fields(self) if each.name not in language_flags and self.is_given(each.name))
        return wants_language(self.model, given, self.target, self.context)


@dataclass(frozen=True, kw_only=True)
class CheckRequest(_CommonOptions):
    device: Paths = ()  # with `against`, it only gives the accuracy floor
    require: Literal["full"] | None = None
    against: str | os.PathLike[str] | None = None  # the original of `model`, which is then a ready file
    match: MatchOption = ()
    min_sqnr: float | None = None

    def __post_init__(self) -> None:
        if self.require not in (None, "full"):
            raise InputError(f"`{self.require}` is not a value of `--require`", "the only one is `full`")
        if self.against is None and (flag := next(filter(self.is_given, ("match", "min_sqnr")), None)):
            raise InputError(f"`--{flag.replace('_', '-')}` needs the original", "add `--against ORIGINAL.onnx`")
        if self.is_given("device") and not self.has_one_device:  # the settings may list several
            raise InputError("`check` takes one device", "name it with `--device`")

    @property
    def preprocessing(self) -> PreprocessingOptions:
        return PreprocessingOptions(None, self.channels, self.pixels, self.mean, self.std, None, self.image_input)


@dataclass(frozen=True, kw_only=True)
class ConvertRequest(_CommonOptions):
    example_inputs: Any = field(default=None, kw_only=False)
    output: str | os.PathLike[str] | None = None
    state: StateOption = ()
    input_range: InputRangeOption = ()
    class_names: ClassNamesOption | None = None
    task: TaskName | None = None
    tokenizer: str | os.PathLike[str] | None = None
    max_tokens: int | None = None
    language: str | None = None
    layout: str | None = None
    min_score: float | None = None
    show_samples: int | None = None
    resize: str | None = None
    interpolation: Interpolation | None = None
    sample_rate: int | None = None
    min_sqnr: float | None = None
    labels: LabelsOption | None = None
    metric: MetricOption | None = None
    max_drop: float | str | None = None
    golden: GoldenInput = "synthetic"
    simulate: int | None = None
    dump: str | os.PathLike[str] | None = None
    on: str | None = None
    optimize: Objective | None = None
    threads: int = 1
    duration: float | str | None = None
    meter: str = "auto"
    harness: str = "auto"
    libraries: Paths = ()

    @property
    def steers_route(self) -> bool:
        return super().steers_route or self.simulate is not None or self.optimize is not None

    @cached_property
    def goal(self) -> Goal | None:
        return plan_goal(self.metric, self.labels is not None, self.max_drop)

    @cached_property
    def preprocessing(self) -> PreprocessingOptions:
        return PreprocessingOptions(
            self.resize,
            self.channels,
            self.pixels,
            self.mean,
            self.std,
            self.sample_rate,
            self.image_input,
            self.interpolation,
        )

    def floor_for(self, profile: Profile) -> float:
        """In dB of SQNR. The profile's floor only stands in for the user's own metric."""
        if self.min_sqnr is not None:
            return self.min_sqnr
        return -math.inf if self.goal else profile.accuracy.min_sqnr_db

    def check_graph_options(self) -> None:
        """Raises InputError for those that are wrong whatever the model."""
        if self.min_sqnr is not None and not math.isfinite(self.min_sqnr):
            raise InputError(f"`--min-sqnr` cannot be {self.min_sqnr}", "give a number of decibels, such as 30")
        if self.simulate is not None and self.simulate < 0:
            raise InputError(f"`--simulate` cannot be {self.simulate}", "give a number of samples, or 0 for none")
        if self.rules_only and (self.precompile or self.simulate):
            raise InputError("`--precompile` and `--simulate` need the tools that `--rules-only` shuts out", "drop one")
        if self.task is not None:
            check_choice("task", self.task, get_args(TaskName))
        if self.max_tokens is not None and self.max_tokens < 1:
            raise InputError(f"`--max-tokens` cannot be {self.max_tokens}", "give a number such as 128")
        if self.show_samples is not None and (self.samples is None or not 0 < self.show_samples <= _MOST_SHOWN):
            raise InputError(f"`--show-samples` shows from 1 to {_MOST_SHOWN} of `--samples`", "give both, or drop it")
        if self.min_score is not None and not 0 < self.min_score < 1:
            raise InputError(f"`--min-score` cannot be {self.min_score}", "give a number between 0 and 1")
        if self.optimize is not None:
            check_choice("optimize", self.optimize, get_args(Objective))
        if self.optimize in ("latency", "energy") and not self.on:
            raise InputError(f"`--optimize {self.optimize}` measures on a device", "add `--on`, such as `--on adb`")
        if self.on and len(self.profiles) > 1:
            raise InputError("`--on` measures for one `--device`", "convert for each device by itself")


@dataclass(frozen=True, kw_only=True)
class PartRequest(ConvertRequest):
    """For one of a task's models."""

    gate: Gate | None = None
    exact: bool = False  # it is to run in fp32 on the CPU
    stricter_db: float = 0

    @property
    def _uses_gate(self) -> bool:
        return bool(self.gate) and self.samples is not None and self.labels is None and self.metric is None

    @cached_property
    def goal(self) -> Goal | None:
        if not (self.gate and self._uses_gate):
            return super().goal
        max_drop = self.gate.max_drop if self.max_drop is None else parse_drop(self.max_drop)
        return Goal(self.gate.name, self.gate.measure, max_drop, needs_no_labels=True)

    def floor_for(self, profile: Profile) -> float:
        if self.min_sqnr is not None:
            return self.min_sqnr
        if self.gate and self._uses_gate:  # a profile of the user's that asks for more is heeded
            return self.gate.floor_db + profile.accuracy.min_sqnr_db - USUAL_FLOOR_DB + self.stricter_db
        return super().floor_for(profile) + self.stricter_db
