"""A model as the C tables describe it: each way to run it, and at each size its files and ports."""

from collections.abc import Sequence
from dataclasses import dataclass

from edgekit.bundle.golden import GoldenSample
from edgekit.bundle.manifest import Size
from edgekit.errors import RefusedError
from edgekit.runners.signature import setup_of
from edgekit.sdk.contents import Model
from edgekit.sdk.files import Shelf, Stored
from edgekit.sdk.golden import FlatGolden, flattened
from edgekit.sdk.ways import Way
from edgekit.targets import describe_target

_MOST_AXES = 10  # EK_MAX_RANK


@dataclass(frozen=True)
class Build:
    """One way's files at one size."""

    size: Size
    files: tuple[Stored, ...]  # the model, and then any weights
    golden: FlatGolden
    golden_file: Stored | None


@dataclass(frozen=True)
class Card:
    model: Model
    ways: tuple[Way, ...]
    layouts: tuple[tuple[Build, ...], ...]  # each at every size; ways that run the same files share one
    layout_of: tuple[int, ...]  # for each way


def card_of(model: Model, ways: Sequence[Way], shelf: Shelf, with_golden: bool) -> Card:
    keys = [(way.bundle.path, way.precompiled) for way in ways]
    distinct = list(dict.fromkeys(keys))
    layouts = tuple(
        tuple(_build(model, way, size, shelf, with_golden) for size in way.bundle.manifest.each_size)
        for way in (ways[keys.index(key)] for key in distinct)
    )
    return Card(model, tuple(ways), layouts, tuple(map(distinct.index, keys)))


def shelved_files(model: Model, way: Way, size: Size, shelf: Shelf) -> tuple[Stored, ...]:
    stem = f"{model.name} {way.tier.name}" if len(model.tiers) > 1 else model.name
    paths = setup_of(size, way.bundle.path, way.engine, way.precompiled).files
    if describe_target(way.target).finds_weights_by_name:
        return shelf.put(stem, "model", {path.suffix: path for path in paths})
    named = zip((stem, f"{stem} weights"), paths, strict=False)
    return tuple(shelf.put(name, "model", {path.suffix: path})[0] for name, path in named)


def _build(model: Model, way: Way, size: Size, shelf: Shelf, with_golden: bool) -> Build:
    for port in (*size.inputs, *size.outputs):
        if max(len(port.shape), len(port.runtime.shape)) > _MOST_AXES:
            message = f"`{port.name}` has more than {_MOST_AXES} axes, the most that the C library takes"
            raise RefusedError(message, "reshape it in the model, or use `--as python`")
    files = shelved_files(model, way, size, shelf)
    if not with_golden:
        return Build(size, files, FlatGolden(b"", {}, {}), None)
    has_heap = way.tier.profile.platform.os != "bare-metal"
    golden = flattened(GoldenSample.read(*way.locate_golden(size)), size, way.exact, packed=has_heap)
    return Build(size, files, golden, shelf.put(f"{model.name} golden", "golden", {".bin": golden.content})[0])
