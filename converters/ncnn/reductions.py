"""Reductions, scans and normalisations."""

import math

from edgekit.converters.lowering import CONSTANT_AFFINE, FLOATS
from edgekit.converters.ncnn.emitter import ONE_BATCH, Emitter, data_of, lowers
from edgekit.converters.ncnn.network import Blob, Weight
from edgekit.graph.ir import Node, Value

_REDUCTIONS = {"ReduceSum": 0, "ReduceMean": 3, "ReduceMax": 4, "ReduceMin": 5, "ReduceProd": 6}
_GLOBAL_POOLS = {"ReduceMax": 0, "ReduceMean": 1}


@lowers(("ReduceSum", "ReduceMax", "ReduceMin", "ReduceProd"))
@lowers("ReduceMean", FLOATS)
def reduce(e: Emitter, node: Node) -> None:
    (x,) = node.inputs
    if node.op in _GLOBAL_POOLS and x.rank == 4 and node["axes"] == (2, 3):  # vectorised, which Reduction is not
        planes = e.read(x, (node.output.size, *x.shape[2:]))
        e.bind(node.output, e.layer("Pooling", [planes], (node.output.size,), {0: _GLOBAL_POOLS[node.op], 4: 1}))
        return
    blobs, shape, dropped = e.operands(node)
    axes = [axis - dropped for axis in node["axes"] if axis >= dropped]
    e.bind(node.output, e.layer("Reduction", blobs, shape, {0: _REDUCTIONS[node.op], 1: 0, 3: axes, 4: 1, 5: 1}))


def _along(e: Emitter, x: Value, axis: int) -> tuple[Blob, int]:
    """The value with at most three axes, which is all that older releases take here, and the axis among those."""
    before, size, after = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    held = e.as_written(x)
    for position in range(len(held.shape) if len(held.shape) <= 3 else 0):
        if (math.prod(held.shape[:position]), held.shape[position]) == (before, size):
            return held, position
    outer, inner = ((count,) if count > 1 else () for count in (before, after))
    return e.read(x, (*outer, size, *inner)), len(outer)


@lowers("Softmax", FLOATS, any_rank=True)
def softmax(e: Emitter, node: Node) -> None:
    x, axis = _along(e, node.inputs[0], node["axis"])
    e.bind(node.output, e.apply("Softmax", x, {0: axis, 1: 1}))


@lowers("CumSum", any_rank=True)
def cumulative_sum(e: Emitter, node: Node) -> None:
    x, axis = _along(e, node.inputs[0], node["axis"])
    e.bind(node.output, e.apply("CumulativeSum", x, {0: axis}))


@lowers("LayerNorm", FLOATS, CONSTANT_AFFINE, any_rank=True)
@lowers("InstanceNorm", FLOATS, CONSTANT_AFFINE, ONE_BATCH, any_rank=True)
def normalise(e: Emitter, node: Node) -> None:
    x, scale, bias = node.inputs
    if node.op == "LayerNorm":
        blob = e.read(x, (x.size // x.shape[-1], x.shape[-1]))
    else:
        blob = e.read(x, (x.shape[1], math.prod(x.shape[2:-1]), math.prod(x.shape[2:][-1:])))
    weights = [Weight(data_of(scale)), Weight(data_of(bias))]
    e.bind(node.output, e.apply(node.op, blob, {0: scale.size, 1: float(node["epsilon"]), 2: 1}, weights))
