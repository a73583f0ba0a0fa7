"""Samples in NumPy files, one sample a file."""

import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgekit.errors import InputError
from edgekit.tensors import MAX_TENSOR_BYTES, Array, Shape, Spec, Tensors, cast_exactly, shape_text, size_text

_UNNAMED = "arr_0"  # what `numpy.savez` calls an array given without a keyword
_HOW_TO_SAVE = "save each sample with `numpy.savez(file, **{input_name: array})`"


@dataclass(frozen=True)
class SampleFiles:
    files: tuple[Path, ...]

    @classmethod
    def find(cls, path: Path) -> "SampleFiles":
        if path.is_file():
            return cls((path,))
        if not path.is_dir():
            raise InputError(f"the samples `{path}` do not exist", "give a folder of `.npz` files")
        files = [
            file
            for file in sorted(path.rglob("*"))
            if file.suffix.lower() in (".npz", ".npy") and file.is_file() and not _hidden(file.relative_to(path))
        ]
        if not files:
            raise InputError(f"`{path}` holds no `.npz` or `.npy` file", _HOW_TO_SAVE)
        return cls(tuple(files))

    def shapes(self, inputs: Collection[str]) -> dict[str, Shape]:
        """The shapes in the first sample, by input name."""
        return {name: array.shape for name, array in _load(self.files[0], inputs).items()}

    def for_model(self, specs: Mapping[str, Spec]) -> "Samples":
        return Samples(self.files, dict(specs))


@dataclass(frozen=True)
class Samples:
    """Samples in a model's types and shapes, each read when it is reached. Small enough to send to a child process."""

    files: tuple[Path, ...]
    specs: dict[str, Spec]

    def __len__(self) -> int:
        return len(self.files)

    def __iter__(self) -> Iterator[Tensors]:
        return (read_sample(file, self.specs) for file in self.files)

    def subset(self, positions: Iterable[int]) -> "Samples":
        return Samples(tuple(self.files[position] for position in positions), self.specs)

    def spread(self, count: int) -> "Samples":
        """Up to `count` of them, taken evenly from first to last."""
        return self.subset(np.linspace(0, len(self) - 1, min(count, len(self))).round().astype(int))


def _hidden(relative: Path) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in relative.parts)


def read_sample(file: Path, specs: Mapping[str, Spec]) -> Tensors:
    return conform(_load(file, specs), specs, f"`{file}`")


def _load(file: Path, inputs: Collection[str]) -> Tensors:
    try:
        loaded = np.load(file, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            arrays = {_UNNAMED: loaded}
        else:
            with loaded:
                if (unpacked := sum(entry.file_size for entry in loaded.zip.infolist())) > MAX_TENSOR_BYTES:
                    message = f"`{file}` unpacks to {size_text(unpacked)}; the limit is {size_text(MAX_TENSOR_BYTES)}"
                    raise InputError(message, "put one sample in each file")
                wanted = [name for name in loaded if name in inputs] or list(loaded)  # labels may travel along
                arrays = {name: np.asarray(loaded[name]) for name in wanted}
    except OSError as error:
        raise InputError(f"cannot read `{file}`: {error.strerror or error}", "check the path") from error
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"`{file}` is damaged, or is not a NumPy file of plain arrays", _HOW_TO_SAVE) from error
    if len(inputs) == 1 and list(arrays) == [_UNNAMED]:
        return {next(iter(inputs)): arrays[_UNNAMED]}
    return arrays


def conform(arrays: Mapping[str, Array], specs: Mapping[str, Spec], where: str) -> Tensors:
    """One sample in exactly the model's types and shapes."""
    sample = {}
    for name, spec in specs.items():
        if name not in arrays:
            held = ", ".join(f"`{key}`" for key in arrays) or "nothing"
            raise InputError(f"{where} lacks the input `{name}`; it holds {held}", _HOW_TO_SAVE)
        array = np.asarray(arrays[name])
        if spec.shape not in (array.shape, (1, *array.shape)) and (spec.shape, array.shape) != ((), (1,)):
            hint = "every sample must have the model's input shape, one sample a file"
            if sorted(array.shape) == sorted(spec.shape):
                hint = "the same sizes are in another order: transpose the sample to the model's layout"
            raise InputError(f"in {where}, `{name}` is {shape_text(array.shape)}, not {shape_text(spec.shape)}", hint)
        if (cast := cast_exactly(array, spec.dtype)) is None:
            message = f"in {where}, `{name}` holds {array.dtype} values that {spec.dtype} cannot"
            raise InputError(message, f"save it as {spec.dtype}")
        sample[name] = np.array(cast.reshape(spec.shape), order="C")
    return sample
