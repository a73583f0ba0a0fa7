"""The text that perplexity is measured on: the user's `--samples`, or a passage of edgekit's own."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from edgekit.documents import read_text
from edgekit.errors import InputError
from edgekit.paths import printable, user_path

_SUFFIXES = (".txt", ".md", ".raw")
_MOST_CHARACTERS = 100_000  # more than the windows that are scored can hold
_HINT = "give a UTF-8 `.txt` or `.md` file, or a folder of them"


class Text(NamedTuple):
    label: str
    content: str
    windows: int  # at most
    files: tuple[Path, ...] = ()


def read_samples(samples: Any) -> Text:
    if samples is None:
        return Text("edgekit's own passage", read_text(Path(__file__).with_name("passage.md")).strip(), 2)
    files: list[Path] = []
    if isinstance(samples, str | os.PathLike):
        path = user_path(samples)
        files, label = _text_files(path), f"`{printable(path.resolve().name)}`"
        samples = map(read_text, files)
    elif isinstance(samples, Iterable):
        label = "the samples"
    else:
        raise InputError(f"the samples cannot be a {type(samples).__name__}", _HINT)
    content = ""
    for part in samples:
        if not isinstance(part, str) or "\0" in part:
            raise InputError(f"a language model's samples are text, and {label} holds something else", _HINT)
        content = f"{content}\n\n{part.strip()}".strip()
        if len(content) > _MOST_CHARACTERS:
            break
    if not content:
        raise InputError(f"there is no text in {label}", _HINT)
    return Text(label, content[:_MOST_CHARACTERS], 16, tuple(files))


def _text_files(path: Path) -> list[Path]:
    if path.is_dir():
        found = (file for file in path.rglob("*") if file.suffix.lower() in _SUFFIXES and file.is_file())
        return sorted(file for file in found if not any(part[0] == "." for part in file.relative_to(path).parts))
    if path.is_file() and path.suffix.lower() not in ("", *_SUFFIXES):
        raise InputError(f"a language model's samples are plain text, and `{path}` is a `{path.suffix}` file", _HINT)
    return [path]
