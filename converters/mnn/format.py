import re
from pathlib import Path

from edgekit.converters.base import Format, Options
from edgekit.converters.mnn.vendor import convert
from edgekit.converters.through_onnx import EVERYTHING, as_onnx, lowering_to
from edgekit.graph.ir import Graph
from edgekit.isolation import VendorError, isolated

SUPPORT = EVERYTHING


def _write(graph: Graph, options: Options, folder: Path) -> tuple[str, ...]:
    with as_onnx(graph, folder) as source:
        try:
            isolated(convert, source, folder / "model.mnn", options.precision == "fp16")
        except VendorError as error:
            if missing := re.search(r"These Op Not Support: *(.+)", error.printed):
                raise VendorError(f"it lacks {missing[1].strip()}") from error
            raise
    return ("model.mnn",)


FORMAT = Format(SUPPORT, lambda _: ("fp32", "fp16"), lowering_to(SUPPORT), _write)
