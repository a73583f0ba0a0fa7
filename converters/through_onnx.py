"""What the formats with a vendor's converter share: the graph reaches that converter as an ONNX file."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import onnx

from edgekit.converters.base import Candidate, scheme_of
from edgekit.converters.half import halved
from edgekit.graph.export import Writer
from edgekit.graph.ir import Graph
from edgekit.graph.ops import OPS
from edgekit.graph.qdq import QdqWriter
from edgekit.graph.rules.canonical import transpose_as_reshape
from edgekit.graph.support import Limit, Support, legalise
from edgekit.quantization.integer_tensors import find_integer_tensors, quantizer_of
from edgekit.quantization.scheme import Scheme
from edgekit.tensors import Array

W = TypeVar("W", bound=QdqWriter)

EVERYTHING: dict[str, tuple[Limit, ...]] = dict.fromkeys(OPS, ())


def lowering_to(support: Support) -> Callable[[Graph, object], Graph]:
    return lambda graph, _: legalise(graph, support, [transpose_as_reshape])


def save_sizes(writers: Sequence[Writer], candidate: Candidate, file: Path) -> Path:
    """One model as it is, or several sizes of one as a model with open axes."""
    if len(writers) == 1:
        return writers[0].save(file)
    file.write_bytes(one_model(writers, candidate).SerializeToString())
    return file


def one_model(writers: Sequence[Writer], candidate: Candidate) -> onnx.ModelProto:
    """With its weights inside."""
    if len(writers) == 1:
        return writers[0].write()
    from edgekit.converters.open_axes import with_open_axes

    by_size = sorted(writers, key=lambda writer: -sum(value.size for value in writer.graph.inputs.values()))
    return with_open_axes([writer.write() for writer in by_size], approximate=scheme_of(candidate) is not None)


def through_one_file(write: Callable[[Sequence[Graph], Candidate, Path], tuple[str, ...]]) -> dict[str, Any]:
    """A format's ways of writing, from its one function for any number of sizes."""
    return {
        "write": lambda graph, candidate, folder: write([graph], candidate, folder),
        "write_sizes": lambda graphs, candidate, folder: [(write(graphs, candidate, folder), None)] * len(graphs),
    }


def qdq_writer(kind: type[W], graph: Graph, scheme: Scheme) -> W:
    levels = find_integer_tensors(graph, scheme)
    quantizers = {node: quantizer_of(graph, node) for node in levels.integer} if scheme.integer_results else {}
    fused = {node: quantizer["qparams"] if quantizer else None for node, quantizer in quantizers.items()}
    return kind(graph, levels.grids, fused, halved_weights)


def halved_weights(array: Array) -> Array | None:
    """Biases and other vectors stay as they are: they take little room, and their errors do not average out."""
    return halved(array) if array.size > max(array.shape, default=1) else None
