"""MIL's names are identifiers, and inputs, outputs and operations share one namespace."""

import re
from collections.abc import Mapping

from edgekit.graph.ir import Graph

_KEYWORDS = re.compile(r"any|bool|program|func|tensor|list|dict|tuple|true|false|string|state|(bf|fp|u?int)\d+")


def identifier(name: str) -> str:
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
