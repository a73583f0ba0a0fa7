from pathlib import Path

from edgekit.converters.base import Format, Options
from edgekit.converters.openvino.vendor import convert
from edgekit.converters.through_onnx import EVERYTHING, as_onnx, lowering_to
from edgekit.graph.ir import Graph
from edgekit.graph.support import rank_at_most
from edgekit.isolation import isolated

SUPPORT = EVERYTHING | {"GridSample": (rank_at_most(4),)}


def _write(graph: Graph, options: Options, folder: Path) -> tuple[str, ...]:
    with as_onnx(graph, folder) as source:
        isolated(convert, source, folder / "model.xml", options.precision == "fp16")
    return ("model.xml", "model.bin")


FORMAT = Format(SUPPORT, lambda _: ("fp32", "fp16"), lowering_to(SUPPORT), _write)
