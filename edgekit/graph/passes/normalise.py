"""The passes that every model takes once, whatever the target."""

import logging
from dataclasses import replace

from edgekit.graph.builder import Builder
from edgekit.graph.imported import Imported
from edgekit.graph.ir import Graph, Value
from edgekit.graph.rewriting import copy, rewrite
from edgekit.graph.rules.canonical import CANONICAL, RECOGNISE
from edgekit.graph.rules.fold import FOLD
from edgekit.graph.rules.simplify import SIMPLIFY
from edgekit.spill import page_out

_log = logging.getLogger(__name__)

# Recognition comes before folding, which would hide an activation's constants in the weights next to it.
PASSES = {"canonicalise": CANONICAL, "recognise": RECOGNISE, "fold": FOLD}
_MOST_HELD_BYTES = 128_000_000


def normalise(graph: Graph) -> Graph:
    _log.info("Normalising the graph")
    for name, rules in PASSES.items():
        graph = rewrite(graph, (*SIMPLIFY, *rules), name)
    return graph


def _with_weights_on_disk(graph: Graph) -> Graph:
    """If they are large: a vendor's converter takes three times their size by itself."""
    weights = {value: value.data for value in graph.constants if value.data is not None and value.is_float}
    if sum(array.nbytes for array in weights.values()) <= _MOST_HELD_BYTES:
        return graph
    mapped = zip(weights, page_out([*weights.values()]), strict=True)
    return copy(graph, Builder(), {old: Value(old.dtype, old.shape, array) for old, array in mapped})


def normalise_model(model: Imported) -> Imported:
    return replace(model, graph=_with_weights_on_disk(normalise(model.graph)))
