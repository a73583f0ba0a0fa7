"""`--class-names`: what a model's classes are called, which travels with the bundle for the app to show."""

import os
from collections.abc import Iterable, Mapping

from edgekit.documents import read_text
from edgekit.errors import InputError
from edgekit.paths import user_path
from edgekit.tensors import Spec

ClassNamesOption = str | os.PathLike[str] | Iterable[str]

_STRUCTURED = (".json", ".yaml", ".yml", ".toml", ".pbtxt")
_HOW_TO_WRITE = "write one name a line, in the order of the classes from 0, with no heading"


def read_class_names(given: ClassNamesOption | None) -> tuple[str, ...]:
    if given is None:
        return ()
    if isinstance(given, str | os.PathLike):
        if (path := user_path(given)).suffix.lower() in _STRUCTURED:
            raise InputError(f"`--class-names` takes plain text, and `{path}` is {path.suffix}", _HOW_TO_WRITE)
        names = _without_blank_end(read_text(path).split("\n"))
    elif isinstance(given, Mapping):
        raise InputError("`class_names` cannot be a mapping", "give a list of the names, in the order of the classes")
    else:
        names = [str(name) for name in given]
    if broken := [name for name in names if "\n" in name or "\r" in name]:
        raise InputError(f"the class name {broken[0]!r} has a line break", "take it out")
    if not "".join(names).strip():
        raise InputError("`--class-names` holds no names", _HOW_TO_WRITE)
    return tuple(name.strip() or name for name in names)  # in a text recogniser's alphabet, a space is a class


def _without_blank_end(lines: list[str]) -> list[str]:
    """Only an alphabet may end in a space: a line of just one, straight after names that are single characters."""
    count = max((number for number, line in enumerate(lines, 1) if line.strip()), default=0)
    is_alphabet = 2 * sum(len(line) == 1 for line in lines[:count]) > count
    return lines[: count + (is_alphabet and lines[count : count + 1] in ([" "], ["\u3000"]))]


def fit_class_names(names: tuple[str, ...], outputs: Mapping[str, Spec]) -> tuple[str, ...]:
    """One name too few shifts every class after it. Only a plain classifier shows how many it has."""
    sizes = {size for spec in outputs.values() for size in spec.shape}
    (name, spec), *others = outputs.items()
    _, classes, *rest = (*spec.shape, 1, 1)
    is_classifier = not others and spec.dtype.kind == "f" and classes > 1 and set(rest) <= {1}
    if names and names[-1].isspace() and len(names) not in sizes and len(names) - 1 in sizes:
        names = names[:-1]  # the model has no class for it
    if names and is_classifier and len(names) != classes:
        message = f"`--class-names` has {len(names):,} names, but `{name}` scores {classes:,} classes"
        raise InputError(message, f"{_HOW_TO_WRITE}; a background class needs its line too")
    return names
