"""What the formats that edgekit writes operator by operator share: a table of lowerings, and common limits."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from edgekit.graph.axes import is_padded, with_rank
from edgekit.graph.builder import Builder
from edgekit.graph.ir import FLOAT, Node, Value
from edgekit.graph.quant_params import has_constant_parameters
from edgekit.graph.rules.decompose import has_one_class
from edgekit.graph.support import Limit, only_if, rank_at_most, types

F = TypeVar("F")
Operators = str | Iterable[str]  # one, or several that share a lowering and limits


class Lowerings(dict[str, F]):
    """A format's function for each core operator. `support` has the limits of each, which end with `common`."""

    def __init__(self, max_rank: int, *common: Limit) -> None:
        self.support: dict[str, tuple[Limit, ...]] = {}
        self._max_rank, self._common = max_rank, common

    def register(self, ops: Operators, *limits: Limit, rank: int = 0, any_rank: bool = False) -> Callable[[F], F]:
        """A decorator. `rank` replaces the format's usual limit on ranks, and `any_rank` removes it."""
        ranks = () if any_rank else (rank_at_most(rank or self._max_rank),)

        def add(lowering: F) -> F:
            for op in [ops] if isinstance(ops, str) else ops:
                self[op], self.support[op] = lowering, (*ranks, *limits, *self._common)
            return lowering

        return add


def has_constant_weights(node: Node) -> bool:
    """Its bias too, but not a recurrent layer's states."""
    return all(value.data is not None for value in node.inputs[1:4])


def _has_channel_slopes(node: Node) -> bool:
    x, slope = node.inputs
    by_channel = (1, *x.shape[1:2], *(1,) * (x.rank - 2))
    return slope.data is not None and x.rank >= 2 and with_rank(slope.shape, x.rank) == by_channel


FLOATS = types(FLOAT)
TWO_DIMENSIONAL = only_if(lambda node: node.output.rank == 4, "it is not two-dimensional")
CONSTANT_AFFINE = only_if(has_constant_parameters, "its scale or bias is computed")
NO_NEGATIVE_INDICES = only_if(lambda node: not node["wraps"], "its indices may be negative")
CONSTANT_WEIGHTS = only_if(has_constant_weights, "its weights or bias are computed")
CHANNEL_SLOPES = only_if(_has_channel_slopes, "its slopes are not one constant for each channel")
ONE_CLASS = only_if(has_one_class, "it has several classes or images")
PADS_LAST_TWO_AXES = only_if(lambda node: not is_padded(node["pads"][:-2]), "it pads an axis before the last two")
PADS_WITHIN_WINDOW = only_if(
    lambda node: all(max(pads) < size for pads, size in zip(node["pads"], node["kernel"], strict=True)),
    "its padding is as wide as its window",
)
SYMMETRIC_COORDINATES = only_if(
    lambda node: node["coordinates"] in ("half_pixel", "align_corners"), "its coordinates are asymmetric"
)


def wrap_around(b: Builder, x: Value, dtype: np.dtype[Any]) -> Value:
    """What a cast of `x` to a short integer type would give, still in x's own type."""
    limits = np.iinfo(dtype)
    return b.add(b.binary("Mod", b.sub(x, limits.min), 2**limits.bits), limits.min)
