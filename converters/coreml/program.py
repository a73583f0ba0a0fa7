"""A MIL program as plain data, which can cross to the process that holds coremltools."""

from typing import Any, NamedTuple

from edgekit.tensors import Array, Spec


class Var(NamedTuple):
    """An input of the program, or one result of an operation."""

    source: str
    position: int = 0


class Int4(NamedTuple):
    """Levels to be stored two a byte, for which NumPy has no type."""

    levels: Array


class Operation(NamedTuple):
    type: str
    name: str
    arguments: dict[str, Any]  # each a Var, a list of them, or a setting

    @property
    def reads(self) -> list[Var]:
        items = (item for given in self.arguments.values() for item in (given if isinstance(given, list) else [given]))
        return [item for item in items if isinstance(item, Var)]


class Program(NamedTuple):
    inputs: dict[str, Spec]
    operations: list[Operation]
    outputs: dict[str, Var]
