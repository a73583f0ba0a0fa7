"""Samples that are read only when they are reached."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby
from typing import Any, NamedTuple, Protocol

import numpy as np

from edgekit.bundle.preprocessing import Preprocessing
from edgekit.samples.arrays import read_key
from edgekit.samples.finding import File
from edgekit.tensors import Tensors


class Reader(Protocol):
    def count(self, file: File) -> int:
        """How many samples the file holds."""

    def read(self, file: File, rows: Iterable[int]) -> Iterator[Tensors]:
        """Those of its samples, in the model's types and shapes."""


class Part(NamedTuple):
    """Some of the samples in one file."""

    file: File
    rows: Sequence[int]
    total: int  # how many the file holds

    def name(self, row: int) -> str:
        return str(self.file) if self.total == 1 else f"{self.file} at index {row}"


@dataclass(frozen=True)
class Samples:
    """Samples in a model's types and shapes. It can be read many times, and is small enough to send to a child."""

    parts: tuple[Part, ...]
    reader: Reader
    preprocessing: Preprocessing | None = None
    notes: tuple[str, ...] = ()
    labelled: tuple[Any, ...] | str | None = None  # a label for each sample, or the key that holds it in its file
    starts: tuple[int, ...] = ()  # where each sequence begins, if they are a stream's frames

    def __len__(self) -> int:
        return sum(len(part.rows) for part in self.parts)

    def __iter__(self) -> Iterator[Tensors]:
        for part in self.parts:
            yield from self.reader.read(part.file, part.rows)

    def names(self) -> Iterator[str]:
        return (part.name(row) for part in self.parts for row in part.rows)

    def labels(self) -> list[Any] | None:
        if isinstance(key := self.labelled, str):
            return [label for part in self.parts for label in read_key(part.file, key, part.rows, part.total)]
        return None if key is None else list(key)

    def subset(self, positions: Iterable[int]) -> "Samples":
        picks = [int(position) for position in positions]
        starts = [0, *accumulate(len(part.rows) for part in self.parts)]
        parts = tuple(
            self.parts[index]._replace(rows=tuple(self.parts[index].rows[pick - starts[index]] for pick in group))
            for index, group in groupby(picks, lambda pick: bisect_right(starts, pick) - 1)
        )
        labelled = tuple(self.labelled[pick] for pick in picks) if isinstance(self.labelled, tuple) else self.labelled
        return replace(self, parts=parts, labelled=labelled, starts=())

    def spread(self, count: int) -> "Samples":
        """Up to `count` of them, taken evenly from first to last."""
        return self.subset(np.linspace(0, len(self) - 1, min(count, len(self))).round().astype(int))
