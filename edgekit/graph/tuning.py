"""The passes that make a float graph faster on a CPU."""

from collections.abc import Iterable

from edgekit.graph.builder import Rule
from edgekit.graph.ir import Graph
from edgekit.graph.pruning import pruned
from edgekit.graph.rewriting import rewrite
from edgekit.graph.rules.fold import FOLD_SCALES
from edgekit.graph.rules.joins import JOINS
from edgekit.graph.rules.simplify import SIMPLIFY
from edgekit.graph.rules.strength_reduction import STRENGTH_REDUCTIONS
from edgekit.graph.rules.tiling import FULL_TILES


def reduce_strength(graph: Graph) -> Graph:
    """The part that holds at any size of the inputs."""
    return rewrite(pruned(graph), (*SIMPLIFY, *FOLD_SCALES, *STRENGTH_REDUCTIONS, *JOINS))


def tune(graph: Graph, for_runtime: Iterable[Rule]) -> Graph:
    return rewrite(reduce_strength(graph), (*SIMPLIFY, *FULL_TILES, *for_runtime))
