"""Any text as an identifier that is valid, and unlike every other in its scope."""

import re
import unicodedata
from collections.abc import Callable, Iterable

Style = Callable[[list[str]], str]

_LONGEST = 40
_WORD = re.compile(r"[A-Z]+(?![a-z])[0-9]*|[A-Z]?[a-z0-9]+")


def words(text: str, fallback: str) -> list[str]:
    """`fallback` stands in for a name with no Latin letter, and before one that begins with a digit."""
    plain = "".join(letter for letter in unicodedata.normalize("NFKD", text) if not unicodedata.combining(letter))
    found = " ".join(_WORD.findall(plain)).lower()[:_LONGEST].split()
    return found if found and found[0][0].isalpha() else [fallback, *found]


def snake(parts: list[str]) -> str:
    return "_".join(parts)


def shout(parts: list[str]) -> str:
    return snake(parts).upper()


def pascal(parts: list[str]) -> str:
    return "".join(part.capitalize() for part in parts)


def camel(parts: list[str]) -> str:
    return parts[0] + pascal(parts[1:])


class Scope:
    """Names that differ only in case count as one, since some become files."""

    def __init__(self, style: Style, reserved: Iterable[str] = ()) -> None:
        self._style = style
        self._reserved = {name.casefold() for name in reserved}
        self._taken: set[str] = set()

    def claim(self, text: str, fallback: str) -> str:
        parts = words(text, fallback)
        if self._style(parts).casefold() in self._reserved:
            parts.append(fallback)
        name, number = self._style(parts), 1
        while name.casefold() in self._taken or name.casefold() in self._reserved:
            number += 1
            name = self._style([*parts, str(number)])
        self._taken.add(name.casefold())
        return name
