"""The core operators that MNN computes rightly, and the limits within which it does. Found in MNN 3.6.1."""

from edgekit.graph.ir import BOOL, FLOAT, INT32, Node
from edgekit.graph.ops import OPS
from edgekit.graph.support import Limit, only_if, rank_at_most, types

_WORDS = types(FLOAT, INT32, BOOL)  # MNN holds a boolean in an int32, and has few kernels for anything narrower
_FLOATS = types(FLOAT)
_RANK = rank_at_most(6)
_IMAGE = rank_at_most(4)


def _casts_rightly(node: Node) -> bool:
    source, result = node.inputs[0].dtype, node.output.dtype
    return result != BOOL and (source in (FLOAT, INT32, BOOL, "uint8") or bool(node.inputs[0].made_by("Foreign")))


def _slope_is_per_channel(node: Node) -> bool:
    x, slope = node.inputs
    return slope.data is not None and x.rank >= 2 and slope.shape == (1, x.shape[1], *(1,) * (x.rank - 2))


def _has_constant_weights(node: Node) -> bool:
    return all(value.data is not None for value in node.inputs[1:4])


def _takes_its_weights(node: Node) -> bool:
    x, _, bias = node.inputs
    return _has_constant_weights(node) or (node["group"] == 1 and x.rank == 4 and bias.data is not None)


_WEIGHTS = only_if(_takes_its_weights, "its weights are computed")
_LIMITS: dict[str, tuple[Limit, ...]] = {
    **dict.fromkeys(OPS, (_WORDS, _RANK)),
    "Cast": (only_if(_casts_rightly, "MNN holds booleans and narrow integers in int32, and casts to them as to that"),),
    "Where": (types(FLOAT, INT32, BOOL, operand=1), _RANK),
    "Abs": (_FLOATS, _RANK),  # an integer would pass through float32
    "ArgMax": (_FLOATS, _RANK),  # an integer's bits would be read as a float's
    "ArgMin": (_FLOATS, _RANK),
    "MatMul": (_FLOATS, _RANK),
    "PRelu": (only_if(_slope_is_per_channel, "its slopes are not one constant a channel"), _IMAGE),
    "Conv": (
        _WEIGHTS,
        rank_at_most(5),
        only_if(lambda node: node.output.rank < 5 or node["group"] == 1, "it has groups in three dimensions"),
    ),
    "ConvTranspose": (_WEIGHTS, _IMAGE),
    "MaxPool": (_FLOATS, _IMAGE),
    "AveragePool": (_FLOATS, _IMAGE),
    "Upsample": (_FLOATS,),
    "GridSample": (
        _IMAGE,
        only_if(
            lambda node: node["mode"] == "linear" and node["padding"] != "reflection",
            "MNN neither reflects, nor has cubic weights, nor rounds ties to even",
        ),
    ),
    "LSTM": (only_if(_has_constant_weights, "its weights are computed"),),
    "GRU": (only_if(_has_constant_weights, "its weights are computed"),),
    "Foreign": (),
}
# MNN's Round takes ties away from zero, and its Softplus stops rising at 87.
SUPPORT = {op: limits for op, limits in _LIMITS.items() if op not in ("Round", "Softplus")}
