"""A convolution's levels as MNN stores them. Field numbers are those of its `CaffeOp.fbs`."""

import struct

import numpy as np

from edgekit.converters.mnn.net import Operator, Type
from edgekit.converters.mnn.tags import Layer
from edgekit.graph.ir import FLOAT
from edgekit.graph.quant_params import QuantParams
from edgekit.tensors import Array

_CONV_WEIGHTS, _CONV_LEVELS, _CONV_GRIDS = 1, 3, 4
_BUFFER, _STEPS, _CODING, _FACTOR, _STEP_IN, _STEP_OUT, _BITS, _SHAPE_IN_INT32 = 0, 1, 2, 4, 5, 6, 7, 11
_ZERO_IN, _ZERO_OUT, _LOW, _HIGH = 6, 7, 8, 9
_DENSE_CODING = 1
_FINEST_DEPTHWISE_STEP = 1.001e-6  # the kernel multiplies by 1e-6 in place of any finer step
_FINEST_DEPTHWISE_RESCALE = 2.0**-22  # it adds the result's zero in units of its sums, which have 32 bits


def store_levels(conv: Operator, layer: Layer, grids: tuple[QuantParams, QuantParams] | None) -> None:
    """`grids` are those of its input and result, if it computes on levels."""
    levels, steps = layer.levels.reshape(len(layer.levels), -1), layer.grid.scales
    fields = {field: kept for field, kept in conv.parameter.fields({}).items() if field != _CONV_WEIGHTS}
    stored = fields[_CONV_LEVELS] = {_CODING: np.int32(_DENSE_CODING), _FACTOR: np.float32(1)}
    if grids:
        reads, gives = grids
        if conv.type == Type.DEPTHWISE:
            finest = max(_FINEST_DEPTHWISE_STEP, _FINEST_DEPTHWISE_RESCALE * gives.scale / reads.scale)
            usable = np.maximum(steps, FLOAT.type(finest))
            levels, steps = np.rint(levels * (steps / usable)[:, None]).astype(np.int8), usable
        stored |= {_STEP_IN: np.float32(reads.scale), _STEP_OUT: np.float32(gives.scale)}
        numbers = {_ZERO_IN: reads.zero_point, _ZERO_OUT: gives.zero_point, _LOW: gives.low, _HIGH: gives.high}
        fields[_CONV_GRIDS] = {field: np.int8(number) for field, number in numbers.items()}
    stored |= {_BUFFER: _coded(levels, layer.grid.bits), _STEPS: steps}
    stored |= {_BITS: np.int32(layer.grid.bits), _SHAPE_IN_INT32: np.uint8(True)}
    conv.set_parameter(fields)


def _coded(levels: Array, bits: int) -> Array:
    """The shape, a palette of every level, and each weight's place in that palette."""
    palette = np.arange(-(2 ** (bits - 1)), 2 ** (bits - 1), dtype=np.int8)
    places = levels.ravel().view(np.uint8) + np.uint8(len(palette) // 2)
    if bits == 4:
        pairs = np.pad(places, (0, places.size % 2))
        places = pairs[::2] << 4 | pairs[1::2]
    head = struct.pack("<BIIB", 2, *levels.shape, len(palette) % 256) + palette.tobytes()
    return np.concatenate([np.frombuffer(head, np.uint8), places])
