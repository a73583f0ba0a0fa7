"""Arithmetic on axes, permutations and windows, written once for every format."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from edgekit.tensors import Array, Shape

Perm = tuple[int, ...]
Pads = tuple[tuple[int, int], ...]  # (before, after) for each axis
T = TypeVar("T")


def positive_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"it has no axis {axis}")
    return axis % rank


def with_item(items: Sequence[T], index: int, item: T) -> tuple[T, ...]:
    return (*items[:index], item, *items[index + 1 :])


def permute(items: Sequence[T], perm: Sequence[int]) -> tuple[T, ...]:
    return tuple(items[axis] for axis in perm)


def inverse(perm: Sequence[int]) -> Perm:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def axis_to_last(axis: int, rank: int) -> Perm:
    return (*(other for other in range(rank) if other != axis), axis)


def to_channels_first(rank: int) -> Perm:
    return (0, rank - 1, *range(1, rank - 1))


def swap_last_two(rank: int) -> Perm:
    return (*range(rank - 2), rank - 1, rank - 2)


def with_rank(shape: Shape, rank: int) -> Shape:
    """The shape with leading ones, as broadcasting reads it."""
    return (1,) * (rank - len(shape)) + shape


def positions_along(shape: Shape, axis: int) -> Array:
    """0, 1, 2 and so on along the axis, ready to broadcast to the shape."""
    return np.arange(shape[axis]).reshape(with_item((1,) * len(shape), axis, -1))


def moves_data(shape: Shape, perm: Sequence[int]) -> bool:
    """False for a transpose that moves only axes of size one."""
    order = [axis for axis in perm if shape[axis] != 1]
    return order != sorted(order)


def reshape_groups(before: Shape, after: Shape) -> list[tuple[list[int], list[int]]]:
    """The smallest runs of axes that a reshape turns into one another, leaving out axes of size one."""
    old, new = ([axis for axis, size in enumerate(shape) if size != 1] for shape in (before, after))
    groups = []
    while old:
        group = [old.pop(0)], [new.pop(0)]
        old_size, new_size = before[group[0][0]], after[group[1][0]]
        while old_size != new_size:
            if old_size < new_size:
                group[0].append(old.pop(0))
                old_size *= before[group[0][-1]]
            else:
                group[1].append(new.pop(0))
                new_size *= after[group[1][-1]]
        groups.append(group)
    return groups


def step_of(kept: range) -> int:
    """A slice's step, which means nothing where it keeps one element."""
    return kept.step if len(kept) > 1 else 1


def window_spans(kernel: Sequence[int], dilations: Sequence[int]) -> Shape:
    return tuple((size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True))


def window_counts(sizes: Sequence[int], spans: Sequence[int], strides: Sequence[int], pads: Pads) -> Shape:
    """How many whole windows fit along each padded axis."""
    axes = zip(sizes, spans, strides, pads, strict=True)
    counts = tuple((size + sum(pad) - span) // stride + 1 for size, span, stride, pad in axes)
    if min(counts) < 1:
        raise ValueError("the input is smaller than the window")
    return counts


def split_evenly(total: int, extra_first: bool = False) -> tuple[int, int]:
    half = total // 2
    return (total - half, half) if extra_first else (half, total - half)


def same_pads(sizes: Sequence[int], spans: Sequence[int], strides: Sequence[int], extra_first: bool = False) -> Pads:
    """The padding that gives ceil(size / stride) windows."""
    return tuple(
        split_evenly(max((-(-size // stride) - 1) * stride + span - size, 0), extra_first)
        for size, span, stride in zip(sizes, spans, strides, strict=True)
    )


def no_pads(count: int) -> Pads:
    return ((0, 0),) * count


def crops(pads: Pads) -> Pads:
    return tuple((min(before, 0), min(after, 0)) for before, after in pads)


def additions(pads: Pads) -> Pads:
    return tuple((max(before, 0), max(after, 0)) for before, after in pads)


def is_padded(pads: Pads) -> bool:
    return any(before or after for before, after in pads)
