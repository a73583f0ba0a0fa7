"""What ONNX Runtime can quantize, on the CPU and on Qualcomm's NPU."""

from dataclasses import replace

from edgekit.graph.ir import Graph, Node
from edgekit.graph.rewriting import rewrite
from edgekit.graph.rules.decompose import hard_sigmoid_by_relu6, hard_swish_by_relu6
from edgekit.graph.rules.fold import FOLD_SCALES
from edgekit.graph.rules.simplify import SIMPLIFY
from edgekit.quantization.scheme import LAYERS, Scheme
from edgekit.vocabulary import Precision

_MOVES = ("Reshape", "Transpose", "Slice", "MaxPool", "Upsample")
_KERNELS = ("Conv", "Dense", "MatMul", "Add", "Mul", "Concat", "AveragePool", "ReduceMean", "Sigmoid", "LeakyRelu")


def _without_hard_activations(graph: Graph) -> Graph:
    """They have no integer kernels, and their parts do."""
    graph = rewrite(graph, (*SIMPLIFY, hard_swish_by_relu6, hard_sigmoid_by_relu6))
    return rewrite(graph, (*SIMPLIFY, *FOLD_SCALES))  # apart, or it would not see that x is now read twice


def _fills_whole_bytes(node: Node) -> bool:
    return node.op != "Gather" or node.inputs[0].shape[-1] % 2 == 0


def _accepts(node: Node) -> bool:
    return node.op != "ReduceMean" or (node.output.rank == 4 and node["axes"] == (2, 3))


_CPU = Scheme(
    computed=_KERNELS,
    accepts=_accepts,
    integer_results=True,
    float_results=("Dense", "MatMul"),  # a transformer's sums have outliers that no 8-bit grid holds
    carried=_MOVES,
    prepare=_without_hard_activations,
)
_HTP = Scheme(
    computed=(*_KERNELS, "ConvTranspose", "Sub", "HardSwish", "HardSigmoid", "Gelu", "Tanh", "ResizeLinear"),
    accepts=_accepts,
    integer_results=True,
    carried=(*_MOVES, "Pad", "DepthToSpace"),
)
_INTEGER_HTP = replace(
    _HTP, computed=(*_HTP.computed, "Softmax", "Clip", "Min", "Max", "Div"), accepts=Scheme.accepts, no_floats=True
)


def scheme(precision: Precision, on_htp: bool, npu_floats: bool) -> Scheme:
    if precision in ("w8", "w4"):
        narrow = Scheme() if on_htp else Scheme(kept_narrow=(*LAYERS, "Gather"))
        return replace(narrow, weight_bits=4, accepts=_fills_whole_bytes) if precision == "w4" else narrow
    htp = _HTP if npu_floats else _INTEGER_HTP
    if precision == "a16w8":
        return replace(htp, activation_bits=16)
    # The NPU's file must be right on a PC too, where it is checked and where its signed weights could saturate.
    return replace(htp, narrow_products=True) if on_htp else _CPU
