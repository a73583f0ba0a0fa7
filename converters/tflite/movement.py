"""Operators that move elements. Each takes floats and int32; other types are widened around it."""

import numpy as np

from edgekit.converters.lowering import NO_NEGATIVE_INDICES
from edgekit.converters.tflite.elementwise import NUMBERS
from edgekit.converters.tflite.emitter import MAX_RANK, Emitter, int32, lowers
from edgekit.converters.tflite.flatbuffer import TensorScales, options
from edgekit.graph.axes import step_of
from edgekit.graph.ir import Node
from edgekit.graph.quant_params import QuantParams, quantize_weights
from edgekit.graph.rules.layout import swaps_last_two
from edgekit.graph.support import only_if
from edgekit.tensors import Spec


@lowers("Reshape", rank=MAX_RANK)
def reshape(e: Emitter, node: Node) -> None:
    e.reshape(node.inputs[0], node["shape"], node.output)


@lowers("Transpose", NUMBERS)
def transpose(e: Emitter, node: Node) -> None:
    result = node.output
    products = [each for each in e.graph.readers[result] if each.op == "MatMul" and each.inputs[0] is not result]
    if not swaps_last_two(result) or len(products) < e.graph.uses(result):  # else they read it transposed themselves
        e.emit("TRANSPOSE", [*node.inputs, int32(node["perm"])], result)


@lowers("Concat", NUMBERS)
def concat(e: Emitter, node: Node) -> None:
    parts = [x if x.data is None or not e.qparams else e.tensors.setting(x.data, e.qparams) for x in node.inputs]
    e.emit("CONCATENATION", [*parts], node.output, table=options("Concatenation", axis=node["axis"]))


@lowers("Slice", NUMBERS)
def slice_axes(e: Emitter, node: Node) -> None:
    (x,), ranges = node.inputs, node["ranges"]
    starts, strides = int32([kept.start for kept in ranges]), int32([step_of(kept) for kept in ranges])
    if (strides == 1).all():
        e.emit("SLICE", [x, starts, int32(node.output.shape)], node.output)
        return
    ends = int32([kept[-1] for kept in ranges]) + np.sign(strides)
    past_the_front = sum(1 << axis for axis, end in enumerate(ends) if end < 0)
    table = options("StridedSlice", endMask=past_the_front)
    e.emit("STRIDED_SLICE", [x, starts, ends, strides], node.output, table=table)


@lowers("Pad", NUMBERS, only_if(lambda node: node["value"] == 0, "it pads with a value other than zero"))
def pad(e: Emitter, node: Node) -> None:
    e.emit("PAD", [*node.inputs, int32(node["pads"])], node.output)


@lowers("ReflectPad", NUMBERS)
def reflect_pad(e: Emitter, node: Node) -> None:
    e.emit("MIRROR_PAD", [*node.inputs, int32(node["pads"])], node.output, table=options("MirrorPad", mode=0))


@lowers("Gather", NUMBERS, NO_NEGATIVE_INDICES)
def gather(e: Emitter, node: Node) -> None:
    if "weights" in node.attrs:
        _gather_quantized_rows(e, node)
    else:
        x, indices = node.inputs
        data = None if e.fp16_tables else x.data
        source = x if data is None else e.tensors.once((x, "whole"), lambda: e.tensors.store(data))
        e.emit("GATHER", [source, indices], node.output, table=options("Gather", axis=node["axis"]))


def _gather_quantized_rows(e: Emitter, node: Node) -> None:
    """GATHER takes one scale for a whole table, so each row's own scale is looked up too."""
    (table, indices), qparams, shape, tensors = node.inputs, node["weights"], node.output.shape, e.tensors
    whole = TensorScales.of(QuantParams(1.0))._replace(bits=qparams.bits)
    integers = tensors.once((table, "rows"), lambda: tensors.store(quantize_weights(node), whole))
    scales = tensors.once((table, "scales"), lambda: tensors.store(qparams.scales[:, None]))
    rows = tensors.file.tensor(tensors.names.fresh(tensors.stem), Spec(np.dtype(np.int8), shape), scales=whole)
    row_scales = tensors.temporary(Spec(table.dtype, (*shape[:-1], 1)))
    e.emit("GATHER", [integers, indices], rows, table=options("Gather"), version=2 if qparams.bits == 8 else 7)
    e.emit("GATHER", [scales, indices], row_scales, table=options("Gather"))
    floats = tensors.dequantize(rows, shape, 2 if qparams.bits == 8 else 6)
    e.emit("MUL", [floats, row_scales], node.output, table=options("Mul"))
