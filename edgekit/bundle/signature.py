"""A model's inputs and outputs, as the original has them and as the runtime sees them."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from edgekit.documents import JsonRecord
from edgekit.errors import some_of
from edgekit.targets import Target
from edgekit.tensors import Array, Spec, ValueRange, count_text

Distribution = Literal["normal", "uniform"]

_WHOLE_IN_FP32 = 2**24


def range_text(span: ValueRange) -> str:
    return f"{span[0]}..{span[1]}"


class TensorSignature(JsonRecord):
    name: str
    dtype: str
    shape: tuple[int, ...]

    @property
    def spec(self) -> Spec:
        return Spec(np.dtype(self.dtype), self.shape)


class RuntimeTensor(TensorSignature):
    perm: tuple[int, ...] | None = None  # the transpose to apply on the way in, or on the way out
    scale: float | None = None  # the original's value is scale * (the runtime's - zero_point)
    zero_point: int | None = None


class Port(TensorSignature):
    """An input or output as the original has it, and as the runtime sees it."""

    runtime: RuntimeTensor
    valid_range: ValueRange | None = None  # of an input: the bundle is exact only for values within it
    # Of a kept original's output, which comes as the runtime shapes it: the axes that the data may size, if any.
    open_axes: tuple[int, ...] | None = None  # `shape` is then the golden sample's

    @property
    def depends_on_its_range(self) -> bool:
        """Whether `valid_range` excludes values that the runtime's type would take."""
        if not self.valid_range or self.spec.dtype.kind == "f":
            return bool(self.valid_range)
        own, seen = self.spec.dtype, self.runtime.spec.dtype
        low, high = (0, 1) if own.kind == "b" else (np.iinfo(own).min, np.iinfo(own).max)
        if seen.kind == "f":
            low, high = max(low, -_WHOLE_IN_FP32), min(high, _WHOLE_IN_FP32)
        elif seen.kind != "b":
            low, high = max(low, np.iinfo(seen).min), min(high, np.iinfo(seen).max)
        return self.valid_range[0] > low or self.valid_range[1] < high

    def real_values(self, stored: Array) -> Array:
        """What the runtime's quantized values stand for."""
        return (stored.astype(np.float32) - (self.runtime.zero_point or 0)) * np.float32(self.runtime.scale)

    def find_faults(self) -> Iterator[str]:
        seen = self.runtime
        for dtype in (self.dtype, seen.dtype):
            try:
                np.dtype(dtype)
            except (TypeError, ValueError, SyntaxError):
                yield f"`{self.name}` has the unknown type `{dtype}`"
        if min((0, *self.shape, *seen.shape)) < 0 or math.prod(self.shape) != math.prod(seen.shape):
            yield f"the shape of `{self.name}` does not fit that in the runtime"
        if seen.perm and sorted(seen.perm) != list(range(len(seen.perm))):
            yield f"the `perm` of `{self.name}` is not a permutation of its axes"

    def __str__(self) -> str:
        seen = self.runtime
        differences = [f"named {seen.name}"] * (seen.name != self.name) + [f"as {seen.spec}"] * (seen.spec != self.spec)
        differences += [f"with perm {list(seen.perm)}"] if seen.perm else []
        varies = f", where the data may size axis {' and '.join(map(str, self.open_axes or ()))}" * bool(self.open_axes)
        return f"{self.name}: {self.spec}{varies}" + f" (in the runtime {', '.join(differences)})" * bool(differences)


class State(JsonRecord):
    """After each call, this output becomes this input. A stream begins with zeros."""

    output: str
    input: str


class DetectionOutputs(JsonRecord):
    """A detector's outputs have `most` rows, the best first. Those past the count are 0, or -1 for signed integers."""

    count: str  # the output that edgekit adds
    most: int
    axes: dict[str, int]  # the outputs that have a row for each detection, and along which axis
    indices: str | None = None  # the output that is NonMaxSuppression's own: rows of image, class and box
    own_counts: tuple[str, ...] | None = None  # outputs of the original that hold the count too

    @property
    def outputs(self) -> tuple[str, ...]:
        return (*self.axes, self.count, *(self.own_counts or ()))


