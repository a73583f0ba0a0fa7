"""A record of an import, node by node. Two of them, at different sizes, show what depends on the size."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import onnx

from edgekit.graph.ir import Origin, Value
from edgekit.tensors import Shape

_LONGEST_SETTING = 16

Place = tuple[Origin, str, int]  # with the operator, as an origin may be a function; and which visit, as in a loop


class Operand(NamedTuple):
    shape: Shape
    is_constant: bool
    numbers: tuple[Any, ...] | None  # of a small constant

    @classmethod
    def of(cls, value: Any) -> "Operand":
        if not isinstance(value, Value):  # left out, or a sequence
            return cls((len(value),) if isinstance(value, tuple) else (), True, ())
        if value.data is None or value.size > _LONGEST_SETTING:
            return cls(value.shape, value.data is not None, None)
        numbers = value.data.ravel().tolist()
        return cls(value.shape, True, tuple(number if number == number else 0 for number in numbers))  # NaN is unequal


@dataclass
class Step:
    node: onnx.NodeProto
    inputs: list[Operand]
    outputs: list[Operand] = field(default_factory=list)


class TraceCompleteError(Exception):
    """Ends an import that has passed all the places of interest."""


@dataclass
class Trace:
    wanted: set[Place] | None = None
    steps: dict[Place, Step] = field(default_factory=dict)
    _visits: Counter[tuple[Origin, str]] = field(default_factory=Counter)

    def enter(self, origin: Origin, node: onnx.NodeProto, inputs: Sequence[Any]) -> Step:
        if self.wanted is not None and all(place in self.steps and self.steps[place].outputs for place in self.wanted):
            raise TraceCompleteError
        self._visits[origin, node.op_type] += 1
        step = Step(node, [*map(Operand.of, inputs)])
        self.steps[origin, node.op_type, self._visits[origin, node.op_type]] = step
        return step
