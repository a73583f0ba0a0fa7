"""Operators that move elements. Each takes floats and int32; other types are widened around it."""

import numpy as np

from edgekit.converters.tflite.elementwise import NUMBERS
from edgekit.converters.tflite.emitter import MOST_AXES, Emitter, int32, lowers
from edgekit.converters.tflite.flatbuffer import Steps, options
from edgekit.graph.axes import step_of
from edgekit.graph.ir import Node
from edgekit.graph.quant_params import QuantParams, quantize_weights
from edgekit.graph.rules.layout import swaps_last_two
from edgekit.graph.support import only_if
from edgekit.tensors import Spec


@lowers("Reshape", rank=MOST_AXES)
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
    parts = [x if x.data is None or not e.grid else e.tensors.setting(x.data, e.grid) for x in node.inputs]
    e.emit("CONCATENATION", [*parts], node.output, table=options("Concatenation", axis=node["axis"]))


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
    if "weights" in node.attrs:
        _look_up_levels(e, node)
    else:
        x, indices = node.inputs
        data = None if e.halves_tables else x.data
        source = x if data is None else e.tensors.once((x, "whole"), lambda: e.tensors.stored(data))
        e.emit("GATHER", [source, indices], node.output, table=options("Gather", axis=node["axis"]))


def _look_up_levels(e: Emitter, node: Node) -> None:
    """GATHER knows one step for a whole table, so each row's own step is looked up too."""
    (table, indices), grid, shape, tensors = node.inputs, node["weights"], node.output.shape, e.tensors
    whole = Steps.of(QuantParams(1.0))._replace(bits=grid.bits)
    levels = tensors.once((table, "rows"), lambda: tensors.stored(quantize_weights(node), whole))
    steps = tensors.once((table, "steps"), lambda: tensors.stored(grid.scales[:, None]))
    rows = tensors.file.tensor(tensors.names.fresh(tensors.stem), Spec(np.dtype(np.int8), shape), steps=whole)
    row_steps = tensors.temporary(Spec(table.dtype, (*shape[:-1], 1)))
    e.emit("GATHER", [levels, indices], rows, table=options("Gather"), version=2 if grid.bits == 8 else 7)
    e.emit("GATHER", [steps, indices], row_steps, table=options("Gather"))
    widened = tensors.widened(rows, shape, 2 if grid.bits == 8 else 6)
    e.emit("MUL", [widened, row_steps], node.output, table=options("Mul"))
