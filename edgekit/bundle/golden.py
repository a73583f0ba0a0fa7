"""The golden sample: one input and its expected outputs, with which any device can check the model."""

import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from edgekit.bundle.folder import load_tensors
from edgekit.bundle.manifest import GoldenSpec
from edgekit.bundle.writing import save_tensors
from edgekit.tensors import Tensors
from edgekit.vocabulary import GoldenInput

PERIOD = 4093  # a large synthetic input repeats after this many values: a prime, within deflate's window


@dataclass(frozen=True)
class GoldenSample:
    inputs: Tensors
    outputs: Tensors  # the original's
    parts: Tensors
    bars: dict[str, float]
    picks: Tensors = field(default_factory=dict)  # of a large output: the flat positions that `outputs` keeps
    kind: GoldenInput | None = None

    @classmethod
    def read(cls, folder: Path, names: GoldenSpec) -> "GoldenSample":
        inputs, outputs, parts, picks = (
            load_tensors(folder / name) if name else {}
            for name in (names.input, names.output, names.parts, names.picks)
        )
        return cls(inputs, outputs, parts, names.bars, picks, names.kind)

    @property
    def expected(self) -> tuple[Tensors, Tensors, dict[str, float], Tensors]:
        """What `GoldenCheck` takes."""
        return self.outputs, self.parts, self.bars, self.picks

    def save(self, folder: Path, tag: str = "", compact: bool = False) -> GoldenSpec:
        """`compact` is for a bundle of several sizes, whose golden outputs together could be larger than the model."""
        rounded = {
            name: _drop_low_bits(array) for name, array in self.outputs.items() if compact and name not in self.parts
        }
        contents = {"input": self.inputs, "output": self.outputs | rounded}
        contents |= {role: tensors for role, tensors in (("parts", self.parts), ("picks", self.picks)) if tensors}
        names = {role: f"golden_{role}{tag}.npz" for role in contents}
        for role, tensors in contents.items():
            save_tensors(folder / names[role], tensors, compress=True)
        return GoldenSpec(kind=self.kind, bars=self.bars, fp16_bars=None, **names)


def _drop_low_bits(array: np.ndarray) -> np.ndarray:
    """Round to the resolution of the largest value, so that the tiny values of a large softmax compress well."""
    if array.dtype != np.float32 or not array.any() or not np.isfinite(array).all():
        return array
    step = 2.0 ** (math.floor(math.log2(np.abs(array).max())) - 23)
    return np.asarray(np.round(array.astype(np.float64) / step) * step, np.float32)
