"""A model's inputs and outputs, as the original has them and as the runtime sees them."""

import numpy as np

from edgekit.bundle.record import Record
from edgekit.tensors import Spec, ValueRange
from edgekit.vocabulary import Target


class Tensor(Record):
    name: str
    dtype: str
    shape: tuple[int, ...]

    @property
    def spec(self) -> Spec:
        return Spec(np.dtype(self.dtype), self.shape)


class RuntimeTensor(Tensor):
    perm: tuple[int, ...] | None = None  # the transpose to apply on the way in, or on the way out
    scale: float | None = None  # the original's value is scale * (the runtime's - zero_point)
    zero_point: int | None = None


class Port(Tensor):
    """An input or output as the original has it, and as the runtime sees it."""

    runtime: RuntimeTensor
    valid_range: ValueRange | None = None  # of an input: the bundle is exact only for values within it

    def reshaped(self, shape: tuple[int, ...]) -> "Port":
        """At another size of an open axis."""
        return self.model_copy(update={"shape": shape, "runtime": self.runtime.model_copy(update={"shape": shape})})

    def __str__(self) -> str:
        seen = self.runtime
        differences = [f"named {seen.name}"] * (seen.name != self.name) + [f"as {seen.spec}"] * (seen.spec != self.spec)
        differences += [f"with perm {list(seen.perm)}"] if seen.perm else []
        return f"{self.name}: {self.spec}" + (f" (in the runtime {', '.join(differences)})" if differences else "")


class State(Record):
    """After each call, this output becomes this input. A stream begins with zeros."""

    output: str
    input: str


class Detections(Record):
    """A detector's outputs have `most` rows, the best first. Those past the count are 0, or -1 for signed integers."""

    count: str  # the output that edgekit adds
    most: int
    axes: dict[str, int]  # the outputs that have a row for each detection, and along which axis
    indices: str | None = None  # the output that is NonMaxSuppression's own: rows of image, class and box
    own_counts: tuple[str, ...] | None = None  # outputs of the original that hold the count too

    @property
    def outputs(self) -> tuple[str, ...]:
        return (*self.axes, self.count, *(self.own_counts or ()))


class AxisRange(Record):
    input: str
    axis: int
    low: int
    high: int
    step: int = 1

    @property
    def sizes(self) -> range:
        return range(self.low, self.high + 1, self.step)

    def __str__(self) -> str:
        return f"axis {self.axis} of `{self.input}` from {self.low} to {self.high}" + f" by {self.step}" * (
            self.step > 1
        )


class ModelFiles(Record):
    """All that a runner needs."""

    target: Target
    files: tuple[str, ...]  # the first is the one to open
    entry: str | None = None  # the TFLite signature or Core ML function, in a file that has several
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    states: tuple[State, ...] | None = None
    detections: Detections | None = None

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {port.name: port.shape for port in self.inputs}
