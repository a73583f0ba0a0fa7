"""A MIL program as plain data, which can be sent to the process that holds coremltools, and the names in it."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from edgekit.graph.ir import Graph
from edgekit.tensors import Array, Spec

_KEYWORDS = re.compile(r"any|bool|program|func|tensor|list|dict|tuple|true|false|string|state|(bf|fp|u?int)\d+")


class Var(NamedTuple):
    """An input of the program, or one result of an operation."""

    source: str
    position: int = 0


class Int4(NamedTuple):
    """Integers to be stored two to a byte, for which NumPy has no type."""

    integers: Array


class MilOperation(NamedTuple):
    type: str
    name: str
    arguments: dict[str, Any]  # each a Var, a list of them, or a setting

    @property
    def reads(self) -> list[Var]:
        items = (item for given in self.arguments.values() for item in (given if isinstance(given, list) else [given]))
        return [item for item in items if isinstance(item, Var)]


class MilProgram(NamedTuple):
    inputs: dict[str, Spec]
    operations: list[MilOperation]
    outputs: dict[str, Var]


def identifier(name: str) -> str:
    """MIL's names are identifiers, and inputs, outputs and operations share one namespace."""
    plain = re.sub(r"\W", "_", name, flags=re.ASCII).lstrip("_")
    return plain if plain[:1].isalpha() and not _KEYWORDS.fullmatch(plain) else f"var_{plain}"


def edge_names(graph: Graph) -> tuple[Mapping[str, str], Mapping[str, str]]:
    """A name that is valid as it stands is kept, whatever the others turn into."""
    valid = {name for name in (*graph.inputs, *graph.outputs) if identifier(name) == name}
    taken: set[str] = set()

    def claim(original: str) -> str:
        name, tries = identifier(original), 0
        while name in taken or (name in valid and name != original):
            tries += 1
            name = f"{identifier(original)}_{tries}"
        taken.add(name)
        return name

    return {name: claim(name) for name in graph.inputs}, {name: claim(name) for name in graph.outputs}
