"""What the formats with a vendor's converter share: the graph reaches that converter as an ONNX file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from edgekit.converters.half import halved
from edgekit.graph.export import to_onnx
from edgekit.graph.ir import Graph
from edgekit.graph.ops import OPS
from edgekit.graph.rules.canonical import transpose_as_reshape
from edgekit.graph.support import Limit, Support, legalise

EVERYTHING: dict[str, tuple[Limit, ...]] = dict.fromkeys(OPS, ())


def lowering_to(support: Support) -> Callable[[Graph, object], Graph]:
    return lambda graph, _: legalise(graph, support, [transpose_as_reshape])


def save_onnx(graph: Graph, file: Path, half: bool = False) -> None:
    file.write_bytes((to_onnx(graph, halved) if half else to_onnx(graph)).SerializeToString())


@contextmanager
def as_onnx(graph: Graph, folder: Path) -> Iterator[Path]:
    file = folder / "normalised.onnx"
    save_onnx(graph, file)
    yield file
    file.unlink()
