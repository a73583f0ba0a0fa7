"""Which of a bundle's sizes an input or a `--shape` means."""

import re
from collections.abc import Mapping, Sequence

from edgekit.bundle.manifest import Size, TensorManifest
from edgekit.bundle.signature import ModelFiles, Port
from edgekit.errors import InputError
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
    raise _unlisted(manifest, shapes_text(dict(wanted)).lstrip("="))


def size_for(manifest: TensorManifest, given: Mapping[str, Shape]) -> ModelFiles:
    """The size that takes these arrays. A leading axis of 1 may be missing or extra."""
    if not manifest.sizes:
        return manifest
    for size in manifest.sizes:
        if all(_plain(size.shapes[name]) == _plain(shape) for name, shape in given.items() if name in size.shapes):
            return size
    ranks_fit = all(len(given.get(name, shape)) == len(shape) for name, shape in manifest.shapes.items())
    spans = manifest.ranges if ranks_fit else None
    if spans and all(span.input in given and given[span.input][span.axis] in span.sizes for span in spans):
        return _within_range(manifest, given)
    raise _unlisted(manifest, shapes_text(given))


def _plain(shape: Shape) -> Shape:
    return _plain(shape[1:]) if shape[:1] == (1,) else shape


def _within_range(manifest: TensorManifest, given: Mapping[str, Shape]) -> ModelFiles:
    """Open axes take the given sizes. Those of the outputs are -1, and only the runtime can tell them."""

    def opened(ports: Sequence[Port], sizes: Shape | None) -> Port:
        courses = zip(*(port.shape for port in ports), strict=True)
        shape = tuple(
            own[0] if len(set(own)) == 1 else sizes[axis] if sizes else -1 for axis, own in enumerate(courses)
        )
        return ports[0] if shape == ports[0].shape else ports[0].reshaped(shape)

    inputs = [
        opened(ports, given.get(ports[0].name))
        for ports in zip(*(size.inputs for size in manifest.each_size), strict=True)
    ]
    outputs = [opened(ports, None) for ports in zip(*(size.outputs for size in manifest.each_size), strict=True)]
    return manifest.each_size[0].model_copy(update={"inputs": tuple(inputs), "outputs": tuple(outputs)})


def _unlisted(manifest: TensorManifest, given: str) -> InputError:
    listed = "; ".join(shapes_text(size.shapes) for size in manifest.each_size)
    spans = f"`run` takes {' and '.join(map(str, manifest.ranges))}, and " if manifest.ranges else ""
    return InputError(f"the bundle has no size {given}", f"{spans}it was checked at {listed}")
