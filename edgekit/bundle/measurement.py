"""The schema of one measurement on a device or a server, as `bench --json` prints it."""

from typing import Any, Literal

from pydantic import model_validator

from edgekit.documents import JsonRecord
from edgekit.targets import ACCELERATORS, Accelerator, Target
from edgekit.vocabulary import PerformanceMode, Precision

Protocol = Literal["openai", "kserve"]
KeptAwake = Literal["wake lock", "usb", "key events"]

FORMAT_VERSION = 1
_MOST_OPERATORS = 10


def ms_text(ms: float) -> str:
    return f"{ms:,.0f} ms" if ms >= 1000 else f"{ms:.4g} ms" if ms >= 0.1 else f"{ms * 1e3:.3g} µs"


class Device(JsonRecord):
    """Of a server, only the address is known."""

    name: str  # as `--on` takes it
    os: str
    os_version: str = ""
    machine: str  # as `uname -m` says, with arm64 as aarch64
    libc: Literal["bionic", "glibc", "other"]
    model: str = ""
    soc: str = ""
    cores: int | None = None
    cpu_features: tuple[str, ...] = ()
    ram_mb: int | None = None
    build: str = ""  # Android's fingerprint, or the kernel's release

    def __str__(self) -> str:
        facts = (self.model, self.soc, f"{self.os} {self.os_version}".strip(), self.machine)
        return f"{self.name} ({', '.join(filter(None, facts))})" if any(facts) else self.name


class Latency(JsonRecord):
    """The spread of a time over the runs."""

    p50: float
    p90: float
    p99: float
    mean: float
    runs: int
    p50_interval: tuple[float, float] | None = None  # at 95%, within this one session
    histogram: tuple[tuple[float, float], ...] = ()  # each bin's lower edge, and its share of the runs

    def __str__(self) -> str:
        interval = " (95% within {} to {})".format(*map(ms_text, self.p50_interval)) if self.p50_interval else ""
        tail = f"p90 {ms_text(self.p90)}, p99 {ms_text(self.p99)}"
        return f"p50 {ms_text(self.p50)}{interval}, {tail}; {self.runs:,} runs"


class StageTimes(JsonRecord):
    """The median of each part of a call. A GPU may finish its work only while the outputs are read."""

    input: float
    inference: float
    output: float

    def __str__(self) -> str:
        return ", ".join(f"{name} {ms_text(ms)}" for name, ms in self)


class Power(JsonRecord):
    meter: str
    covers: str
    watts: float  # the mean while the model ran
    idle_watts: float
    uncertainty_mj: float  # of `energy_mj`, at 95%, without the sensor's own error
    seconds: float


class Conditions(JsonRecord):
    start_c: float | None = None  # the hottest sensor
    end_c: float | None = None
    cooled: bool | None = None  # false if it was still cooling, or throttled, when the wait ran out
    waited_s: float = 0
    battery_percent: int | None = None
    kept_awake: KeptAwake | None = None  # how, on a phone
    screen_on: bool | None = None  # a phone may allow other clocks and cores while it is

    def describe_screen(self) -> str:
        screen = self.screen_on is not None and f"screen {'on' if self.screen_on else 'off'}"
        means = {"wake lock": "a wake lock", "usb": "its USB link"}.get(self.kept_awake or "", self.kept_awake)
        return ", ".join(part for part in (screen, means and f"kept awake by {means}") if part)


class Window(JsonRecord):
    second: float  # at which it begins
    p50_ms: float
    temperature_c: float | None = None
    clock_mhz: float | None = None  # of the fastest core


