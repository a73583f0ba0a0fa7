"""What the formats that edgekit writes operator by operator share: a table of lowerings, and common limits."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from edgekit.graph.builder import Builder
from edgekit.graph.ir import FLOAT, Value
from edgekit.graph.quant_params import has_constant_parameters
from edgekit.graph.support import Limit, only_if, rank_at_most, types

F = TypeVar("F")


class Lowerings(dict[str, F]):
    """A format's function for each core operator. `support` has the limits of each, which end with `common`."""

    def __init__(self, max_rank: int, *common: Limit) -> None:
        self.support: dict[str, tuple[Limit, ...]] = {}
        self._max_rank, self._common = max_rank, common

    def register(self, op: str, *limits: Limit, rank: int | None = None, any_rank: bool = False) -> Callable[[F], F]:
        """A decorator. `rank` replaces the format's usual limit on ranks, and `any_rank` removes it."""
        ranks = () if any_rank else (rank_at_most(rank or self._max_rank),)

        def add(lowering: F) -> F:
            self[op], self.support[op] = lowering, (*ranks, *limits, *self._common)
            return lowering

        return add


FLOATS = types(FLOAT)
TWO_DIMENSIONAL = only_if(lambda node: node.output.rank == 4, "it is not two-dimensional")
CONSTANT_AFFINE = only_if(has_constant_parameters, "its scale or bias is computed")
NO_NEGATIVE_INDICES = only_if(lambda node: not node["wraps"], "its indices may be negative")
SYMMETRIC_COORDINATES = only_if(
    lambda node: node["coordinates"] in ("half_pixel", "align_corners"), "its coordinates are asymmetric"
)


def wrap_around(b: Builder, x: Value, dtype: np.dtype[Any]) -> Value:
    """What a cast of `x` to a short integer type would give, still in x's own type."""
    limits = np.iinfo(dtype)
    return b.add(b.binary("Mod", b.sub(x, limits.min), 2**limits.bits), limits.min)
