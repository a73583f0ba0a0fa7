"""The sample that travels with a bundle, by which any device can tell that the model is right there."""

from dataclasses import dataclass
from pathlib import Path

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

    def saved(self, folder: Path, tag: str = "") -> Golden:
        parts = f"golden_parts{tag}.npz" if self.parts else None
        names = Golden(input=f"golden_input{tag}.npz", output=f"golden_output{tag}.npz", parts=parts, bars=self.bars)
        save_tensors(folder / names.input, self.inputs)
        save_tensors(folder / names.output, self.outputs)
        if parts:
            save_tensors(folder / parts, self.parts, compress=True)
        return names
