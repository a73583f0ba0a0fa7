"""Each test pins the operators that are left, and runs the result beside the original."""

import math
import mmap
import sys

import numpy as np
import pytest
from harness.checks import converted, normalised, ops
from harness.net import Net
from onnx import TensorProto, helper

from edgekit.graph.analyses.cost import peak_activation_bytes, total_macs, weight_bytes


def left_of(net, outputs):
    converted(net, outputs)
    return ops(normalised(net, outputs))


def test_shape_arithmetic_folds_and_dead_work_goes():
    net = Net()
    x = net.input(2, 3, 4)
    net.Exp(x)
    shape = net.Concat(net.Slice(net.Shape(x), [0], [1]), [-1], axis=0)
    assert left_of(net, net.Reshape(net.Identity(net.Dropout(x)), shape)) == ["Reshape"]


def test_repeated_work_is_done_once():
    net = Net()
    x, weights = net.input(2, 300), net.rng.standard_normal((300, 2))
    twice = [net.Tanh(net.MatMul(x, weights.copy())) for _ in range(2)]
    assert left_of(net, net.Add(*twice)) == ["Dense", "Tanh", "Add"]


def test_large_weights_that_only_start_alike_stay_apart():
    net = Net()
    x, first = net.input(2, 300), net.rng.standard_normal((300, 2))
    second = np.concatenate([first[:-1], [[5, 5]]])
    assert left_of(net, net.Sub(net.MatMul(x, first), net.MatMul(x, second))) == ["Dense", "Dense", "Sub"]


@pytest.mark.parametrize(("rate", "op"), [(16000, "Tanh"), (8000, "Exp")])
def test_if_on_a_frozen_input_is_inlined(rate, op):
    net = Net()
    x, is_wide = net.input(3), net.Equal(net.integers(name="rate"), 16000)
    result = helper.make_tensor_value_info("r", TensorProto.FLOAT, None)
    then, otherwise = (helper.make_graph([helper.make_node(o, [x], ["r"])], o, [], [result]) for o in ("Tanh", "Exp"))
    assert ops(normalised(net, net.If(is_wide, then_branch=then, else_branch=otherwise), rate=rate)) == [op]


def test_batch_norm_scales_and_padding_fold_into_the_convolution_which_knows_its_origins():
    net = Net()
    x = net.Pad(net.Div(net.input(1, 3, 6, 6), 255.0), [0, 0, 1, 0, 0, 0, 0, 2], name="pad")
    x = net.Conv(x, net.weight(4, 3, 3, 3), name="conv")
    y = net.BatchNormalization(x, net.weight(4), net.weight(4), net.weight(4), [0.5, 1, 2, 3], name="norm")
    assert left_of(net, y) == ["Conv"]
    assert {"pad", "conv", "norm"} <= {origin.name for origin in normalised(net, y).nodes[0].origins}


def test_a_shift_does_not_fold_into_a_padded_convolution():
    net = Net()
    assert left_of(net, net.conv(net.Add(net.input(1, 3, 5, 5), 0.5), 3, 4)) == ["Add", "Conv"]


def test_a_layer_with_two_readers_is_not_computed_twice():
    net = Net()
    x = net.conv(net.input(1, 3, 5, 5), 3, 4)
    assert left_of(net, [net.Mul(x, 2.0), net.Relu(x)]) == ["Conv", "Mul", "Clip"]


def _erf_part(net, x):
    return net.Add(net.Erf(net.Div(x, math.sqrt(2))), 1.0)


def _tanh_part(net, x):
    return net.Add(1.0, net.Tanh(net.Mul(0.7978845608, net.Add(x, net.Mul(0.044715, net.Pow(x, 3.0))))))


@pytest.mark.parametrize(
    ("op", "written_out"),
    [
        ("Gelu", lambda net, x: net.Mul(net.Mul(x, _erf_part(net, x)), 0.5)),
        ("Gelu", lambda net, x: net.Mul(net.Mul(0.5, x), _erf_part(net, x))),
        ("Gelu", lambda net, x: net.Mul(x, net.Mul(0.5, _tanh_part(net, x)))),
        ("HardSwish", lambda net, x: net.Div(net.Mul(x, net.Clip(net.Add(x, 3.0), 0.0, 6.0)), 6.0)),
        ("HardSwish", lambda net, x: net.Mul(net.HardSigmoid(x, alpha=0.1666667), x)),
        ("LeakyRelu", lambda net, x: net.Max(net.Mul(x, 0.2), x)),
    ],
)
def test_written_out_activations_are_recognised(op, written_out):
    net = Net()
    assert left_of(net, written_out(net, net.input(4, 50))) == [op]


@pytest.mark.parametrize(
    "look_alike",
    [
        lambda net, x: net.Mul(net.HardSigmoid(x, alpha=0.2), x),
        lambda net, x: net.Mul(x, net.Add(net.Erf(net.Div(x, 1.41)), 1.0)),
        lambda net, x: net.Mul(net.Clip(x, -1e3, 1e3), net.HardSigmoid(x, alpha=1 / 6)),
    ],
)
def test_near_misses_are_left_alone(look_alike):
    net = Net()
    assert not {"Gelu", "HardSwish"}.intersection(left_of(net, look_alike(net, net.input(4, 50))))


def test_written_out_layer_norm_is_recognised_with_its_scale_and_bias():
    net = Net(opset=11)
    x = net.input(1, 5, 8)
    centred = net.Sub(x, net.ReduceMean(x, axes=[-1]))
    spread = net.Sqrt(net.Add(net.ReduceMean(net.Pow(centred, 2.0), axes=[-1]), 1e-5))
    assert left_of(net, net.Add(net.Mul(net.Div(centred, spread), net.weight(8)), net.weight(8))) == ["LayerNorm"]


def test_a_slice_reaches_through_a_cache_grown_step_by_step():
    net = Net()
    first = cache = net.input(1, 2)
    for _ in range(500):
        cache = net.Concat(cache, net.Tanh(first), axis=1)
    assert left_of(net, net.Slice(cache, [0], [1], [1])) == ["Slice"]


@pytest.mark.skipif(sys.platform == "win32", reason="it cannot give up a mapping's pages")
def test_large_weights_are_read_from_disk(monkeypatch):
    monkeypatch.setattr("edgekit.graph.passes.normalise._MOST_HELD_BYTES", 100)
    net = Net()
    result = net.Gemm(net.Tanh(net.MatMul(net.input(2, 7), net.weight(7, 5))), net.weight(3, 5), transB=1)
    assert left_of(net, result) == ["Dense", "Tanh", "Dense"]
    assert all(isinstance(value.data.base.base.obj, mmap.mmap) for value in normalised(net, result).constants)


def test_costs_follow_tensor_lifetimes():
    net = Net()
    wide = net.conv(net.input(1, 2, 10, 10), 2, 8)
    narrow = net.conv(net.Tanh(wide), 8, 1, kernel=1)
    graph = normalised(net, net.Flatten(narrow))
    assert total_macs(graph) == 800 * 18 + 100 * 8
    assert weight_bytes(graph) == 4 * (8 * 18 + 8 + 8 + 1)
    assert peak_activation_bytes(graph) == 4 * (200 + 800 + 800)  # the input, and both sides of the Tanh
    assert peak_activation_bytes(graph, lambda _: 2) == 2 * (200 + 800 + 800)
