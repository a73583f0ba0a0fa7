"""The ways in which a ready file's inputs and outputs may stand for an original's.

Only names, order and shapes rank them, never values. So the first way is fixed before anything is compared.
"""

import math
import re
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, permutations, product
from typing import Literal, NamedTuple

import numpy as np

from edgekit.converters.ready import FileTensor
from edgekit.errors import InputError, choices_hint
from edgekit.tensors import Array, Shape, Spec, cast_exactly

Axes = tuple[int, ...]
Evidence = Literal["name", "order", "elimination", "--match"]
MatchOption = str | Sequence[str] | Mapping[str, str]

_MOST_AXES = 6  # whose permutations are listed
_MOST_ORDERS = 720
_MOST_APART = 4  # axes, in a runtime that keeps the batch apart
_WITH_AXES = re.compile(r"(.*)@(\d+(?:,\d+)*)", re.DOTALL)


class Layout(NamedTuple):
    shape: Shape  # in the file
    axes: Axes | None = None  # the file's tensor is the original's, transposed so
    batched: bool = False  # its first axis is a batch that the runtime keeps apart


_UNDECIDED = Layout(())


@dataclass(frozen=True)
class Pair:
    name: str  # in the original
    spec: Spec
    tensor: FileTensor
    by: Evidence
    stated_axes: Axes | None = None  # with `--match`
    layout: Layout = _UNDECIDED

    @property
    def flag(self) -> str:
        axes = self.layout.axes or (tuple(range(len(self.spec.shape))) if self.layout.shape != self.spec.shape else ())
        return "--match " + shlex.quote(f"{self.name}={self.tensor.name}" + f"@{','.join(map(str, axes))}" * bool(axes))

    def as_original(self, array: Array) -> Array:
        """An output. What cannot take the original's shape or type keeps its own, and so compares as wrong."""
        if self.tensor.scale and self.spec.dtype.kind == "f":
            array = (array.astype(np.float32) - (self.tensor.zero_point or 0)) * np.float32(self.tensor.scale)
        if array.size == math.prod(self.spec.shape):
            if axes := self.layout.axes:
                array = array.reshape([self.spec.shape[axis] for axis in axes]).transpose(np.argsort(axes))
            array = array.reshape(self.spec.shape)
        cast = cast_exactly(array, self.spec.dtype)
        return array if cast is None else cast


class Stated(NamedTuple):
    """One `--match`."""

    tensor: str
    axes: Axes | None


def parse_matches(option: MatchOption, *sides: tuple[Collection[str], Sequence[FileTensor]]) -> list[dict[str, Stated]]:
    """For each side, by the original's name. Names may themselves hold `=` and `@`."""
    texts = [option] if isinstance(option, str) else option
    found: list[dict[str, Stated]] = [{} for _ in sides]
    for text in [f"{name}={value}" for name, value in texts.items()] if isinstance(texts, Mapping) else texts:
        split = _WITH_AXES.fullmatch(text)
        forms = [(text, None), *([(split[1], tuple(map(int, split[2].split(","))))] if split else [])]
        hits = [
            (stated, name, Stated(tensor.name, axes))
            for stated, (names, tensors) in zip(found, sides, strict=True)
            for (pair, axes), name, tensor in product(forms, names, tensors)
            if pair in (f"{name}={own}" for own in (tensor.name, *tensor.other_names))
        ]
        if not hits:
            known = [f"{name}={tensor.name}" for names, tensors in sides for name, tensor in product(names, tensors)]
            message = f"`--match {text}` does not pair a tensor of the original with one of the file"
            raise InputError(message, f"write `ORIGINAL=FILE`; {choices_hint(text, known)}")
        for stated, name, value in hits:
            if name in stated or any(each.tensor == value.tensor for each in stated.values()):
                raise InputError(f"`--match` names `{name}` or `{value.tensor}` twice", "pair each tensor once")
            stated[name] = value
    return found


def _without_punctuation(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).casefold()


def _without_affixes(name: str) -> str:
    """Those that TensorFlow's converter adds."""
    return _without_punctuation(re.sub(r"^serving_default_|:0$", "", name))


def pair_by_name(
    specs: Mapping[str, Spec], tensors: Sequence[FileTensor], stated: Mapping[str, Stated]
) -> dict[str, Pair]:
    pairs = {}
    for name, (own, axes) in stated.items():
        if axes and sorted(axes) != list(range(rank := len(specs[name].shape))):
            raise InputError(f"`--match` does not list the {rank} axes of `{name}`", "give each once, counting from 0")
        pairs[name] = Pair(name, specs[name], next(each for each in tensors if each.name == own), "--match", axes)
    for simplify in (str, _without_punctuation, _without_affixes):
        names = [name for name in specs if name not in pairs]
        free = [tensor for tensor in tensors if all(pair.tensor != tensor for pair in pairs.values())]
        alike = [
            (name, x) for name, x in product(names, free) if simplify(name) in map(simplify, (x.name, *x.other_names))
        ]
        for name, tensor in alike:
            if simplify(name) and sum(name == other or tensor == its for other, its in alike) == 1:
                pairs[name] = Pair(name, specs[name], tensor, "name")
    return pairs


