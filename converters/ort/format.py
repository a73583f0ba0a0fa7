from pathlib import Path

from edgekit.converters.base import Format, Options
from edgekit.converters.ort.vendor import convert
from edgekit.converters.through_onnx import EVERYTHING, as_onnx, lowering_to, save_onnx
from edgekit.graph.ir import FLOAT, INT32, INT64, Graph
from edgekit.graph.support import only_if, types
from edgekit.isolation import isolated
from edgekit.vocabulary import Accelerator, Precision

_WIDE = types(FLOAT, INT32, INT64, "uint32", "uint64")
_PADS_WITHIN_WINDOW = only_if(
    lambda node: all(max(pad) < size for pad, size in zip(node["pads"], node["kernel"], strict=True)),
    "its padding is as wide as its window",
)
SUPPORT = EVERYTHING | {
    **dict.fromkeys(("Min", "Max", "ReduceSum", "ReduceProd", "CumSum", "TopK"), (_WIDE,)),
    "Where": (types(FLOAT, INT32, INT64, "uint8", operand=1),),
    "MaxPool": (_PADS_WITHIN_WINDOW,),
    "AveragePool": (_PADS_WITHIN_WINDOW,),
}


def _compiles_onnx(accelerator: Accelerator) -> bool:
    return accelerator == "qualcomm-htp"


def _precisions(accelerator: Accelerator) -> tuple[Precision, ...]:
    # A `.ort` file would hold the weights widened again, or else widen them in every run.
    return ("fp32", "fp16") if _compiles_onnx(accelerator) else ("fp32",)


def _write(graph: Graph, options: Options, folder: Path) -> tuple[str, ...]:
    if _compiles_onnx(options.accelerator):
        save_onnx(graph, folder / "model.onnx", half=options.precision == "fp16")
        return ("model.onnx",)
    with as_onnx(graph, folder) as source:
        isolated(convert, source, folder / "model.ort", folder / "required_operators.config")
    return ("model.ort",)


FORMAT = Format(SUPPORT, _precisions, lowering_to(SUPPORT), _write)
