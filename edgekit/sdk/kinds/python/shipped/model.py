"""An open model: the tier and processor that suit this machine, its sizes, and its state."""

import json
import os
import sys
import threading
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from edgekit.bundle.manifest import ModelFiles, Port
from edgekit.errors import EdgekitError, InputError, MachineError, RefusedError
from edgekit.isolation import ENVIRONMENT
from edgekit.reference.accuracy import Bar, judge
from edgekit.runners.runtimes import load
from edgekit.runners.runtimes.session import Engine, Session
from edgekit.runners.signature import feed_of, results_of, setup_of
from edgekit.sdk.kinds.python.shipped.pictures import Prepared, prepared
from edgekit.tensors import Array, Tensors, cast_exactly, shape_text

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
        return _worst(found)

    def _reset(self) -> None:
        with self._lock:
            self._state = {}

    def _run(self, *given: object) -> list[Array]:
        size, inputs = self._fit([np.asarray(value) for value in given])
        with self._lock:
            if size not in self._instances:
                self._instances[size] = self._start_best(size)
            self._now = now = self._instances[size]
            for name, zeros in now.zeros().items():
                if (state := self._state.get(name, zeros)).size != zeros.size:
                    raise InputError(f"`{name}` differs between these sizes", "call `reset()` first")
                inputs[name] = state.reshape(zeros.shape)
            results = now.run(inputs)
            self._state = {state.input: results.pop(state.output) for state in now.files.states or ()}
        return list(results.values())

    def _fit(self, arrays: Sequence[Array]) -> tuple[int, Tensors]:
        shapes = [[port.shape for port in _visible(size)] for size in self._sizes]
        if (given := [array.shape for array in arrays]) not in shapes:
            *known, got = (" and ".join(map(shape_text, each)) for each in (*shapes, given))
            raise InputError(f"the model takes {', or '.join(known)}; not {got}")
        inputs = {}
        for port, array in zip(_visible(self._sizes[0]), arrays, strict=True):
            if (cast := cast_exactly(array, port.spec.dtype)) is None:
                raise InputError(f"`{port.name}` is {port.dtype}, which cannot hold these {array.dtype} values")
            inputs[port.name] = cast
        return shapes.index(given), inputs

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
        if accelerated and files.target == "coreml" and sys.platform != "darwin":
            raise MachineError("only a Mac has Core ML")
        session = load(setup_of(files, self._folder, engine))
        if accelerated and session.accelerated_share == 0:
            raise MachineError("it took none of the model")
        status = Status(
            way["tier"], files.target, way["precision"], engine.accelerator, way["processor"], half, skipped
        )
        instance = _Instance(files, record, session, status)
        if (accelerated or half) and record["golden"] and not self._unchecked:
            self._check(instance)
        return instance

    def _check(self, instance: _Instance) -> Golden:
        if not (names := instance.record["golden"]):
            raise InputError("the SDK was packaged with no golden sample")
        golden = {role: _arrays(self._folder / name) for role, name in names.items()}
        results, found = instance.run(golden["input"]), []
        for name, bar in instance.record["bars"].items():
            verdict = judge(
                golden["output"][name][None], results[name][None], Bar(bar), golden.get("parts", {}).get(name)
            )
            if verdict.fault if verdict.agreement is None else verdict.agreement < bar:
                fault = verdict.fault or f"agrees in only {verdict.agreement:.2%} of its values"
                raise RefusedError(f"on the golden sample, `{name}` {fault}")
            found.append(Golden(verdict.sqnr_db, verdict.agreement))
        return _worst(found)


def _visible(files: ModelFiles) -> list[Port]:
    return [port for port in files.inputs if all(port.name != state.input for state in files.states or ())]


def _arrays(file: Path) -> Tensors:
    with np.load(file) as archive:
        return {name: archive[name] for name in archive.files}


def _worst(found: Sequence[Golden]) -> Golden:
    return Golden(*(min((each[at] for each in found if each[at] is not None), default=None) for at in (0, 1)))  # type: ignore[type-var]


def _ram_mb() -> float:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") / 2**20 if hasattr(os, "sysconf") else float("inf")
