"""The passes that every model takes once, whatever the format."""

import logging
from dataclasses import replace

from edgekit.graph.importer import Imported, import_model
from edgekit.graph.ir import Graph
from edgekit.graph.rewriting import rewrite
from edgekit.graph.rules.canonical import CANONICAL
from edgekit.graph.rules.fold import FOLD
from edgekit.graph.rules.recognise import RECOGNISE
from edgekit.graph.rules.simplify import SIMPLIFY
from edgekit.source.model import Source
from edgekit.source.signature import Inputs

_log = logging.getLogger(__name__)

# Recognition comes before folding, which would hide an activation's constants in the weights next to it.
PASSES = (CANONICAL, RECOGNISE, FOLD)


def normalise(graph: Graph) -> Graph:
    _log.info("Normalising the graph")
    for rules in PASSES:
        graph = rewrite(graph, (*SIMPLIFY, *rules))
    return graph


def load_normalised(source: Source, inputs: Inputs) -> Imported:
    model = import_model(source, inputs)
    return replace(model, graph=normalise(model.graph))
