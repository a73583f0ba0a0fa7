from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from edgekit.converters.base import Candidate, Format
from edgekit.converters.ort.listing import listing
from edgekit.converters.ort.scheme import scheme
from edgekit.converters.ort.vendor import convert
from edgekit.converters.ort.writers import AnyCpuWriter, Arm64Writer, HtpWriter
from edgekit.converters.through_onnx import EVERYTHING, QdqWriter, lowering_to, qdq_writer, save_sizes, through_one_file
from edgekit.graph.export import Writer
from edgekit.graph.ir import DOUBLE, FLOAT, INT32, INT64, Graph
from edgekit.graph.rules.strength_reduction import doubling_into_conv
from edgekit.graph.rules.tiling import short_lines_as_dense
from edgekit.graph.support import only_if, types
from edgekit.isolation import isolated
from edgekit.quantization.fp16.weights import to_fp16_if_safe
from edgekit.quantization.scheme import Scheme
from edgekit.targets import Accelerator, describe_delegate
from edgekit.vocabulary import Precision

_32_OR_64_BITS = types(FLOAT, DOUBLE, INT32, INT64, "uint32", "uint64")
_PADS_WITHIN_WINDOW = only_if(
    lambda node: all(max(pad) < size for pad, size in zip(node["pads"], node["kernel"], strict=True)),
    "its padding is as wide as its window",
)
SUPPORT = EVERYTHING | {
    **dict.fromkeys(("Min", "Max", "ReduceSum", "ReduceProd", "CumSum", "TopK"), (_32_OR_64_BITS,)),
    "Where": (types(FLOAT, DOUBLE, INT32, INT64, "uint8", operand=1),),
    "MaxPool": (_PADS_WITHIN_WINDOW,),
    "AveragePool": (_PADS_WITHIN_WINDOW,),
}


def _compiles_onnx(accelerator: Accelerator) -> bool:
    return describe_delegate("ort", accelerator).compiles_onnx


def _precisions(accelerator: Accelerator) -> tuple[Precision, ...]:
    # The CPU has no kernels for 16-bit activations, and would only widen fp16 weights again in every run.
    return ("fp32", *(("fp16", "a16w8") if _compiles_onnx(accelerator) else ()), "int8", "w8", "w4")


def _scheme(candidate: Candidate) -> Scheme:
    return scheme(candidate.precision, _compiles_onnx(candidate.accelerator), candidate.platform.npu_floats)


def _dialect(candidate: Candidate) -> type[QdqWriter]:
    if _compiles_onnx(candidate.accelerator):
        return HtpWriter
    return Arm64Writer if (candidate.platform.abi or "").startswith("arm64") else AnyCpuWriter


def _writer(graph: Graph, candidate: Candidate) -> Writer:
    if candidate.precision == "fp32":
        return Writer(graph)
    if candidate.precision == "fp16":
        return Writer(graph, to_fp16_if_safe)
    return qdq_writer(_dialect(candidate), graph, _scheme(candidate))


def _write(graphs: Sequence[Graph], candidate: Candidate, folder: Path) -> tuple[str, ...]:
    if _compiles_onnx(candidate.accelerator):
        (folder / "model.onnx").write_bytes(_writer(graphs[0], candidate).write().SerializeToString())
        return ("model.onnx",)
    with TemporaryDirectory(dir=folder) as scratch:
        source = save_sizes([_writer(graph, candidate) for graph in graphs], candidate, Path(scratch, "source.onnx"))
        quantized = candidate.precision != "fp32"
        isolated(convert, source, folder / "model.ort", folder / "required_operators.config", quantized)
    return ("model.ort",)


FORMAT = Format(
    SUPPORT,
    _precisions,
    lowering_to(SUPPORT),
    **through_one_file(_write),
    scheme=_scheme,
    listing=lambda graph, candidate: listing(_writer(graph, candidate)),
    for_cpu=(short_lines_as_dense,),
    for_float_cpu=(doubling_into_conv,),
)
