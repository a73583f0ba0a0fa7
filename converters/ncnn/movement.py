"""Operators that only move elements."""

import math
from itertools import permutations

import numpy as np

from edgekit.converters.lowering import PADS_LAST_TWO_AXES
from edgekit.converters.ncnn.emitter import Emitter, lowers
from edgekit.converters.ncnn.network import Blob
from edgekit.graph.axes import Perm, is_padded, permute, step_of
from edgekit.graph.ir import Node
from edgekit.graph.support import only_if
from edgekit.tensors import Shape

_CONSTANT, _REFLECT = 0, 2
_PAD_IDS = ((2, 3), (0, 1), (7, 8))  # before and after, from the last axis outwards
_LAST_THREE_AXES = only_if(lambda node: not is_padded(node["pads"][:-3]), "it pads an axis before the last three")


@lowers("Reshape", any_rank=True)
def reshape(e: Emitter, node: Node) -> None:
    e.alias(node.output, node.inputs[0])


@lowers("Transpose")
def transpose(e: Emitter, node: Node) -> None:
    (x,) = node.inputs
    # Leading axes of size one are left out wherever they go, since the result is read in whatever shape is needed.
    units = next((axis for axis, size in enumerate(x.shape) if size != 1), x.rank - 1)
    held = e.as_written(x).shape
    dropped = next((count for count in range(units + 1) if x.shape[count:] == held), units)
    shape, perm = x.shape[dropped:], tuple(axis - dropped for axis in node["perm"] if axis >= dropped)
    blob = e.read(x, shape)
    if e.on_vulkan_in_fp16 and _keeps_padded_packs(shape, perm):  # an odd axis goes first meanwhile, and is not packed
        blob = _permute(e, blob, (1, 0, *range(2, len(shape))))
        perm = tuple(1 - axis if axis < 2 else axis for axis in perm)
    e.bind(node.output, _permute(e, blob, perm))


def _permute(e: Emitter, x: Blob, perm: Perm) -> Blob:
    order = list(permutations(range(len(perm)))).index(perm)  # ncnn numbers the orders alphabetically
    return e.layer("Permute", [x], permute(x.shape, perm), {0: order})


def _keeps_padded_packs(shape: Shape, perm: Perm) -> bool:
    """In fp16 an odd plane of four packed channels is padded. The shader from packs to packs takes that for data."""
    return len(shape) > 2 and perm[0] == 0 and shape[0] % 4 == 0 and math.prod(shape[1:]) % 2 == 1


@lowers("Concat")
def concat(e: Emitter, node: Node) -> None:
    parts, shape, dropped = e.operands(node, keep_from=node["axis"])
    e.bind(node.output, e.layer("Concat", parts, shape, {0: node["axis"] - dropped}))


@lowers("Slice", only_if(lambda node: all(step_of(kept) == 1 for kept in node["ranges"]), "its step is not 1"))
def crop(e: Emitter, node: Node) -> None:
    x, shape, dropped = e.operands(node)
    starts = [kept.start for kept in node["ranges"][dropped:]]
    ends = [start + size for start, size in zip(starts, shape, strict=True)]
    e.bind(node.output, e.layer("Crop", x, shape, {9: starts, 10: ends, 11: range(len(shape))}))


def _tile(e: Emitter, x: Blob, shape: Shape) -> Blob:
    repeats = [after // before for before, after in zip(x.shape, shape, strict=True)]
    return x if x.shape == shape else e.layer("Tile", [x], shape, {2: repeats})


@lowers("Expand")
def expand(e: Emitter, node: Node) -> None:
    (x,), shape, _ = e.operands(node)
    if len(shape) == 4 and x.shape[1] != shape[1]:  # older releases may skip a Tile that repeats the depth
        outer, plane = x.shape[:2], math.prod(shape[2:])
        x, shape = e.reshape(_tile(e, x, (*outer, *shape[2:])), (*outer, plane)), (*shape[:2], plane)
    e.bind(node.output, _tile(e, x, shape))


def _reflects_once(node: Node) -> bool:
    return bool((np.max(node["pads"], axis=1) < node.inputs[0].shape).all())


@lowers("Pad", _LAST_THREE_AXES, only_if(lambda node: math.isfinite(node["value"]), "its value is not finite"))
@lowers("ReflectPad", PADS_LAST_TWO_AXES, only_if(_reflects_once, "it reflects more than once"))
def pad(e: Emitter, node: Node) -> None:
    x, shape, dropped = e.operands(node)
    params: dict[int, float] = {4: _CONSTANT, 5: float(node["value"])} if node.op == "Pad" else {4: _REFLECT}
    for ids, amounts in zip(_PAD_IDS, reversed(node["pads"][dropped:]), strict=False):
        params |= dict(zip(ids, amounts, strict=True))
    e.bind(node.output, e.layer("Padding", x, shape, params))
