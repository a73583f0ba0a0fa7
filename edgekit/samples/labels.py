"""`--labels`, the true class of each sample, and `--class-names`, which the bundle carries for the app."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from edgekit.documents import read_text
from edgekit.errors import InputError
from edgekit.paths import user_path
from edgekit.samples.arrays import read_whole
from edgekit.samples.dataset import FileRows
from edgekit.samples.files import KINDS, SampleFile, parse_path
from edgekit.tensors import Spec

LabelsOption = str | os.PathLike[str] | Mapping[str, Any] | Iterable[Any]

_NAMED = re.compile(rf"(.+?(?:{'|'.join(map(re.escape, KINDS))}))(?:[\s,;]+(.*))?", re.IGNORECASE | re.DOTALL)
_LABELS_HINT = "write a line for each sample, with its file's name and then its label: `cat/001.jpg,281`"
ClassNamesOption = str | os.PathLike[str] | Iterable[str]

_STRUCTURED = (".json", ".yaml", ".yml", ".toml", ".pbtxt")
_NAMES_HINT = "write one name a line, in the order of the classes from 0, with no heading"


def is_key(labels: object) -> bool:
    """Whether `--labels` names an array in each sample, and not a file."""
    return isinstance(labels, str) and not re.search(r"[./\\]", labels)


def match_labels(given: LabelsOption, parts: Sequence[FileRows], ordered: bool) -> tuple[Any, ...] | str:
    """A label for each sample, or the key that holds it."""
    if isinstance(given, str) and is_key(given):
        if parts[0].file.kind != "arrays":
            message = f"`--labels {given}` names an array in each sample, but the samples are {parts[0].file.kind}"
            raise InputError(message, f"name a file of labels, such as `labels.csv` or `./{given}`")
        return given
    where, folder = "`labels`", Path()
    named: list[tuple[str, Any]] = []
    listed: list[Any] = []
    if isinstance(given, str | os.PathLike):
        path = user_path(given)
        where, folder = f"`{path}`", path.parent
        named, listed = ([], _read_array(path)) if SampleFile(path).kind == "arrays" else _read_table(path)
    elif isinstance(given, Mapping):
        named = [(str(name), label) for name, label in given.items()]
    elif isinstance(given, Iterable):
        listed = list(given)
    if named:
        return _repeat_for_rows(_by_name(named, folder, parts, where), parts)
    if not ordered:
        raise InputError(f"{where} names no sample files, and the files of a folder have no order", _LABELS_HINT)
    by_file = parts[0].file.kind != "arrays"  # one label for all windows of a recording, or frames of an animation
    if len(listed) != (count := len(parts) if by_file else sum(part.total for part in parts)):
        raise InputError(f"{where} has {len(listed)} labels for {count} samples", "give one for each, with no heading")
    return _repeat_for_rows(listed, parts) if by_file else tuple(listed)


def _repeat_for_rows(labels: Iterable[Any], parts: Sequence[FileRows]) -> tuple[Any, ...]:
    return tuple(label for label, part in zip(labels, parts, strict=True) for _ in part.rows)


def _read_array(path: Path) -> list[Any]:
    arrays = list(read_whole(SampleFile(path), ()).values())
    if len(arrays) != 1 or not arrays[0].ndim:
        hint = "save them with `numpy.save`; if they are in the samples' own file, give their key as `--labels`"
        raise InputError(f"`{path}` is not one array of labels", hint)
    return list(arrays[0])


def _read_table(path: Path) -> tuple[list[tuple[str, Any]], list[Any]]:
    """The labels on lines that name a sample file, with that name; and the labels on all other lines."""
    is_csv = path.suffix.lower() == ".csv"
    dialect: dict[str, Any] = {"skipinitialspace": True} if is_csv else {"delimiter": "\t", "quoting": csv.QUOTE_NONE}
    rows = csv.reader(io.StringIO(read_text(path)), **dialect)
    named: list[tuple[str, Any]] = []
    listed, column = [], None
    try:
        for row in rows:
            if not (cells := [cell.strip() for cell in row if cell.strip()]) or cells[0].startswith("#"):
                continue
            if not (line := next(filter(None, map(_NAMED.fullmatch, cells)), None)):
                listed.append(cells)
                headings = (at for at, cell in enumerate(row) if cell.strip().lower() in ("label", "labels"))
                column = next(headings, column)
                continue
            cells = cells if column is None else [cell.strip() for cell in row[column : column + 1]]
            if len(labels := [cell for cell in (line[2], *cells) if cell and cell != line[0]]) != 1:
                hint = "name the column to use `label`, in a first row of headings" if labels else _LABELS_HINT
                raise InputError(f"{path}:{rows.line_num}: `{line[1]}` has {len(labels)} labels", hint)
            named.append((line[1], labels[0]))
    except csv.Error as error:
        raise InputError(f"{path}:{rows.line_num}: {error}", _LABELS_HINT) from error
    if not named and (row_cells := next((cells for cells in listed if len(cells) > 1), None)):
        raise InputError(f"in `{path}`, `{','.join(row_cells)}` names no sample file", _LABELS_HINT)
    return named, [cells[0] for cells in listed]


def _path_parts(path: Path) -> tuple[str, ...]:
    return Path(unicodedata.normalize("NFC", os.path.normpath(path))).parts  # macOS stores accents apart


def _by_name(named: Iterable[tuple[str, Any]], folder: Path, parts: Sequence[FileRows], where: str) -> Iterator[Any]:
    """A name matches the end of a sample's path, so it may be relative to any folder above."""
    table: dict[tuple[str, ...], Any] = {}
    for name, label in named:
        path = parse_path(name)
        known = table.setdefault(_path_parts(folder.absolute() / path if ".." in path.parts else path), label)
        if known is not label and str(known) != str(label):
            raise InputError(f"{where} labels `{name}` as both `{known}` and `{label}`", "keep one of them")
    taken: dict[tuple[str, ...], SampleFile] = {}
    for file in (part.file for part in parts):
        names = _path_parts(file.path.absolute())
        if not (key := next((names[start:] for start in range(len(names)) if names[start:] in table), None)):
            raise InputError(f"{where} has no label for {file}", _LABELS_HINT)
        if taken.setdefault(key, file) != file:
            message = f"in {where}, `{'/'.join(key)}` could be {taken[key]} or {file}"
            raise InputError(message, "write each name with its folder")
        yield table[key]


