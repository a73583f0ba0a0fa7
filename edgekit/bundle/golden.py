"""The sample that travels with a bundle, by which any device can tell that the model is right there."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgekit.bundle.folder import load_tensors
from edgekit.bundle.manifest import Golden
from edgekit.bundle.writing import save_tensors
from edgekit.tensors import Tensors


@dataclass(frozen=True)
class GoldenSample:
    inputs: Tensors
    outputs: Tensors  # the original's
    parts: Tensors
    bars: dict[str, float]

    @classmethod
    def read(cls, folder: Path, names: Golden) -> "GoldenSample":
        inputs, outputs = load_tensors(folder / names.input), load_tensors(folder / names.output)
        return cls(inputs, outputs, load_tensors(folder / names.parts) if names.parts else {}, names.bars)

    def saved(self, folder: Path, tag: str = "", compact: bool = False) -> Golden:
        """`compact` is for one of several, whose outputs could together outweigh the model."""
        parts = f"golden_parts{tag}.npz" if self.parts else None
        names = Golden(input=f"golden_input{tag}.npz", output=f"golden_output{tag}.npz", parts=parts, bars=self.bars)
        thinned = {name: _thinned(array) for name, array in self.outputs.items() if compact and name not in self.parts}
        save_tensors(folder / names.input, self.inputs, compact)
        save_tensors(folder / names.output, {**self.outputs, **thinned}, compact)
        if parts:
            save_tensors(folder / parts, self.parts, compress=True)
        return names


def _thinned(array: np.ndarray) -> np.ndarray:
    """Small values lose the digits that the largest cannot have. They are most of a softmax over many classes."""
    if array.dtype != np.float32 or not array.any() or not np.isfinite(array).all():
        return array
    step = 2.0 ** (math.floor(math.log2(np.abs(array).max())) - 23)
    return np.asarray(np.round(array.astype(np.float64) / step) * step, np.float32)
