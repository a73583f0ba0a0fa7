"""Writes one model at several input sizes, with its weights stored once wherever the format allows."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from edgekit.converters.base import Candidate, LoweredGraph, WrittenModel, described, format_of, numbered, write
from edgekit.tensors import Spec

Signature = tuple[Mapping[str, Spec], Mapping[str, Spec]]  # the inputs and outputs that the caller is to see


def write_together(
    sizes: Sequence[LoweredGraph], signatures: Sequence[Signature], candidate: Candidate, folder: Path
) -> list[WrittenModel]:
    """Raises UnlikeSizesError if they cannot share their weights."""
    entries = format_of(candidate.target).write_sizes([size.graph for size in sizes], candidate, folder)
    return [
        described(size, candidate, files, *signature, entry=entry)
        for size, signature, (files, entry) in zip(sizes, signatures, entries, strict=True)
    ]


def write_apart(
    sizes: Sequence[LoweredGraph], signatures: Sequence[Signature], candidate: Candidate, folder: Path
) -> list[WrittenModel]:
    written = []
    for index, (size, signature) in enumerate(zip(sizes, signatures, strict=True)):
        with tempfile.TemporaryDirectory(dir=folder) as name:
            built = write(size, candidate, Path(name), *signature)
            names = {file.name: numbered(file.name, index) for file in Path(name).iterdir()}
            for old, new in names.items():
                Path(name, old).rename(folder / new)
        files = tuple(names[file] for file in built.model.files)
        written.append(replace(built, model=built.model.model_copy(update={"files": files})))
    return written