class AxisRange(JsonRecord):
    input: str
    axis: int
    low: int
    high: int
    step: int = 1

    @property
    def sizes(self) -> range:
        return range(self.low, self.high + 1, self.step)

    def __str__(self) -> str:
        step = f" by {self.step}" if self.step > 1 else ""
        return f"axis {self.axis} of `{self.input}` from {self.low} to {self.high}{step}"


class LengthSum(JsonRecord):
    """The lengths with these ports and a number, added up."""

    ports: tuple[str, ...]
    plus: int


class Length(JsonRecord):
    """A port of one int32 that says how much of some axes is real. Their ports' shapes give the capacity."""

    port: str
    axes: tuple[tuple[str, int], ...]  # each is a port on the same side, and an axis of it
    low: int = 0
    step: int = 1
    equals: LengthSum | None = None  # as an attention mask is as long as the past and the new tokens


class Limit(JsonRecord):
    """An output of one int32: by how much a size passed its capacity. Unless it is 0, the other outputs are void."""

    port: str
    tensor: str  # of the original, as `--capacity` names it
    capacity: int  # 0 if the port says instead that the inputs' lengths do not fit together at that tensor


class Noise(JsonRecord):
    """An input that stands for a random operator. It takes standard normal numbers, or uniform ones from 0 to 1."""

    port: str
    distribution: Distribution


class Padding(JsonRecord):
    """The ports that the caller does not see, with which a model of fixed shapes takes and gives the original's."""

    inputs: tuple[Length, ...] = ()
    outputs: tuple[Length, ...] = ()
    limits: tuple[Limit, ...] = ()
    noise: tuple[Noise, ...] = ()
    caches: tuple[State, ...] = ()  # states whose length may change. Each begins empty, or as the caller gives it

    @property
    def hidden_inputs(self) -> list[str]:
        return [each.port for each in self.inputs] + [each.port for each in self.noise]

    @property
    def hidden_outputs(self) -> list[str]:
        return [each.port for each in self.outputs] + [each.port for each in self.limits]

    @property
    def capacities(self) -> list[Limit]:
        return [each for each in self.limits if each.capacity]

    def findings(self) -> list[tuple[str, str]]:
        lines = [("limit", f"`{each.tensor}` has a capacity of {each.capacity}") for each in self.capacities]
        if self.caches:
            lines.append(("caches", some_of((f"`{each.output}` becomes `{each.input}`" for each in self.caches), 2)))
        if self.noise:
            lines.append(("noise", f"{count_text(len(self.noise), 'random operator')}, drawn from a seed"))
        return lines

    def find_faults(self, inputs: Sequence[Port], outputs: Sequence[Port]) -> Iterator[str]:
        sides = (inputs, self.inputs, self.hidden_inputs), (outputs, self.outputs, self.hidden_outputs)
        noise = [each.port for each in self.noise]
        for side, lengths, hidden in sides:
            ports = {port.name: port for port in side}
            for name in hidden:
                if not (port := ports.get(name)) or hidden.count(name) > 1:
                    yield f"`padding` names a port `{name}` that the model lacks, or names it twice"
                elif name in noise and port.dtype != "float32":
                    yield f"the noise `{name}` is not float32"
                elif name not in noise and (port.dtype, math.prod(port.shape)) != ("int32", 1):
                    yield f"the length or limit `{name}` is not one int32"
            ranks = {name: len(port.shape) for name, port in ports.items() if name not in hidden}
            for length in lengths:
                axes_exist = all(0 <= axis < ranks.get(name, 0) for name, axis in length.axes)
                if not (length.axes and axes_exist) or length.low < 0 or length.step < 1:
                    yield f"the length `{length.port}` fits no axis, or has no sizes"


class ModelFiles(JsonRecord):
    """All that a runner needs."""

    target: Target
    files: tuple[str, ...]  # the first is the one to open
    entry: str | None = None  # in a file of several sizes: a TFLite signature, a Core ML function, or the first byte
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    states: tuple[State, ...] | None = None
    detections: DetectionOutputs | None = None
    padding: Padding | None = None

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {port.name: port.shape for port in self.inputs}
