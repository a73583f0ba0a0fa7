"""Finds which of a bundle's sizes an input or a `--shape` means."""

import re
from collections.abc import Mapping, Sequence

from edgekit.bundle.manifest import Size, TensorManifest
from edgekit.bundle.signature import ModelFiles
from edgekit.errors import InputError
from edgekit.runtime.signature import size_within_ranges
from edgekit.tensors import Shape, shapes_text

ShapeChoice = str | Sequence[str] | Mapping[str, Sequence[int]]


def size_named(manifest: TensorManifest, shape: ShapeChoice) -> Size:
    """The first, if `shape` is empty. A shape with no name may be any input's."""
    texts = [shape] if isinstance(shape, str) else shape
    pairs = texts.items() if isinstance(texts, Mapping) else [text.rpartition("=")[::2] for text in texts]
    wanted = [(name.strip(), tuple(map(int, re.findall(r"\d+", str(sizes))))) for name, sizes in pairs]
    for size in manifest.each_size:
        if all(size.shapes.get(name) == sizes if name else sizes in size.shapes.values() for name, sizes in wanted):
            return size
    raise _unknown_size_error(manifest, shapes_text(dict(wanted)).lstrip("="))


def size_for(manifest: TensorManifest, given: Mapping[str, Shape]) -> ModelFiles:
    """The size that takes these arrays. A leading axis of 1 may be missing or extra."""
    if not manifest.sizes:
        return manifest
    for size in manifest.sizes:
        shared = given.keys() & size.shapes.keys()
        if all(_without_batch(size.shapes[name]) == _without_batch(given[name]) for name in shared):
            return size
    if model := size_within_ranges(manifest.each_size, manifest.ranges or (), given):
        return model
    raise _unknown_size_error(manifest, shapes_text(given))


def _without_batch(shape: Shape) -> Shape:
    return _without_batch(shape[1:]) if shape[:1] == (1,) else shape


def _unknown_size_error(manifest: TensorManifest, given: str) -> InputError:
    listed = "; ".join(shapes_text(size.shapes) for size in manifest.each_size)
    spans = f"`run` takes {' and '.join(map(str, manifest.ranges))}, and " if manifest.ranges else ""
    return InputError(f"the bundle has no size {given}", f"{spans}it was checked at {listed}")
