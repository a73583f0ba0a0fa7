"""Both branches of an If are computed, so the one that is not taken must not be able to fail."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from edgekit.graph.builder import Builder, Rule
from edgekit.graph.ir import Value


class GuardingBuilder(Builder):
    """Within a branch that is not taken, every index is 0 and every integer divisor 1."""

    def __init__(self, rules: Iterable[Rule] = ()) -> None:
        super().__init__(rules)
        self._taken: Value | None = None

    @contextmanager
    def only_if(self, condition: Value) -> Iterator[None]:
        outer = self._taken
        self._taken = self.op("And", outer, condition) if outer else condition
        try:
            yield
        finally:
            self._taken = outer

    def node(self, op: str, inputs: Sequence[Value], attrs: dict[str, Any]) -> tuple[Value, ...]:
        if self._taken and op in ("Gather", "Div", "Mod") and inputs[1].dtype.kind in "iu":
            x, operand = inputs
            if operand.data is None or (op != "Gather" and not operand.data.all()):
                inputs = x, self.where(self._taken, operand, 0 if op == "Gather" else 1)
        return super().node(op, inputs, attrs)
