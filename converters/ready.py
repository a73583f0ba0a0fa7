"""What a ready file, which any converter may have written, says of itself. A format reads it in its module `ready`."""

import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.bundle.metadata import ModelMetadata
from edgekit.source.flags import Dim
from edgekit.targets import Target, describe_target
from edgekit.tensors import Shape
from edgekit.vocabulary import Precision


@dataclass(frozen=True)
class FileTensor:
    """An input or an output."""

    name: str
    dtype: np.dtype[Any] | None  # None for an output whose type only a run shows
    dims: tuple[Dim, ...] | None  # None where the format holds no shape
    other_names: tuple[str, ...] = ()  # the first is the runtime's, if that is not `name`
    scale: float | None = None
    zero_point: int | None = None
    usual_shape: Shape | None = None  # a shape that the file suggests, and does not insist on
    rank: int | None = None  # of an input with no `dims`: how many axes its layers take, without the batch

    @property
    def runtime_name(self) -> str:
        return self.other_names[0] if self.other_names else self.name


@dataclass(frozen=True)
class FileInfo:
    inputs: tuple[FileTensor, ...]
    outputs: tuple[FileTensor, ...]
    precision: Precision
    operators: Counter[str]
    signatures: tuple[str, ...] = ()
    entry: str | None = None  # the one of those that this describes
    keeps_state: bool = False  # inside the runtime, from call to call
    cpu_options: Mapping[str, str] = field(default_factory=dict)
    oldest_runtime: str | None = None
    metadata: ModelMetadata = field(default_factory=ModelMetadata)


def _copy_files(files: Sequence[Path], copies: Sequence[Path]) -> None:
    for file, copy in zip(files, copies, strict=True):
        if not file.is_dir():
            shutil.copyfile(file, copy)
            continue
        for member in filter(Path.is_file, file.rglob("*")):  # `copytree` would copy a folder's read-only mode
            (inside := copy / member.relative_to(file)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(member, inside)


@dataclass(frozen=True)
class Reader:
    """All but `companions` and `copy` run in a child process, and may raise anything on a damaged file."""

    describe: Callable[[Sequence[Path], str | None], FileInfo]  # given its files, and the signature that was asked for
    companions: Callable[[Path], Iterable[str]] = lambda _: ()  # the files that it needs beside it
    copy: Callable[[Sequence[Path], Sequence[Path]], None] = _copy_files  # to the one or two that a runtime is given
    # For a runtime that takes its inputs' shapes from the file: writes them into a copy, and says if any differed.
    set_shapes: Callable[[Path, str | None, Mapping[str, Shape]], bool] | None = None
    why_not_from_c: Callable[[Path, FileInfo], str | None] | None = None  # if only its Python package runs that file


def reader_of(target: Target) -> Reader:
    """A runtime with no CPU back end reads the files of the one that stands in for it."""
    return import_module(f"{__package__}.{describe_target(target).cpu_fallback or target}.ready").READER


def weights_beside(file: Path) -> list[str]:
    return [file.with_suffix(".bin").name]


def lowest_precision(found: Mapping[Precision, object]) -> Precision:
    """The first that was found, of those that a file may mix."""
    return next((precision for precision, is_found in found.items() if is_found), "fp32")