def read_class_names(given: ClassNamesOption | None) -> tuple[str, ...]:
    if given is None:
        return ()
    if isinstance(given, str | os.PathLike):
        if (path := user_path(given)).suffix.lower() in _STRUCTURED:
            raise InputError(f"`--class-names` takes plain text, and `{path}` is {path.suffix}", _NAMES_HINT)
        names = _without_blank_end(read_text(path).split("\n"))
    elif isinstance(given, Mapping):
        raise InputError("`class_names` cannot be a mapping", "give a list of the names, in the order of the classes")
    else:
        names = [str(name) for name in given]
    if broken := [name for name in names if "\n" in name or "\r" in name]:
        raise InputError(f"the class name {broken[0]!r} has a line break", "take it out")
    if not "".join(names).strip():
        raise InputError("`--class-names` holds no names", _NAMES_HINT)
    return tuple(name.strip() or name for name in names)  # in a text recogniser's alphabet, a space is a class


def _without_blank_end(lines: list[str]) -> list[str]:
    """Only an alphabet may end in a space: a line of just one, straight after names that are single characters."""
    count = max((number for number, line in enumerate(lines, 1) if line.strip()), default=0)
    is_alphabet = 2 * sum(len(line) == 1 for line in lines[:count]) > count
    return lines[: count + (is_alphabet and lines[count : count + 1] in ([" "], ["\u3000"]))]


def match_class_names(names: tuple[str, ...], outputs: Mapping[str, Spec]) -> tuple[str, ...]:
    """One name too few shifts every class after it. Only a plain classifier shows how many it has."""
    sizes = {size for spec in outputs.values() for size in spec.shape}
    (name, spec), *others = outputs.items()
    _, classes, *rest = (*spec.shape, 1, 1)
    is_classifier = not others and spec.dtype.kind == "f" and classes > 1 and set(rest) <= {1}
    if names and names[-1].isspace() and len(names) not in sizes and len(names) - 1 in sizes:
        names = names[:-1]  # the model has no class for it
    if names and is_classifier and len(names) != classes:
        message = f"`--class-names` has {len(names):,} names, but `{name}` scores {classes:,} classes"
        raise InputError(message, f"{_NAMES_HINT}; a background class needs its line too")
    return names
