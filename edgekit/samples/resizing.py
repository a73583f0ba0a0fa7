"""Arrays of one size as samples for a model's other sizes: cropped, or repeated."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from edgekit.samples.arrays import ArrayReader, stored_shapes
from edgekit.samples.finding import File
from edgekit.tensors import Array, Shape, Spec, Tensors

OpenAxes = Mapping[str, tuple[int, ...]]  # by input, the axes in which its sizes differ


@dataclass(frozen=True)
class ResizingReader:
    specs: dict[str, Spec]
    open_axes: OpenAxes

    def _as_stored(self, file: File) -> ArrayReader:
        stored, specs = stored_shapes(file, self.specs), {}
        for name, spec in self.specs.items():
            own = ((1,) * len(spec.shape) + stored.get(name, ()))[-len(spec.shape) :]  # a stack's axis comes first
            axes = self.open_axes.get(name, ())
            specs[name] = spec._replace(
                shape=tuple(max(own[axis], 1) if axis in axes else size for axis, size in enumerate(spec.shape))
            )
        return ArrayReader(specs)

    def count(self, file: File) -> int:
        return self._as_stored(file).count(file)

    def read(self, file: File, rows: Iterable[int]) -> Iterator[Tensors]:
        for sample in self._as_stored(file).read(file, rows):
            yield {name: _resized(array, self.specs[name].shape) for name, array in sample.items()}


def _resized(array: Array, shape: Shape) -> Array:
    if array.shape == shape:
        return array
    return array[np.ix_(*(np.arange(wanted) % size for wanted, size in zip(shape, array.shape, strict=True)))]
