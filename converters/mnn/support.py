"""The core operators that MNN computes rightly, and the limits within which it does. Found in MNN 3.6.1."""

import math
from itertools import pairwise

import onnx

from edgekit.converters.lowering import FLOATS
from edgekit.graph.axes import step_of, window_spans
from edgekit.graph.ir import BOOL, FLOAT, INT32, Node
from edgekit.graph.ops import OPS
from edgekit.graph.support import Limit, only_if, rank_at_most, types

_WORDS = types(FLOAT, INT32, BOOL)  # MNN holds a boolean in an int32, and has few kernels for anything narrower
_RANK = rank_at_most(6)
_IMAGE = rank_at_most(4)


def _casts_rightly(node: Node) -> bool:
    (x,) = node.inputs
    return node.output.dtype != BOOL and (x.dtype in (FLOAT, INT32, BOOL) or not x.made_by("Cast"))


def _equal_when_bits_are(node: Node) -> bool:
    y = node.inputs[1]
    return not y.is_float or (y.data is not None and bool((abs(y.data) > 0).all()))


def _broadcasts_batches_simply(node: Node) -> bool:
    batches = math.prod(node.output.shape[:-2])
    return node.output.rank <= 4 or all(math.prod(x.shape[:-2]) in (1, batches) for x in node.inputs)


def _slope_is_per_channel(node: Node) -> bool:
    x, slope = node.inputs
    return slope.data is not None and x.rank >= 2 and slope.shape == (1, x.shape[1], *(1,) * (x.rank - 2))


def _has_constant_weights(node: Node) -> bool:
    return all(value.data is not None for value in node.inputs[1:4])


def _takes_its_weights(node: Node) -> bool:
    x, _, bias = node.inputs
    return _has_constant_weights(node) or (
        (node.op == "Conv" or node["group"] == 1) and x.rank == 4 and bias.data is not None
    )


def _crops_within_window(node: Node) -> bool:
    spans = window_spans(node.inputs[1].shape[2:], node["dilations"])
    return all(max(pad) < span for pad, span in zip(node["pads"], spans, strict=True))


def _runs_forwards(node: Node) -> bool:
    return all(step_of(kept) > 0 for kept in node["ranges"])


def _pads_three_axes(node: Node) -> bool:
    """MNN merges neighbouring axes that are not padded, and fills the edges of only the last three that remain."""
    padded = [any(pad) for pad in node["pads"]]
    merged = [here for before, here in pairwise([True, *padded]) if here or before]
    return not any(merged[:-3])


def _numbers_maxima_rightly(node: Node) -> bool:
    if node["op_type"] != "MaxPool":
        return True
    settings = onnx.NodeProto.FromString(node["proto"]).attribute
    return not any(setting.i or any(setting.ints) for setting in settings if setting.name in ("pads", "storage_order"))


_THREE_AXES = only_if(_pads_three_axes, "it pads an axis before the last three")
_WEIGHTS = only_if(_takes_its_weights, "its weights are computed")
_LIMITS: dict[str, tuple[Limit, ...]] = {
    **dict.fromkeys(OPS, (_WORDS, _RANK)),
    "Cast": (only_if(_casts_rightly, "it casts to bool, or from a narrow integer that another Cast made"),),
    "Where": (types(FLOAT, INT32, BOOL, operand=1), _RANK),
    **dict.fromkeys(("Abs", "Mul", "Min", "Max"), (FLOATS, _RANK)),  # an integer would pass through float32
    "Equal": (_WORDS, _RANK, only_if(_equal_when_bits_are, "MNN compares the bits, in which 0 and -0 differ")),
    "ArgMax": (FLOATS, _RANK),  # an integer's bits would be read as a float's
    "ArgMin": (FLOATS, _RANK),
    "MatMul": (FLOATS, _RANK, only_if(_broadcasts_batches_simply, "it broadcasts some of three batch axes")),
    "PRelu": (only_if(_slope_is_per_channel, "its slopes are not one constant a channel"), _IMAGE),
    "Reshape": (_WORDS, rank_at_most(9)),
    "Slice": (_WORDS, _RANK, only_if(_runs_forwards, "it runs backwards")),
    "Pad": (_WORDS, _RANK, _THREE_AXES),
    "ReflectPad": (_WORDS, _RANK, _THREE_AXES),
    "Conv": (_WEIGHTS, _IMAGE),
    "ConvTranspose": (_WEIGHTS, _IMAGE, only_if(_crops_within_window, "its padding is as wide as its window")),
    "MaxPool": (FLOATS, _IMAGE),
    "AveragePool": (FLOATS, _IMAGE),
    "Upsample": (FLOATS,),
    "GridSample": (
        _IMAGE,
        only_if(
            lambda node: node["mode"] == "linear" and node["padding"] != "reflection",
            "MNN neither reflects, nor has cubic weights, nor rounds ties to even",
        ),
    ),
    "LSTM": (only_if(_has_constant_weights, "its weights are computed"),),
    "GRU": (only_if(_has_constant_weights, "its weights are computed"),),
    "Suppress": (only_if(lambda node: not node["centred"], "MNN reads centres and sizes as corners"),),
    "Foreign": (only_if(_numbers_maxima_rightly, "MNN gives no indices of maxima under padding or in column order"),),
}
# MNN's Round takes ties away from zero, and its Softplus stops rising at 87.
SUPPORT = {op: limits for op, limits in _LIMITS.items() if op not in ("Round", "Softplus")}
