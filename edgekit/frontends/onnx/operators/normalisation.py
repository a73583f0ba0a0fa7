"""Normalisation layers. `stash_type` asks for statistics in float32 or better, which is how all float work is done."""

import math

import numpy as np

from edgekit.frontends.onnx.operators.registry import MeaninglessError, imports, one_of
from edgekit.frontends.onnx.operators.windows import conv
from edgekit.graph.axes import positive_axis
from edgekit.graph.builder import Builder
from edgekit.graph.ir import FLOAT, Value
from edgekit.graph.rules.decompose import moments


def _on_channels(b: Builder, parameter: Value, x: Value) -> Value:
    return b.reshape(parameter, (*parameter.shape, *[1] * (x.rank - 1 - parameter.rank)))


def _standardise(b: Builder, op: str, x: Value, channels: int, epsilon: float) -> Value:
    return b.op(op, x, b.constant(np.ones(channels, x.dtype)), b.constant(np.zeros(channels, x.dtype)), epsilon=epsilon)


@imports("BatchNormalization", ignores=("momentum", "spatial"))
def batch_norm(b: Builder, x: Value, *parameters: Value, epsilon: float = 1e-5, training_mode: int = 0) -> Value:
    scale, bias, mean, variance = parameters
    if training_mode:
        raise MeaninglessError("it is in training mode; export the model in evaluation mode")
    factor = b.div(scale, b.op("Sqrt", b.add(variance, epsilon)))
    return b.add(b.mul(x, _on_channels(b, factor, x)), _on_channels(b, b.sub(bias, b.mul(mean, factor)), x))


@imports("InstanceNormalization")
def instance_norm(b: Builder, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    normal = _standardise(b, "InstanceNorm", x, x.shape[1], epsilon)
    return b.add(b.mul(normal, _on_channels(b, scale, x)), _on_channels(b, bias, x))


@imports("GroupNormalization", ignores=["stash_type"])
def group_norm(b: Builder, x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5) -> Value:
    grouped = b.reshape(x, (x.shape[0], num_groups, -1))
    if scale.size == num_groups:  # before opset 21 there is one scale a group
        return b.reshape(instance_norm(b, grouped, scale, bias, epsilon=epsilon), x.shape)
    normal = b.reshape(_standardise(b, "InstanceNorm", grouped, num_groups, epsilon), x.shape)
    return b.add(b.mul(normal, _on_channels(b, scale, x)), _on_channels(b, bias, x))


@imports("LayerNormalization", ignores=["stash_type"])
def layer_norm(
    b: Builder, x: Value, scale: Value, bias: Value | None = None, *, axis: int = -1, epsilon: float = 1e-5
) -> list[Value]:
    axis = positive_axis(axis, x.rank)
    rows = b.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    scaled = b.mul(b.reshape(_standardise(b, "LayerNorm", rows, rows.shape[-1], epsilon), x.shape), scale)
    mean, _, inverse_spread = moments(b, x, range(axis, x.rank), epsilon)
    return [b.add(scaled, bias) if bias else scaled, mean, inverse_spread]


# ONNX Runtime puts its own name for this one in the standard domain.
@imports("RMSNormalization", "SimplifiedLayerNormalization", ignores=["stash_type"])
def rms_norm(b: Builder, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5) -> Value:
    power = b.reduce("ReduceMean", b.mul(x, x), range(positive_axis(axis, x.rank), x.rank))
    return b.mul(b.mul(x, b.div(1, b.op("Sqrt", b.add(power, epsilon)))), scale)


@imports("LpNormalization")
def lp_norm(b: Builder, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    one_of("p", p, 1, 2)
    total = b.reduce("ReduceSum", b.op("Abs", x) if p == 1 else b.mul(x, x), [positive_axis(axis, x.rank)])
    norm = total if p == 1 else b.op("Sqrt", total)
    return b.div(x, b.clip(norm, low=float(np.finfo(FLOAT).tiny)))  # a row of zeros stays zero


@imports("LRN")
def local_response_norm(
    b: Builder, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    channels = np.arange(x.shape[1])
    distance = channels - channels[:, None]
    band = (-((size - 1) // 2) <= distance) & (distance <= size // 2)
    weight = b.constant((band * alpha / size).reshape(*band.shape, *[1] * (x.rank - 2)), x.dtype)
    energy = conv(b, b.mul(x, x), weight, b.constant(np.full(channels.size, bias, x.dtype)))
    return b.mul(x, b.binary("Pow", energy, -beta))
