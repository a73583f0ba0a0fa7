"""The base class of back ends, which has the same calls as the C library."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from ...targets import Accelerator
from ...tensors import Array, Spec, Tensors

T = TypeVar("T")


@dataclass(frozen=True)
class Engine:
    """The processor that is to run a model, and its settings."""

    accelerator: Accelerator = "cpu"
    options: Mapping[str, str] = field(default_factory=dict)  # the route's, and `performance_mode`
    threads: int = 1
    half: bool = False  # floats in fp16


@dataclass(frozen=True)
class Setup:
    """A model in the runtime's own terms."""

    target: str
    files: Sequence[Path]  # the model, and then any weights
    inputs: Mapping[str, Spec]
    outputs: Mapping[str, Spec]
    engine: Engine = Engine()
    entry: str | None = None  # a TFLite signature, a Core ML function, or the byte at which the model starts
    states: Mapping[str, str] = field(default_factory=dict)  # the input that each of these outputs becomes
    profile_folder: str | None = None
    cache_folder: Path | None = None  # for what an accelerator compiles; it holds nothing of another model or runtime
    precompiled: bool = False  # the file is a vendor compiler's output
    batched: Sequence[str] = ()  # inputs whose first axis is the batch, for a runtime that keeps that apart


class OperatorTime(NamedTuple):
    name: str
    type: str
    seconds: float


class Session(ABC):
    accelerated_share: float | None = None  # of the operators, if the runtime tells
    title: str | None = None  # if it is not the package that checks its target
    maps_files = False  # rather than reading the model into memory of its own
    shares_weights = False  # with the sessions of the file's other entries

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.feed: Tensors = {}
        self.results: list[Array] = []
        self._state: Tensors = {}
        self._written: Tensors = {}

    @staticmethod
    def describe_compiler() -> str | None:
        """The release that compiles for the accelerator, if it can keep its work in `Setup.cache_folder`."""
        return None

    def __call__(self, feed: Tensors) -> list[Array]:
        """A state that `feed` leaves out is what the last call gave."""
        self.set_inputs(self.with_state(feed))
        self.run()
        return self.keep_state(self.outputs())

    def with_state(self, feed: Tensors) -> Tensors:
        return self._state | feed

    def keep_state(self, results: list[Array]) -> list[Array]:
        for output, name in self.setup.states.items():
            self._state[name] = results[list(self.setup.outputs).index(output)].reshape(self.setup.inputs[name].shape)
        return results

    def set_inputs(self, feed: Tensors) -> None:
        """An input that `feed` leaves out keeps its value."""
        self.feed = self.feed | feed

    def write_input(self, name: str, write: Callable[[Array], None]) -> None:
        """Change an input where it lies. It has what the last `write` left, unless it was set since."""
        if name not in self._written:
            self._written[name] = np.empty(self.setup.inputs[name].shape, self.setup.inputs[name].dtype)
        write(self._written[name])
        self.set_inputs({name: self._written[name]})

    @abstractmethod
    def run(self) -> None: ...

    def outputs(self) -> list[Array]:
        """Copies, since runtimes reuse their buffers."""
        return self.results

    def read_outputs(self, read: Callable[[list[Array]], T]) -> T:
        """`read` may get the runtime's own buffers, so it must copy what it keeps."""
        return read(self.outputs())

    def operator_times(self, runs: int) -> Iterator[OperatorTime]:
        """Of each operator in each run. ONNX Runtime gives a file instead, as one operator of the type "file"."""
        return iter(())
