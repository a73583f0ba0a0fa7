"""What TensorRT's ONNX parser takes. It has no CPU to fall back on, so whatever it refuses must be rewritten."""

import numpy as np

from edgekit.converters.ort.format import SUPPORT as CHECKABLE
from edgekit.converters.tensorrt.suppression import MOST_CANDIDATES, SUPPRESSION, TOO_MANY_PICKED, fits_one_layer
from edgekit.device_profiles.accelerator_rules import rules_for
from edgekit.graph.axes import with_item
from edgekit.graph.builder import Builder, Replacement, rewrites
from edgekit.graph.ir import BOOL, FLOAT, INT32, INT64, Node
from edgekit.graph.ops import OPS
from edgekit.graph.rules.decompose import log_softmax_by_sum
from edgekit.graph.rules.float_arithmetic import whole_power_by_squaring
from edgekit.graph.support import Limit, only_if, rank_at_most, types

_RULES = rules_for("tensorrt", "gpu")
assert _RULES
_PARSED = _RULES.operators
_LAST_AXES = 4

_PICKING = ("ArgMax", "ArgMin", "TopK")
_MOVING = ("Concat", "Expand", "Foreign", "Gather", "Reshape", "Slice", "Transpose")
_ON_NUMBERS = (
    *("Abs", "Add", "CumSum", "DepthToSpace", "Div", "Equal", "Greater", "GreaterOrEqual", "Max", "Min", "Mod", "Mul"),
    *("Neg", "Pad", "ReflectPad", "Sign", "Sub", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum"),
    *_PICKING,
)
_TYPES: dict[str, tuple[Limit, ...]] = {
    **dict.fromkeys(OPS, (types(FLOAT),)),
    **dict.fromkeys(_ON_NUMBERS, (types(FLOAT, INT32, INT64),)),
    **dict.fromkeys(_MOVING, (types(FLOAT, INT32, INT64, BOOL),)),
    **dict.fromkeys(("And", "Or", "Not", "Cast"), ()),
    "Where": (types(FLOAT, INT32, INT64, operand=1),),
}


def _picks_along_a_late_axis(node: Node) -> bool:
    return node.output.rank > 1 and node.output.rank - node["axis"] <= _LAST_AXES


_PICKS = only_if(_picks_along_a_late_axis, "it picks from a vector, or along an axis before the last four")
_OTHERS: dict[str, tuple[Limit, ...]] = {
    **dict.fromkeys(("Conv", "ConvTranspose", "MaxPool", "AveragePool"), (rank_at_most(5),)),
    **dict.fromkeys(_PICKING, (_PICKS,)),
    "TopK": (_PICKS, only_if(lambda node: node["k"] < TOO_MANY_PICKED, f"it picks {TOO_MANY_PICKED:,} or more")),
    "LogSoftmax": (only_if(lambda _: False, "TensorRT takes the logarithm of a softmax, which underflows"),),
    "Suppress": (only_if(fits_one_layer, f"it has classes, or more than {MOST_CANDIDATES:,} boxes"),),
    "GridSample": (rank_at_most(4), only_if(lambda node: node["mode"] != "cubic", "TensorRT reads cubic as nearest")),
    "Foreign": (only_if(lambda node: node["op_type"] in _PARSED, "TensorRT has no such operator"),),
}
_WINDOWS = {op: CHECKABLE[op] for op in ("MaxPool", "AveragePool")}  # ONNX Runtime must be able to check the file
SUPPORT = {op: (*_OTHERS.get(op, ()), *_TYPES[op], *_WINDOWS.get(op, ()), rank_at_most(8)) for op in OPS}


@rewrites(*_PICKING)
def _pick_among_three_axes(b: Builder, node: Node) -> Replacement:
    """The axes before the one that is picked along act as one, and so do those after it."""
    (x,), axis = node.inputs, node["axis"]
    if _picks_along_a_late_axis(node):
        return None
    merged = tuple(int(np.prod(part)) for part in (x.shape[:axis], x.shape[axis : axis + 1], x.shape[axis + 1 :]))
    results = b.node(node.op, [b.reshape(x, merged)], node.attrs | {"axis": 1})
    return [b.reshape(result, with_item(x.shape, axis, result.shape[1])) for result in results]


@rewrites("MatMul")
def _product_as_a_sum(b: Builder, node: Node) -> Replacement:
    """(x y)[i, k] is the sum over j of x[i, j] y[j, k], which is exact for integers."""
    x, y = node.inputs
    if x.is_float:
        return None
    terms = b.mul(b.reshape(x, (*x.shape, 1)), b.reshape(y, (*y.shape[:-2], 1, *y.shape[-2:])))
    return b.reshape(b.reduce("ReduceSum", terms, [terms.rank - 2]), node.output.shape)


REMEDIES = (_pick_among_three_axes, _product_as_a_sum, whole_power_by_squaring, log_softmax_by_sum, *SUPPRESSION)
