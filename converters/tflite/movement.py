"""Operators that move elements. Each takes floats and int32; other types are widened around it."""

import numpy as np

from edgekit.converters.tflite.elementwise import NUMBERS
from edgekit.converters.tflite.emitter import Emitter, int32, lowers
from edgekit.converters.tflite.flatbuffer import options
from edgekit.graph.axes import step_of
from edgekit.graph.ir import Node
from edgekit.graph.rules.layout import swaps_last_two
from edgekit.graph.support import only_if

_MOST_RESHAPE_AXES = 8


@lowers("Reshape", rank=_MOST_RESHAPE_AXES)
def reshape(e: Emitter, node: Node) -> None:
    e.reshape(node.inputs[0], node["shape"], node.output)


@lowers("Transpose", NUMBERS)
def transpose(e: Emitter, node: Node) -> None:
    result = node.output
    products = [
        reader for reader in e.graph.readers[result] if reader.op == "MatMul" and reader.inputs[0] is not result
    ]
    if not swaps_last_two(result) or len(products) < e.graph.uses(result):  # else they read it transposed themselves
        e.emit("TRANSPOSE", [*node.inputs, int32(node["perm"])], result)


@lowers("Concat", NUMBERS)
def concat(e: Emitter, node: Node) -> None:
    e.emit("CONCATENATION", [*node.inputs], node.output, table=options("Concatenation", axis=node["axis"]))


@lowers("Slice", NUMBERS)
def slice_axes(e: Emitter, node: Node) -> None:
    (x,), ranges = node.inputs, node["ranges"]
    starts, steps = int32([kept.start for kept in ranges]), int32([step_of(kept) for kept in ranges])
    if (steps == 1).all():
        e.emit("SLICE", [x, starts, int32(node.output.shape)], node.output)
        return
    ends = int32([kept[-1] for kept in ranges]) + np.sign(steps)
    past_the_front = sum(1 << axis for axis, end in enumerate(ends) if end < 0)
    table = options("StridedSlice", endMask=past_the_front)
    e.emit("STRIDED_SLICE", [x, starts, ends, steps], node.output, table=table)


@lowers("Pad", NUMBERS, only_if(lambda node: node["value"] == 0, "it pads with a value other than zero"))
def pad(e: Emitter, node: Node) -> None:
    e.emit("PAD", [*node.inputs, int32(node["pads"])], node.output)


@lowers("ReflectPad", NUMBERS)
def reflect_pad(e: Emitter, node: Node) -> None:
    e.emit("MIRROR_PAD", [*node.inputs, int32(node["pads"])], node.output, table=options("MirrorPad", mode=0))


@lowers("Gather", NUMBERS, only_if(lambda node: not node["wraps"], "its indices may be negative"))
def gather(e: Emitter, node: Node) -> None:
    e.emit("GATHER", [*node.inputs], node.output, table=options("Gather", axis=node["axis"]))
