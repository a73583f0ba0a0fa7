"""Matches labels to samples, by file name or by position."""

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
from edgekit.samples.finding import KINDS, File, typed_path
from edgekit.samples.stream import Part

LabelsOption = str | os.PathLike[str] | Mapping[str, Any] | Iterable[Any]

_NAMED = re.compile(rf"(.+?(?:{'|'.join(map(re.escape, KINDS))}))(?:[\s,;]+(.*))?", re.IGNORECASE | re.DOTALL)
_HOW_TO_WRITE = "write a line for each sample, with its file's name and then its label: `cat/001.jpg,281`"


def is_key(labels: object) -> bool:
    """Whether `--labels` names an array in each sample, and not a file."""
    return isinstance(labels, str) and not re.search(r"[./\\]", labels)


def match_labels(given: LabelsOption, parts: Sequence[Part], ordered: bool) -> tuple[Any, ...] | str:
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
        named, listed = ([], _array(path)) if File(path).kind == "arrays" else _table(path)
    elif isinstance(given, Mapping):
        named = [(str(name), label) for name, label in given.items()]
    elif isinstance(given, Iterable):
        listed = list(given)
    if named:
        return _each(_by_name(named, folder, parts, where), parts)
    if not ordered:
        raise InputError(f"{where} names no sample files, and the files of a folder have no order", _HOW_TO_WRITE)
    by_file = parts[0].file.kind != "arrays"  # one label for all windows of a recording, or frames of an animation
    if len(listed) != (count := len(parts) if by_file else sum(part.total for part in parts)):
        raise InputError(f"{where} has {len(listed)} labels for {count} samples", "give one for each, with no heading")
    return _each(listed, parts) if by_file else tuple(listed)


def _each(labels: Iterable[Any], parts: Sequence[Part]) -> tuple[Any, ...]:
    return tuple(label for label, part in zip(labels, parts, strict=True) for _ in part.rows)


def _array(path: Path) -> list[Any]:
    arrays = list(read_whole(File(path), ()).values())
    if len(arrays) != 1 or not arrays[0].ndim:
        hint = "save them with `numpy.save`; if they are in the samples' own file, give their key as `--labels`"
        raise InputError(f"`{path}` is not one array of labels", hint)
    return list(arrays[0])


def _table(path: Path) -> tuple[list[tuple[str, Any]], list[Any]]:
    """The lines that name a file, and the others."""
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
                column = next(
                    (at for at, cell in enumerate(row) if cell.strip().lower() in ("label", "labels")), column
                )
                continue
            cells = cells if column is None else [cell.strip() for cell in row[column : column + 1]]
            if len(labels := [cell for cell in (line[2], *cells) if cell and cell != line[0]]) != 1:
                hint = "name the column to use `label`, in a first row of headings" if labels else _HOW_TO_WRITE
                raise InputError(f"{path}:{rows.line_num}: `{line[1]}` has {len(labels)} labels", hint)
            named.append((line[1], labels[0]))
    except csv.Error as error:
        raise InputError(f"{path}:{rows.line_num}: {error}", _HOW_TO_WRITE) from error
    if not named and (wide := next((cells for cells in listed if len(cells) > 1), None)):
        raise InputError(f"in `{path}`, `{','.join(wide)}` names no sample file", _HOW_TO_WRITE)
    return named, [cells[0] for cells in listed]


def _steps(path: Path) -> tuple[str, ...]:
    return Path(unicodedata.normalize("NFC", os.path.normpath(path))).parts  # macOS stores accents apart


def _by_name(named: Iterable[tuple[str, Any]], folder: Path, parts: Sequence[Part], where: str) -> Iterator[Any]:
    """A name matches the end of a sample's path, so it may be relative to any folder above."""
    table: dict[tuple[str, ...], Any] = {}
    for name, label in named:
        path = typed_path(name)
        known = table.setdefault(_steps(folder.absolute() / path if ".." in path.parts else path), label)
        if known is not label and str(known) != str(label):
            raise InputError(f"{where} labels `{name}` as both `{known}` and `{label}`", "keep one of them")
    taken: dict[tuple[str, ...], File] = {}
    for file in (part.file for part in parts):
        steps = _steps(file.path.absolute())
        if not (key := next((steps[start:] for start in range(len(steps)) if steps[start:] in table), None)):
            raise InputError(f"{where} has no label for {file}", _HOW_TO_WRITE)
        if taken.setdefault(key, file) != file:
            message = f"in {where}, `{'/'.join(key)}` could be {taken[key]} or {file}"
            raise InputError(message, "write each name with its folder")
        yield table[key]
