"""Samples as the frames of a stream. A file of many frames is one sequence; files of one frame each make up one."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from edgekit.samples.finding import File
from edgekit.samples.stream import Part, Samples
from edgekit.tensors import Tensors

_MOST_SEQUENCES = 8
_FEWEST_TO_HALVE = 16


def split_sequences(samples: Samples, most_frames: int, calibrating: bool) -> tuple[Samples, Samples | None]:
    """Whole sequences to check on, and others to calibrate on. Neighbouring frames are too alike to be set apart."""
    lengths = [len(part.rows) for part in samples.parts]
    edges = [0, *accumulate(lengths)] if max(lengths) > 1 else [0, len(samples)]
    sequences = [range(start, end) for start, end in pairwise(edges)]
    if not calibrating or (len(sequences) == 1 and len(samples) < _FEWEST_TO_HALVE):
        return _joined(samples, sequences, most_frames), None
    if len(sequences) == 1:
        note = "the one sequence was halved, to calibrate on its start and check on its end; more files are better"
        samples, middle = replace(samples, notes=(*samples.notes, note)), len(samples) // 2
        sequences = [range(middle), range(middle, len(samples))]
    held_out = sequences[1::4]
    others = [sequence for sequence in sequences if sequence not in held_out]
    return _joined(samples, held_out, most_frames), _joined(samples, others, most_frames)


def _joined(samples: Samples, sequences: Sequence[range], most_frames: int) -> Samples:
    """Fewer sequences rather than shorter ones, since drift takes time to show."""
    count = min(len(sequences), _MOST_SEQUENCES, max(most_frames // max(map(len, sequences)), 1))
    picks = [sequences[index][:most_frames] for index in np.linspace(0, len(sequences) - 1, count).round().astype(int)]
    starts = (0, *accumulate(map(len, picks[:-1])))
    return replace(samples.subset(frame for sequence in picks for frame in sequence), starts=starts)


@dataclass(frozen=True)
class _Held:
    frames: Sequence[Tensors]

    def count(self, file: File) -> int:
        return len(self.frames)

    def read(self, file: File, rows: Iterable[int]) -> Iterator[Tensors]:
        return (self.frames[row] for row in rows)


def with_frames(samples: Samples, frames: Sequence[Tensors]) -> Samples:
    """The same samples, now that their states are known."""
    return Samples((Part(samples.parts[0].file, range(len(frames)), len(frames)),), _Held(frames))
