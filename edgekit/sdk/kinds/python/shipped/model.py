"""An open model: the tier and processor that suit this machine, its sizes, and its state."""

import json
import os
import sys
import threading
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from edgekit.bundle.signature import ModelFiles, Port
from edgekit.errors import EdgekitError, InputError, MachineError, RefusedError
from edgekit.isolation import ENVIRONMENT
from edgekit.reference.golden import GoldenCheck, Outcome, worst_of
from edgekit.runners.runtimes import load
from edgekit.runners.runtimes.session import Engine, Session
from edgekit.runners.signature import feed_of, results_of, setup_of
from edgekit.sdk.kinds.python.shipped.pictures import Prepared, prepared
from edgekit.targets import describe_target
from edgekit.tensors import Array, Shape, Tensors, cast_exactly, shape_text

Processor = Literal["npu", "gpu", "cpu"]
Way = dict[str, Any]


class Status(NamedTuple):
    """What runs a model."""

    tier: str
    runtime: str
    precision: str
    accelerator: str
    processor: Processor
    half_precision: bool
    skipped: tuple[str, ...]  # each faster way that failed, with the reason


class Golden(NamedTuple):
    """The golden sample at its worst: over float outputs, and over integer ones."""

    sqnr_db: float | None
    agreement: float | None


@dataclass(frozen=True)
class _Instance:
    """The model at one size."""

    files: ModelFiles
    record: dict[str, Any]
    exact: bool  # it stores and computes in fp32
    session: Session
    status: Status

    def zeros(self) -> Tensors:
        fed_back = {state.input for state in self.files.states or ()}
        return {port.name: np.zeros(port.shape, port.dtype) for port in self.files.inputs if port.name in fed_back}

    def run(self, inputs: Tensors) -> Tensors:
        return results_of(self.files, self.session(feed_of(self.files, self.zeros() | inputs)))


