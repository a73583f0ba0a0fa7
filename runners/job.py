"""One job for a harness: what it is told, and what it answers."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from edgekit.runners.harnesses import Harness
from edgekit.runners.protocol import ELEMENT_TYPES, Probe, Record
from edgekit.runners.runtimes.session import Setup
from edgekit.tensors import Array, Tensors

_LOCK = "edgekit-device.lock"


@dataclass(frozen=True)
class Timing:
    """It runs for `least_s`, and on until `least_runs` unless that takes more than `most_s`."""

    least_s: float
    least_runs: int
    most_s: float
    warm_s: float
    idle_s: float = 0  # before and after, for a meter's baseline


@dataclass(frozen=True)
class Server:
    """A vendor's program that runs the model, and the HTTP requests that take the place of calls."""

    name: str
    arguments: Sequence[str]  # the program's path first; the harness puts a free port in place of the last
    settings: Mapping[str, str]  # of its environment
    unset: str  # it inherits no variable that begins so
    ready: bytes  # is repeated until it succeeds
    requests: Sequence[bytes]  # as a job's frames
    timed: bytes

    def records(self) -> Iterator[Record]:
        bodies = {
            "argument": map(str.encode, self.arguments),
            "setting": (f"{name}={value}".encode() for name, value in self.settings.items()),
            "unset": [self.unset.encode()],
            "ready": [self.ready],
            "request": self.requests,
            "timed": [self.timed],
        }
        return (Record(kind, 0, body) for kind, each in bodies.items() for body in each)


@dataclass(frozen=True)
class Job:
    setup: Setup
    frames: Sequence[Tensors]  # in the runtime's terms; they run in order, before the timing and again after it
    patience_s: float  # for any one step
    timing: Timing | None = None
    cpus: Sequence[int] = ()
    probes: Sequence[Probe] = ()
    profile_runs: int = 0
    server: Server | None = None

    def records(self, id: str, harness: Harness, files: Sequence[str], scratch: str) -> Iterator[Record]:
        """`files` and `scratch` are paths on the device."""
        setup, engine, timing = self.setup, self.setup.engine, self.timing or Timing(0, 0, 0, 0)
        texts = {
            "id": [id],
            "target": [setup.target],
            "file": files,
            "entry": [setup.entry],
            "library": harness.libraries,
            "library_folder": [harness.library_folder],
            "accelerator": [engine.accelerator],
            "option": [part for pair in engine.options.items() for part in pair],
            "profile_folder": [scratch if self.profile_runs else None],
            "lock": [f"{scratch}/{_LOCK}"],
        }
        numbers = {
            "threads": engine.threads,
            "half": engine.half,
            "cpus": sum(1 << cpu for cpu in set(self.cpus)),
            "frames": len(self.frames),
            "least_runs": timing.least_runs,
            "profile_runs": self.profile_runs,
            "patience_s": self.patience_s + 5,  # the host gives up first, and can say why
            **{f"{name}_ns": getattr(timing, f"{name}_s") * 1e9 for name in ("least", "most", "warm", "idle")},
        }
        yield from (
            Record(kind, 0, text.encode()) for kind, values in texts.items() for text in values if text is not None
        )
        yield from (Record(kind, int(number)) for kind, number in numbers.items())
        for kind, side in (("input", setup.inputs), ("output", setup.outputs)):
            for name, spec in side.items():
                sizes = "".join(f"{size} " for size in spec.shape)
                yield Record(kind, ELEMENT_TYPES[spec.dtype.name], f"{sizes}:{name}".encode())
        inputs, outputs = list(setup.inputs), list(setup.outputs)
        for output, name in setup.states.items():
            yield Record("state", outputs.index(output), str(inputs.index(name)).encode())
        for number, frame in enumerate(self.frames):
            for name, array in frame.items():
                yield Record("feed", number * len(inputs) + inputs.index(name), array.tobytes())
        yield from (probe.record(number) for number, probe in enumerate(self.probes))
        yield from self.server.records() if self.server else ()
        yield Record("go")


@dataclass
class Outcome:
    setup: Setup
    records: dict[str, list[Record]] = field(default_factory=lambda: defaultdict(list))
    clock_offset_s: float = float("inf")  # what to add to the device's clock to get this machine's

    def number(self, kind: str) -> int | None:
        return next((record.number for record in self.records[kind]), None)

    def results(self) -> list[list[Array]]:
        """The outputs of each frame that ran."""
        specs = list(self.setup.outputs.values())
        arrays = [np.frombuffer(record.body, specs[record.number].dtype) for record in self.records["result"]]
        return [arrays[start : start + len(specs)] for start in range(0, len(arrays), len(specs))]

    def call_times(self, kind: str) -> Array:
        """A row a call, in seconds: its start, and then how long its input, inference and output took."""
        return np.frombuffer(self.records[kind][0].body, np.int64).reshape(-1, 4) / 1e9

    def span(self, phase: str) -> tuple[float, float]:
        """From its beginning to that of whatever came next, in seconds on the device."""
        marks = sorted(self.records["phase"] + self.records["end"], key=lambda record: record.time_ns)
        inside = [index for index, record in enumerate(marks) if record.text == phase]
        return marks[inside[0]].time_ns / 1e9, marks[inside[-1] + 1].time_ns / 1e9

    def samples(self, probe: int) -> list[tuple[float, bytes]]:
        return [(record.time_ns / 1e9, record.body) for record in self.records["sample"] if record.number == probe]
