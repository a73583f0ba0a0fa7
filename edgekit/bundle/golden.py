"""The sample that travels with a bundle, by which any device can tell that the model is right there."""

import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from edgekit.bundle.folder import load_tensors
from edgekit.bundle.manifest import Golden
from edgekit.bundle.writing import save_tensors
from edgekit.tensors import Tensors
from edgekit.vocabulary import GoldenInput

PERIOD = 4093  # a large synthetic input repeats after so many values: a prime, and within the reach of deflate


@dataclass(frozen=True)
class GoldenSample:
    inputs: Tensors
    outputs: Tensors  # the original's
    parts: Tensors
    bars: dict[str, float]
    picks: Tensors = field(default_factory=dict)  # of a large output: the flat positions that `outputs` keeps
    kind: GoldenInput | None = None

    @classmethod
    def read(cls, folder: Path, names: Golden) -> "GoldenSample":
        inputs, outputs, parts, picks = (
            load_tensors(folder / name) if name else {}
            for name in (names.input, names.output, names.parts, names.picks)
        )
        return cls(inputs, outputs, parts, names.bars, picks, names.kind)

    @property
    def expected(self) -> tuple[Tensors, Tensors, dict[str, float], Tensors]:
        """What `GoldenCheck` takes."""
        return self.outputs, self.parts, self.bars, self.picks

    def saved(self, folder: Path, tag: str = "", compact: bool = False) -> Golden:
        """`compact` is for one of several, whose outputs could together outweigh the model."""
        thinned = {name: _thinned(array) for name, array in self.outputs.items() if compact and name not in self.parts}
        contents = {"input": self.inputs, "output": self.outputs | thinned}
        contents |= {role: tensors for role, tensors in (("parts", self.parts), ("picks", self.picks)) if tensors}
        names = {role: f"golden_{role}{tag}.npz" for role in contents}
        for role, tensors in contents.items():
            save_tensors(folder / names[role], tensors, compress=True)
        return Golden(kind=self.kind, bars=self.bars, **names)


def _thinned(array: np.ndarray) -> np.ndarray:
    """Small values lose the digits that the largest cannot have. They are most of a softmax over many classes."""
    if array.dtype != np.float32 or not array.any() or not np.isfinite(array).all():
        return array
    step = 2.0 ** (math.floor(math.log2(np.abs(array).max())) - 23)
    return np.asarray(np.round(array.astype(np.float64) / step) * step, np.float32)
