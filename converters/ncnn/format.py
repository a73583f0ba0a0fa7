from pathlib import Path

from edgekit.converters.base import Format, Options
from edgekit.converters.ncnn import images, lookup, movement, recurrent, reductions  # noqa: F401 - they register
from edgekit.converters.ncnn.edges import with_blob_inputs, with_blob_outputs
from edgekit.converters.ncnn.emitter import SUPPORT, Emitter, edge_names
from edgekit.converters.ncnn.trimming import layer_list
from edgekit.graph.ir import Graph
from edgekit.graph.rewriting import rewrite
from edgekit.graph.rules.batch import WITHOUT_BATCH
from edgekit.graph.rules.canonical import transpose_as_reshape
from edgekit.graph.rules.float_arithmetic import IN_FLOATS, exact_quotient_before_rounding
from edgekit.graph.rules.layout import before_reshape, through_operands
from edgekit.graph.rules.masks import MASKS
from edgekit.graph.rules.picking import PICKING
from edgekit.graph.rules.simplify import SIMPLIFY
from edgekit.graph.support import legalise

# The oldest release in which the operator table was run and was right. In 20230517 much of it is not.
_OLDEST_RUNTIME = "ncnn 1.0.20231027"
_REMEDIES = (*WITHOUT_BATCH, *MASKS, *IN_FLOATS, *PICKING)


def _lower(graph: Graph, options: Options) -> Graph:
    graph = legalise(graph, SUPPORT, (exact_quotient_before_rounding,), _REMEDIES)
    # This brings activations next to their layers, and cancels the transposes between convolutions over a batch.
    graph = rewrite(graph, (*SIMPLIFY, through_operands, before_reshape))
    return with_blob_outputs(graph)


def _finish(graph: Graph, options: Options) -> Graph:
    return legalise(with_blob_inputs(graph), SUPPORT, (transpose_as_reshape,), _REMEDIES)


def _write(graph: Graph, options: Options, folder: Path) -> tuple[str, ...]:
    network = Emitter(graph, half=options.precision == "fp16").network()
    (folder / "model.param").write_bytes(network.param().encode())
    with (folder / "model.bin").open("wb") as file:
        file.writelines(network.bin())
    (folder / "layers.txt").write_bytes(layer_list(network).encode())
    return "model.param", "model.bin"


FORMAT = Format(
    SUPPORT,
    lambda _: ("fp32", "fp16"),
    _lower,
    _write,
    _finish,
    oldest_runtime=lambda built, options: _OLDEST_RUNTIME,
    edge_names=edge_names,
)