class Model:
    """What every model has. Its calls take turns, so threads may share one."""

    labels: ClassVar[tuple[str, ...]]
    _folder: ClassVar[Path]
    _card: ClassVar[dict[str, Any]]
    _sizes: ClassVar[list[ModelFiles]]

    def __init_subclass__(cls, folder: Path | None = None, number: int = 0) -> None:
        if folder:
            cls._folder, cls._card = folder, json.loads((folder / "cards.json").read_bytes())[number]
            cls._sizes = [ModelFiles(**size["model"]) for size in cls._card["ways"][0]["sizes"]]
            cls.labels = tuple(cls._card["labels"])

    def __init__(
        self,
        *,
        processors: Collection[Processor] = ("npu", "gpu", "cpu"),
        threads: int = 1,
        full_precision: bool = False,
        unchecked: bool = False,
        tier: str | None = None,
    ) -> None:
        """`full_precision` avoids fp16, and `unchecked` trusts an accelerator without running the golden sample."""
        ways = [way for way in self._card["ways"] if way["processor"] in processors and tier in (None, way["tier"])]
        if not ways:
            known = ", ".join(f"`{way['tier']}` on the {way['processor']}" for way in self._card["ways"])
            raise InputError("no tier has the name and the processors that were asked for", f"there are {known}")
        lacking = [max(way["least_ram_mb"] - _ram_mb(), 0) for way in ways]
        self._ways = [way for way, lack in zip(ways, lacking, strict=True) if lack == min(lacking)]
        self._threads, self._full_precision, self._unchecked = threads, full_precision, unchecked
        for name in filter(lambda name: "TELEMETRY" in name, ENVIRONMENT):
            os.environ.setdefault(name, ENVIRONMENT[name])
        self._lock = threading.Lock()
        self._state: Tensors = {}
        self._now = self._start_best(0)
        self._instances = {0: self._now}

    @property
    def status(self) -> Status:
        """What runs the model at the size that was last used, and why nothing faster does."""
        return self._now.status

    def self_test(self) -> Golden:
        """Run the golden sample at every size. Raises ModelError if it comes out wrong."""
        with self._lock:
            found = [
                self._check(self._instances.get(size) or self._start_best(size)) for size in range(len(self._sizes))
            ]
        worst = worst_of(found)
        return Golden(worst.sqnr_db, worst.agreement)

    def _reset(self) -> None:
        with self._lock:
            self._state = {}

    def _run(self, *given: object) -> list[Array]:
        inputs = {port.name: _cast(port, value) for port, value in zip(_visible(self._sizes[0]), given, strict=True)}
        shapes = {name: array.shape for name, array in inputs.items()}
        size = next((at for at, files in enumerate(self._sizes) if _shapes(files) == shapes), None)
        if size is None and not self._is_in_range(shapes):
            *known, got = (
                " and ".join(map(shape_text, each.values())) for each in (*map(_shapes, self._sizes), shapes)
            )
            spans = "".join(
                ", or axis {axis} of `{input}` from {low} to {high} by {step}".format(**span)
                for span in self._card["ranges"]
            )
            raise InputError(f"the model takes {', or '.join(known)}{spans}; not {got}")
        with self._lock:
            if size and size not in self._instances:
                self._instances[size] = self._start_best(size)
            self._now = now = self._instances[size or 0]
            if size is None:
                now = replace(now, files=self._opened(now.record["model"], shapes))
            for name in inputs.keys() & now.record["accepted"]:
                _check_range(inputs[name], *now.record["accepted"][name])
            for name, zeros in now.zeros().items():
                if (state := self._state.get(name, zeros)).size != zeros.size:
                    raise InputError(f"`{name}` differs between these sizes", "call `reset()` first")
                inputs[name] = state.reshape(zeros.shape)
            results = now.run(inputs)
            self._state = {state.input: results.pop(state.output) for state in now.files.states or ()}
        return list(results.values())

    def _is_in_range(self, shapes: dict[str, Shape]) -> bool:
        allowed: dict[str, list[Collection[int]]] = {
            name: [[side] for side in shape] for name, shape in _shapes(self._sizes[0]).items()
        }
        for span in self._card["ranges"]:
            allowed[span["input"]][span["axis"]] = range(span["low"], span["high"] + 1, span["step"])
        return all(
            len(shape) == len(allowed[name])
            and all(side in sides for side, sides in zip(shape, allowed[name], strict=True))
            for name, shape in shapes.items()
        )

    def _opened(self, record: dict[str, Any], shapes: dict[str, Shape]) -> ModelFiles:
        """For a size within a range. Only the runtime can tell the shapes of the outputs that vary."""
        courses = zip(*(files.outputs for files in self._sizes), strict=True)
        unknown = {ports[0].name: (-1,) for ports in courses if len({port.shape for port in ports}) > 1}

        def reshaped(port: dict[str, Any], shape: Shape | None) -> dict[str, Any]:
            same = shape in (None, tuple(port["shape"]))
            return port if same else port | {"shape": shape, "runtime": port["runtime"] | {"shape": shape}}

        changed = dict(record)
        changed["inputs"] = [reshaped(port, shapes.get(port["name"])) for port in record["inputs"]]
        changed["outputs"] = [reshaped(port, unknown.get(port["name"])) for port in record["outputs"]]
        return ModelFiles(**changed)

    @classmethod
    def _prepare(cls, picture: object) -> Prepared:
        sizes = zip(cls._card["images"], cls._sizes, strict=True)
        return prepared(
            picture,
            [(steps, port.spec) for steps, size in sizes for port in size.inputs if port.name == steps["input"]],
        )

    def _start_best(self, size: int) -> _Instance:
        skipped: list[str] = []
        for way in self._ways:
            try:
                return self._start(way, size, tuple(skipped))
            except Exception as error:  # noqa: BLE001 - each vendor raises its own
                reason = error.message if isinstance(error, EdgekitError) else str(error)
                skipped.append(f"{way['tier']} on {way['engine']['accelerator']}: {reason}")
        raise MachineError("\n".join(skipped))

    def _start(self, way: Way, size: int, skipped: tuple[str, ...]) -> _Instance:
        record, half = way["sizes"][size], way["engine"]["half"] and not self._full_precision
        files, engine = (
            ModelFiles(**record["model"]),
            Engine(**way["engine"] | {"half": half, "threads": self._threads}),
        )
        accelerated = engine.accelerator != "cpu"
        if accelerated and (runtime := describe_target(files.target)).part_of_system and sys.platform != "darwin":
            raise MachineError(f"only a Mac has {runtime.title}")
        session = load(setup_of(files, self._folder, engine))
        if accelerated and session.accelerated_share == 0:
            raise MachineError("it took none of the model")
        status = Status(
            way["tier"], files.target, way["precision"], engine.accelerator, way["processor"], half, skipped
        )
        instance = _Instance(files, record, way["exact"], session, status)
        if (accelerated or half or way["always_checked"]) and record["golden"] and not self._unchecked:
            self._check(instance)
        return instance

    def _check(self, instance: _Instance) -> Outcome:
        if not (names := instance.record["golden"]):
            raise InputError("the SDK was packaged with no golden sample")
        golden = {role: _arrays(self._folder / name) for role, name in names.items()}
        check = GoldenCheck(golden["output"], golden.get("parts", {}), instance.record["bars"], golden.get("picks", {}))
        found = check.judge(instance.run(golden["input"]), instance.files.detections, instance.exact)
        if found.fault:
            raise RefusedError(f"on the golden sample, {f'`{found.output}` ' if found.output else ''}{found.fault}")
        return found


def _visible(files: ModelFiles) -> list[Port]:
    return [port for port in files.inputs if all(port.name != state.input for state in files.states or ())]


def _shapes(files: ModelFiles) -> dict[str, Shape]:
    return {port.name: port.shape for port in _visible(files)}


def _cast(port: Port, value: object) -> Array:
    if (cast := cast_exactly(array := np.asarray(value), port.spec.dtype)) is None:
        raise InputError(f"`{port.name}` is {port.dtype}, which cannot hold these {array.dtype} values")
    return cast


def _check_range(array: Array, low: float, high: float, complaint: str) -> None:
    """In Python's numbers, which compare 64-bit integers exactly. NaN is no value."""
    if array.size and (np.fmin.reduce(array, None).item() < low or np.fmax.reduce(array, None).item() > high):
        raise InputError(complaint)


def _arrays(file: Path) -> Tensors:
    with np.load(file) as archive:
        return {name: archive[name] for name in archive.files}


def _ram_mb() -> float:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") / 2**20 if hasattr(os, "sysconf") else float("inf")