def pair_the_rest(
    specs: Mapping[str, Spec], tensors: Sequence[FileTensor], named: Mapping[str, Pair], fit: Callable[[Pair], int]
) -> Iterator[list[Pair]]:
    """The first way keeps the order of the tensors that fit equally well. `fit` is 0 for a pair that cannot be."""
    names = [name for name in specs if name not in named]
    free = [tensor for tensor in tensors if all(pair.tensor != tensor for pair in named.values())]
    fits = {(name, x): fit(Pair(name, specs[name], x, "order")) for name, x in product(names, free)}

    def complete(chosen: Mapping[str, FileTensor]) -> list[Pair]:
        def evidence(name: str) -> Evidence:
            return "order" if sum(bool(fits[name, other]) for other in free) > 1 else "elimination"

        pairs = {**named, **{name: Pair(name, specs[name], x, evidence(name)) for name, x in chosen.items()}}
        return [pairs[name] for name in specs if name in pairs]

    first: dict[str, FileTensor] = {}
    for name, tensor in sorted(fits, key=lambda pair: -fits[pair]):
        if fits[name, tensor] and name not in first and tensor not in first.values():
            first[name] = tensor
    yield complete(first)
    for order in islice(permutations(free, len(first)), _MOST_ORDERS):
        chosen = dict(zip(first, order, strict=True))
        if chosen != first and all(fits[pair] for pair in chosen.items()):
            yield complete(chosen)


def _without_units(shape: Sequence[int]) -> Shape:
    return tuple(size for size in shape if size != 1)


def _channel_moves(rank: int) -> list[Axes]:
    """From first to last, and back."""
    return [(0, *range(2, rank), 1), (0, rank - 1, *range(1, rank - 1))] if rank > 2 else []


def list_layouts(pair: Pair, dims: Sequence[int | str | None] | None, moves_channels: bool = True) -> list[Layout]:
    """Those that give a tensor of these `dims`: as it is, with its channels moved, reshaped, or otherwise transposed.

    Two that put the values in the same order count as one.
    """
    shape, as_it_is = pair.spec.shape, tuple(range(len(pair.spec.shape)))
    is_fixed = dims is not None and all(isinstance(size, int) for size in dims)
    fixed = tuple(size for size in dims or () if isinstance(size, int))

    def transposed(axes: Axes) -> Layout | None:
        moved = tuple(shape[axis] for axis in axes)
        if is_fixed and _without_units(moved) == _without_units(fixed):
            return Layout(fixed, axes)
        admitted = dims is None or (
            len(dims) == len(moved) and all(not isinstance(a, int) or a == b for a, b in zip(dims, moved, strict=True))
        )
        return Layout(moved, axes) if admitted else None

    reshaped = Layout(fixed, as_it_is) if is_fixed and math.prod(fixed) == math.prod(shape) else None
    if pair.stated_axes:
        ways = [transposed(pair.stated_axes), reshaped and reshaped._replace(axes=pair.stated_axes)]
    else:
        moves = [way for axes in _channel_moves(len(shape)) if (way := transposed(axes))]
        exact = [way for way in moves if moves_channels and way.shape == tuple(shape[axis] for axis in way.axes or ())]
        others = map(transposed, permutations(as_it_is)) if len(shape) <= _MOST_AXES else ()
        ways = [transposed(as_it_is), *exact, reshaped, *moves, *others]
    by_order: dict[Axes, Layout] = {}
    for way in filter(None, ways):
        order = tuple(axis for axis in way.axes or () if shape[axis] != 1)
        by_order.setdefault(order, way._replace(axes=None) if list(order) == sorted(order) else way)
    return list(by_order.values())


def list_batchings(pair: Pair) -> list[Layout]:
    """For a runtime that keeps the batch apart. They all hold the same values in the same order."""
    axes, rank = pair.stated_axes, pair.tensor.rank
    shape = tuple(pair.spec.shape[axis] for axis in axes) if axes else pair.spec.shape
    if (usual := pair.tensor.usual_shape) and math.prod(usual) == math.prod(shape):
        return list_layouts(pair, usual)[:1]
    ways = [Layout(shape[:at] + shape[at + 1 :], axes) for at, size in enumerate(shape[:2]) if size == 1 and shape[1:]]
    ways += [Layout(shape or (1,), axes), *[Layout(shape, axes, batched=True)] * (len(shape) > 1 and shape[0] > 1)]
    usable = [way for way in dict.fromkeys(ways) if len(way.shape) - way.batched <= _MOST_APART]
    return [way for way in usable if len(way.shape) - way.batched == rank] or usable


def with_layouts(pairs: Sequence[Pair], layouts: Callable[[Pair], Sequence[Layout]]) -> Iterator[list[Pair]]:
    for chosen in product(*map(layouts, pairs)):
        yield [replace(pair, layout=layout) for pair, layout in zip(pairs, chosen, strict=True)]
