from pathlib import Path

from edgekit.converters.base import Format, Options
from edgekit.converters.tflite import elementwise, images, movement, reductions  # noqa: F401 - they register
from edgekit.converters.tflite.emitter import SUPPORT, Emitter
from edgekit.converters.tflite.xnnpack import FOR_XNNPACK
from edgekit.graph.ir import Graph
from edgekit.graph.rewriting import rewrite
from edgekit.graph.rules.canonical import transpose_as_reshape
from edgekit.graph.rules.element_types import narrow_integers
from edgekit.graph.rules.fold import FOLD_SCALES
from edgekit.graph.rules.layout import SINK_TRANSPOSES, channels_last
from edgekit.graph.rules.simplify import SIMPLIFY
from edgekit.graph.support import legalise


def _lower(graph: Graph, options: Options) -> Graph:
    graph = legalise(narrow_integers(graph), SUPPORT)
    graph = rewrite(graph, (*SIMPLIFY, *FOLD_SCALES))  # decompositions leave new scales beside layers
    return rewrite(graph, (*SIMPLIFY, channels_last, *SINK_TRANSPOSES))


def _finish(graph: Graph, options: Options) -> Graph:
    return legalise(graph, SUPPORT, (transpose_as_reshape, *(FOR_XNNPACK if options.accelerator == "cpu" else ())))


def _write(graph: Graph, options: Options, folder: Path) -> tuple[str, ...]:
    (folder / "model.tflite").write_bytes(Emitter(graph, half=options.precision == "fp16").write())
    return ("model.tflite",)


FORMAT = Format(
    SUPPORT, lambda _: ("fp32", "fp16"), _lower, _write, _finish, oldest_runtime=lambda *_: "ai-edge-litert 1.2.0"
)