class Sustained(JsonRecord):
    windows: tuple[Window, ...]
    slowdown: float  # the last tenth's latency over the first's
    throttled_at_s: float | None = None
    throttling_sign: str | None = None

    def __str__(self) -> str:
        began = "no throttling seen"
        if self.throttled_at_s is not None:
            began = f"throttling began at {self.throttled_at_s:.0f} s ({self.throttling_sign})"
        hottest = max((window.temperature_c for window in self.windows if window.temperature_c), default=None)
        heat = f", at up to {hottest:.0f} °C" if hottest else ""
        return f"{began}; the end takes {self.slowdown:.2f} of the start's time{heat}"

    def timeline(self) -> list[tuple[str, str]]:
        """About a dozen of the windows, as labelled lines."""
        lines = []
        for window in self.windows[:: max(len(self.windows) // 12, 1)]:
            sensors = (("  {:.1f} °C", window.temperature_c), ("  {:.0f} MHz", window.clock_mhz))
            readings = "".join(form.format(value) for form, value in sensors if value)
            lines.append((f"{window.second:6.1f} s", f"{ms_text(window.p50_ms):>10}{readings}"))
        return lines


class ProfiledOperator(JsonRecord):
    name: str
    type: str
    ms: float


class OperatorProfile(JsonRecord):
    operators: tuple[ProfiledOperator, ...]  # the slowest first
    shares: dict[str, float]  # of the time: `compute`, `memory` and `dispatch`
    bound_by: Literal["compute", "memory", "dispatch"]

    def findings(self) -> list[tuple[str, str]]:
        shares = ", ".join(f"{name} {share:.0%}" for name, share in self.shares.items())
        total = sum(operator.ms for operator in self.operators) or 1
        return [("bound by", f"{self.bound_by}, as inferred from the operators' times ({shares})")] + [
            ("operator", f"{operator.ms / total:5.1%}  {ms_text(operator.ms):>10}  {operator.type}  {operator.name}")
            for operator in self.operators[:_MOST_OPERATORS]
        ]


class GoldenResult(JsonRecord):
    """The golden sample on the device, at its worst: before or after the timing, and over the outputs."""

    sqnr_db: float | None = None
    agreement: float | None = None

    def __str__(self) -> str:
        forms = (("{:.1f} dB SQNR", self.sqnr_db), ("{:.2%} of integers equal", self.agreement))
        return ", ".join(["right", *(form.format(figure) for form, figure in forms if figure is not None)])


class Generation(JsonRecord):
    """A language model's answers. Each run reads a prompt that is in no cache, and then writes."""

    prompt_tokens: float | None = None  # of one run: the mean, as the engine counted them
    output_tokens: float
    first_token_ms: Latency  # from giving the prompt
    per_token_ms: Latency | None = None  # each run's mean time for an output token after the first
    tokens_per_second: float | None = None  # of one answer: the inverse of `per_token_ms.p50`
    energy_per_token_mj: float | None = None  # `energy_mj` over `output_tokens`, so with its share of the prompt

    def findings(self) -> list[tuple[str, str]]:
        prompt = "" if self.prompt_tokens is None else f"{self.prompt_tokens:,.0f} in and "
        speed = f"; {self.tokens_per_second:.4g} a second" if self.tokens_per_second else ""
        return [
            ("tokens", f"{prompt}{self.output_tokens:,.0f} out{speed}"),
            ("first token", str(self.first_token_ms)),
            ("each token", str(self.per_token_ms or "not measured")),
        ]


class Serving(JsonRecord):
    """A server's work for all clients together. Only requests that succeeded count in times and rates."""

    protocol: Protocol
    model: str  # the server's name for it
    model_version: str | None = None
    concurrency: int
    requests: int  # with those that failed
    seconds: float
    requests_per_second: float
    tokens_per_second: float | None = None  # of output
    errors: dict[str, int]  # failed requests, by kind

    def findings(self) -> list[tuple[str, str]]:
        tokens = f" and {self.tokens_per_second:.4g} tokens" if self.tokens_per_second else ""
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in self.errors.items())
        return [
            ("served as", self.model + (f", version {self.model_version}" if self.model_version else "")),
            ("throughput", f"{self.requests_per_second:.4g} requests{tokens} a second, {self.concurrency} at a time"),
            ("errors", f"{sum(self.errors.values()):,} of {self.requests:,} requests" + f": {kinds}" * bool(kinds)),
        ]


class AnswerTime(JsonRecord):
    """Of a task, from the raw input to the answer, in the Python runtime on this machine's CPU."""

    first_ms: float  # with the loading of its models
    median_ms: float
    fastest_ms: float
    runs: int

    def __str__(self) -> str:
        spread = f"fastest {ms_text(self.fastest_ms)}, first {ms_text(self.first_ms)}"
        return f"{ms_text(self.median_ms)} median of {self.runs} ({spread}), from Python on the CPU"


class Measurement(JsonRecord):
    """A figure that was not measured is None, and so is a fact that a server does not tell."""

    format_version: int = FORMAT_VERSION
    basis: Literal["measured"] = "measured"
    model: str
    model_sha256: str | None  # of the files that ran
    target: Target | Literal["gguf"] | None
    precision: str | None  # a `Precision`, or for gguf llama.cpp's name for the quantization
    shapes: dict[str, tuple[int, ...]]
    device: Device
    harness: Literal["native", "python", "llama.cpp", "http"]
    runtime: str
    accelerator: Accelerator | None  # the one that really ran
    accelerated_share: float | None = None  # of the operators, where the runtime tells
    performance_mode: PerformanceMode | None = None  # of an NPU that has such modes
    arithmetic: Precision | None
    threads: int | None
    cpus: tuple[int, ...] | None = None
    golden: GoldenResult | None
    golden_reference: str | None = None  # for a ready file: the CPU run that stands in for an original
    load_ms: float | None = None  # with the runtime's library
    first_ms: float | None = None
    latency_ms: Latency | None = None  # of a whole call, with its copies in and out; or of a whole answer
    generation: Generation | None = None
    serving: Serving | None = None
    stages_ms: StageTimes | None = None
    peak_memory_mb: float | None = None  # resident, above the harness's own; a driver's memory is not seen
    energy_mj: float | None = None  # for one inference or one answer, above idle
    power: Power | None = None
    energy_not_measured: str | None = None  # why
    conditions: Conditions = Conditions()
    sustained: Sustained | None = None
    profile: OperatorProfile | None = None
    first_stage: "Measurement | None" = None  # of a bundle that has one; every other figure is then the main stage's
    before: "dict[str, Measurement] | None" = None  # a task's other models; every other figure is then the last one's
    answer_ms: AnswerTime | None = None
    notes: tuple[str, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _fill_in_mode(cls, fields: Any) -> Any:
        """A measurement that was stored without the key left the NPU in its vendor's default mode."""
        described = isinstance(fields, dict) and ACCELERATORS.get(str(fields.get("accelerator")))
        return {"performance_mode": "default"} | fields if described and described.has_performance_mode else fields

    @property
    def mode_text(self) -> str:
        return f"{self.performance_mode} mode" if self.performance_mode else ""

    @property
    def build(self) -> str:
        mode = f" in {self.mode_text}" * bool(self.performance_mode)
        return "as served" if self.serving else f"{self.target} {self.precision} on {self.accelerator}{mode}"

    @property
    def verdict(self) -> str:
        return f"{self.build}, measured on {self.device}"

    def findings(self) -> list[tuple[str, str]]:
        start, end = self.conditions.start_c, self.conditions.end_c
        starts = (("load", self.load_ms), ("first call", self.first_ms))
        lines = {
            "golden": self.golden and self._golden_text(self.golden),
            "latency": self.latency_ms or "withheld",
            **dict(self.generation.findings() if self.generation else ()),
            **dict(self.serving.findings() if self.serving else ()),
            "first stage": self.first_stage and self.first_stage._stage_text(),
            **{name: other._stage_text() for name, other in (self.before or {}).items()},
            "answer": self.answer_ms,
            "stages": self.stages_ms,
            "start": ", ".join(f"{step} {ms_text(ms)}" for step, ms in starts if ms),
            "memory": f"{self.peak_memory_mb:.1f} MB at the peak" if self.peak_memory_mb else "not measured",
            "energy": self._energy_text(),
            "heat": start and end and f"{start:.1f} °C before, {end:.1f} °C after",
            "phone": self.conditions.describe_screen(),
            "sustained": self.sustained,
            "ran in": self.runtime if self.serving else self._engine_text(),
        }
        rows = [(label, str(text)) for label, text in lines.items() if text]
        return rows + (self.profile.findings() if self.profile else [])

    def _golden_text(self, golden: GoldenResult) -> str:
        text = "right" if self.generation else str(golden)
        return text.replace("right", f"as in {self.golden_reference}") if self.golden_reference else text

    def _stage_text(self) -> str:
        where = "on the CPU" if self.accelerator == "cpu" else f"on {self.accelerator}"
        memory = self.peak_memory_mb and f"{self.peak_memory_mb:.1f} MB at the peak"
        energy = self.energy_mj and f"{self.energy_mj:.4g} mJ"
        return "; ".join(str(part) for part in (where, self.golden, self.latency_ms, memory, energy) if part)

    def _engine_text(self) -> str:
        cpus = f" on CPUs {', '.join(map(str, self.cpus))}" if self.cpus else ""
        parts = (
            self.runtime,
            self.harness in ("native", "python") and f"{self.harness} harness",
            self.mode_text,
            self.arithmetic and f"{self.arithmetic} floats",
            f"{self.threads or 'its own choice of'} thread{'s' * (self.threads != 1)}{cpus}",
            self.accelerated_share is not None and f"{self.accelerated_share:.0%} of operators accelerated",
        )
        return ", ".join(part for part in parts if part)

    def _energy_text(self) -> str:
        if not (power := self.power):
            return f"not measured: {self.energy_not_measured}"
        each = "an inference"
        if self.generation and self.generation.energy_per_token_mj is not None:
            each = f"an answer, or {self.generation.energy_per_token_mj:.4g} mJ a token"
        return (
            f"{self.energy_mj:.4g} ± {power.uncertainty_mj:.2g} mJ {each}; {power.watts:.3g} W against "
            f"{power.idle_watts:.3g} W idle, for {power.covers}, by {power.meter}"
        )
