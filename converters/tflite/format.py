from collections.abc import Mapping, Sequence
from pathlib import Path

from edgekit.converters.base import Candidate, Entry, Format, WrittenModel, numbered, scheme_of
from edgekit.converters.tflite.emitter import SUPPORT, Emitter, Tables, listing
from edgekit.converters.tflite.flatbuffer import Flatbuffer, pack
from edgekit.converters.tflite.metadata import add_metadata
from edgekit.converters.tflite.scheme import INTEGER_RULES, scheme
from edgekit.converters.tflite.tensors import tensor_names
from edgekit.converters.tflite.xnnpack import FOR_XNNPACK
from edgekit.graph.analyses.outputs import find_suppression_tail
from edgekit.graph.ir import Graph, Value
from edgekit.graph.ops import SPATIAL
from edgekit.graph.passes.edges import with_pixels_as_floats
from edgekit.graph.passes.integer_types import narrow_integers
from edgekit.graph.quant_params import QuantParams
from edgekit.graph.rewriting import rewrite
from edgekit.graph.rules.canonical import transpose_as_reshape
from edgekit.graph.rules.decompose import boxes_by_corners, one_class_at_a_time
from edgekit.graph.rules.fold import FOLD_SCALES
from edgekit.graph.rules.layout import SINK_TRANSPOSES, channels_last
from edgekit.graph.rules.segments import segments_by_sorting
from edgekit.graph.rules.simplify import SIMPLIFY
from edgekit.graph.rules.tiling import attention_by_heads, short_lines_as_rows
from edgekit.graph.support import legalise
from edgekit.quantization.integer_tensors import edge_qparams
from edgekit.targets import describe_delegate

_DECOMPOSITIONS = (boxes_by_corners, one_class_at_a_time)
# LiteRT sizes the result of an UNSORTED_SEGMENT operator only at run time, and the GPU then takes none of the model.
_PREFERRED = {"gpu": (segments_by_sorting,)}
_TABLES: dict[str, Tables] = {"cpu": "fp16 rows", "gpu": "fp32"}  # the GPU refuses to gather floats from fp16


def _lower(graph: Graph, candidate: Candidate) -> Graph:
    if candidate.platform.os == "bare-metal":  # TensorFlow Lite Micro cannot cast uint8
        graph = with_pixels_as_floats(graph)
    graph = narrow_integers(graph, has_int64=candidate.accelerator == "cpu" and candidate.platform.os != "bare-metal")
    preferred = (*(INTEGER_RULES if scheme_of(candidate) else ()), *_PREFERRED.get(candidate.accelerator, ()))
    graph = legalise(graph, SUPPORT, preferred, _DECOMPOSITIONS)
    graph = rewrite(graph, (*SIMPLIFY, *FOLD_SCALES))  # decompositions leave new scales beside layers
    return _with_channels_last(graph)


def _with_channels_last(graph: Graph) -> Graph:
    return rewrite(graph, (*SIMPLIFY, channels_last, *SINK_TRANSPOSES))


def _restore_layout(graph: Graph) -> Graph:
    """Only if needed, since it would move CPU work back from the edges."""
    needed = any(node.op in SPATIAL and not node.attrs.get("channels_last") for node in graph.nodes)
    return _with_channels_last(graph) if needed else graph


def _finish(graph: Graph, candidate: Candidate) -> Graph:
    return legalise(graph, SUPPORT, (transpose_as_reshape, *(FOR_XNNPACK if candidate.accelerator == "cpu" else ())))


def _edge_qparams(graph: Graph, candidate: Candidate) -> dict[Value, QuantParams]:
    quantized = scheme_of(candidate)
    return edge_qparams(graph, quantized) if quantized and candidate.io == "native" else {}


def _edge_names(graph: Graph) -> tuple[Mapping[str, str], Mapping[str, str]]:
    names = tensor_names(graph)
    return names.inputs, names.outputs


def _make_emitter(graph: Graph, candidate: Candidate) -> Emitter:
    half = candidate.precision != "fp32"
    tables = _TABLES.get(candidate.accelerator, "fp16") if candidate.platform.os != "bare-metal" else "fp16"
    return Emitter(graph, half, scheme_of(candidate), _edge_qparams(graph, candidate), tables)


def _fill(graph: Graph, candidate: Candidate) -> Flatbuffer:
    """A plugin would take the steps between a detector's suppressions too, in many small partitions."""
    emitter = _make_emitter(graph, candidate)
    file, tail = emitter.fill(), find_suppression_tail(graph)
    if tail and describe_delegate("tflite", candidate.accelerator).through_plugin:
        steps = [(index, file.operators[index], node in tail) for index, node in emitter.made_by.items()]
        shared = {x for _, operator, is_late in steps if not is_late for x in operator.inputs}
        file.keep_on_cpu(
            {index for index, operator, is_late in steps if is_late and shared.isdisjoint(operator.outputs)}
        )
    return file


def _write(graphs: Sequence[Graph], candidate: Candidate, folder: Path) -> list[Entry]:
    keys = [numbered("size", index) if index else "serving_default" for index in range(len(graphs))]
    subgraphs = {key: _fill(graph, candidate) for key, graph in zip(keys, graphs, strict=True)}
    (folder / "model.tflite").write_bytes(pack(subgraphs))
    return [(("model.tflite",), key) for key in keys]


def _oldest_runtime(built: WrittenModel, candidate: Candidate) -> str | None:
    """Release 1.2 loads convolutional models with 16-bit activations, and computes them wrongly."""
    return None if candidate.precision == "a16w8" else "ai-edge-litert 1.2.0"


FORMAT = Format(
    SUPPORT,
    lambda _: ("fp32", "fp16", "int8", "a16w8", "w8", "w4"),
    _lower,
    _write,
    _finish,
    oldest_runtime=_oldest_runtime,
    edge_names=_edge_names,
    add_metadata=add_metadata,
    scheme=scheme,
    edge_qparams=_edge_qparams,
    restore_layout=_restore_layout,
    listing=lambda graph, candidate: listing(_make_emitter(graph, candidate)),
    for_cpu=(attention_by_heads, short_lines_as_rows),
)
