"""Each test pins what tuning leaves, and runs that beside the original."""

import numpy as np
import pytest
from harness.cases import built
from harness.checks import assert_same, converted, normalised, ops, original_outputs
from harness.net import Net

from edgekit.converters.base import Candidate, lower, tune_for
from edgekit.graph.analyses.cost import peak_activation_bytes, total_macs
from edgekit.graph.export import to_onnx
from edgekit.graph.passes.tuning import tune
from edgekit.graph.rules.strength_reduction import doubling_into_conv, hard_sigmoid_into_layer
from edgekit.graph.rules.tiling import attention_by_heads, short_lines_as_dense, short_lines_as_rows


def tune_and_check(net, outputs, *for_runtime):
    graph, sample = tune(normalised(net, outputs), for_runtime), net.sample()
    assert_same(original_outputs(to_onnx(graph).SerializeToString(), sample), original_outputs("model.onnx", sample))
    return graph


def kernels(graph):
    return [node.inputs[1].shape for node in graph.nodes if node.op == "Conv"]


def heads(net, x, order=(0, 2, 1, 3)):
    return net.Transpose(
        net.Reshape(net.Add(net.MatMul(x, net.weight(8, 8)), net.weight(8)), [1, -1, 2, 4]), perm=order
    )


def attention(net, x, mask=None):
    scores = net.Div(net.MatMul(heads(net, x), heads(net, x, (0, 2, 3, 1))), 2.0)
    mixed = net.MatMul(net.Softmax(net.Add(scores, mask) if mask else scores), heads(net, x))
    return net.Reshape(net.Transpose(mixed, perm=[0, 2, 1, 3]), [1, -1, 8])


def test_only_the_token_that_is_kept_is_computed():
    net = Net()
    x = net.input(1, 10, 8)
    mixed = net.Add(attention(net, x), x)
    result = net.Add(net.MatMul(net.LayerNormalization(mixed, net.weight(8)), net.weight(8, 8)), mixed)
    keys_and_values, one_token = 2 * 10 * 64, 2 * 64 + 2 * 10 * 8
    assert total_macs(tune_and_check(net, net.Gather(result, 3, axis=1))) == keys_and_values + one_token


@pytest.mark.parametrize("start", [0, 2, 4])
def test_a_convolution_computes_the_positions_that_any_reader_needs(start):
    net = Net()
    x = net.Conv(net.input(1, 2, 12), net.weight(4, 2, 3), strides=[2], pads=[2, 2], dilations=[2])
    graph = tune_and_check(net, [net.Slice(x, [at], [at + 1], [2]) for at in (start, start + 1)])
    assert total_macs(graph) == 2 * 4 * 6


def test_the_scale_of_attention_and_a_bias_behind_a_reshape_fold_into_weights():
    net = Net()
    assert not {"Mul", "Div"}.intersection(ops(tune_and_check(net, attention(net, net.input(1, 6, 8)))))
    net = Net()
    line = net.Squeeze(net.conv(net.input(1, 3, 4, 1), 3, 4), [3])
    assert ops(tune_and_check(net, net.Add(line, net.weight(4, 1)))) == ["Conv", "Reshape"]


def test_a_constant_along_merged_axes_stays_behind_the_reshape():
    net = Net()
    flat = net.Reshape(net.conv(net.input(1, 3, 2, 2), 3, 4), [1, 4, 4])
    assert ops(tune_and_check(net, net.Add(flat, net.weight(4)))) == ["Conv", "Reshape", "Add"]


def test_a_scale_folds_past_a_shift_also_for_two_readers():
    net = Net()
    x = net.Add(net.Mul(net.input(1, 3, 5, 5), 0.4), 0.7)
    assert sorted(ops(tune_and_check(net, [net.conv(x, 3, 4), net.conv(x, 3, 4, kernel=1)]))) == ["Add", "Conv", "Conv"]


def test_a_residual_round_a_gate_is_added_to_the_gate():
    net = Net()
    x = net.input(1, 3, 4, 4)
    graph = tune_and_check(net, net.Add(x, net.Mul(net.GlobalAveragePool(x), x)))
    assert [node.output.size for node in graph.nodes] == [3, 3, 48]


@pytest.mark.parametrize(("between", "count"), [(8, 1), (1, 2)])
def test_layers_merge_unless_they_are_a_bottleneck(between, count):
    net = Net()
    image = net.conv(net.conv(net.input(1, 4, 5, 5), 4, between), between, 4, kernel=1)
    rows = net.Gemm(net.Gemm(net.input(2, 4), net.weight(4, between), net.weight(between)), net.weight(between, 4))
    assert ops(tune_and_check(net, [image, rows])) == ["Conv"] * count + ["Dense"] * count


def test_taps_that_only_meet_padding_go():
    net = Net()
    assert kernels(tune_and_check(net, net.conv(net.input(1, 3, 1, 2), 3, 4, strides=[1, 2]))) == [(4, 3, 1, 2)]


@pytest.mark.parametrize(("height", "left"), [(2, (5, 5)), (1, (1, 5))])
def test_a_common_depthwise_kernel_stays_unless_it_would_halve(height, left):
    net = Net()
    assert kernels(tune_and_check(net, net.conv(net.input(1, 16, height, 8), 16, 16, kernel=5, group=16))) == [
        (16, 1, *left)
    ]


@pytest.mark.parametrize(("order", "parts"), [((0, 1), 2), ((1, 0), 3), ((0, 2), 3)])
def test_slices_that_were_neighbours_are_joined_as_one(order, parts):
    net = Net()
    thirds = net.Split(net.input(1, 6, 3), axis=1, num_outputs=3, outputs=3)
    graph = tune_and_check(net, net.Concat(*(thirds[at] for at in order), net.Relu(thirds[1]), axis=1))
    assert len(graph.nodes[-1].inputs) == parts


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(("outputs", "positions"), [(4, 9), (12, 36)])
def test_a_pointwise_layer_that_narrows_runs_before_the_enlarging(mode, outputs, positions):
    net = Net()
    larger = net.Resize(net.input(1, 8, 3, 3), "", [1.0, 1.0, 2.0, 2.0], mode=mode)
    joined = net.Concat(net.input(1, 2, 6, 6), larger, net.input(1, 3, 6, 6), axis=1)
    graph = tune_and_check(net, net.Relu(net.conv(joined, 13, outputs, kernel=1)))
    assert total_macs(graph) == outputs * (8 * positions + 5 * 36)


def _decoder(outputs):
    net = Net()
    larger = [net.Resize(net.input(1, 24, 8 // by, 12 // by), "", np.float32([1, 1, by, by])) for by in (4, 2)]
    return net, net.conv(net.Concat(*larger, net.input(1, 2, 8, 12), axis=1), 50, outputs)


@pytest.mark.parametrize(("outputs", "taps"), [(16, 4), (48, 9)])
def test_a_narrow_layer_does_not_multiply_doubled_pixels_twice(outputs, taps):
    assert total_macs(tune_and_check(*_decoder(outputs), doubling_into_conv)) == 8 * 12 * outputs * (48 * taps + 2 * 9)


@pytest.mark.parametrize(("precision", "transposed"), [("fp32", True), ("int8", False)])
def test_doubling_stays_where_ncnn_would_lose_its_integers(precision, transposed):
    net, result = _decoder(16)
    assert ("ConvTranspose" in ops(tune_for(normalised(net, result), Candidate("ncnn", precision)))) == transposed


def test_a_gate_in_ncnn_is_two_layers_after_its_pooling():
    net = Net()
    x = net.input(1, 4, 4, 4)  # equal axes, so that a product along the wrong one would still run
    result = net.Mul(x, net.HardSigmoid(net.conv(net.GlobalAveragePool(x), 4, 4, kernel=1)))
    assert "HardSigmoid" not in ops(tune_and_check(net, result, hard_sigmoid_into_layer))
    layers = (converted(net, result, "ncnn").path / "layers.txt").read_text()
    assert "Reshape" not in layers and "Clip" not in layers


@pytest.mark.parametrize("target", ["tflite", "ncnn", "mnn"])
def test_one_hot_rows_are_looked_up_whatever_the_index(target):
    net = Net()
    hot = net.Cast(net.Equal(net.integers(1, 60, 1, low=-3, high=9), np.arange(5)), to=1)
    result = net.Tanh(net.Add(net.MatMul(hot, net.weight(5, 4)), net.weight(4)))
    assert ops(tune_and_check(net, result))[-1] == "Gather"
    converted(net, result, target)


def test_narrow_layers_fill_the_tiles():
    assert kernels(tune_and_check(*built("layers_with_few_channels"))) == [(8, 4, 5, 12), (20, 8, 2), (12, 4, 1, 1)]


@pytest.mark.parametrize(("rule", "left"), [(short_lines_as_dense, []), (short_lines_as_rows, [(4, 3, 1, 3)])])
@pytest.mark.parametrize("length", [4, 11])
def test_short_lines_are_convolved_together(rule, left, length):
    net = Net()
    lines = net.Conv(net.input(5, 3, length), net.weight(4, 3, 3), net.weight(4), strides=[2], pads=[1, 2])
    assert kernels(tune_and_check(net, lines, rule)) == left


def test_large_attention_holds_one_heads_scores_at_a_time():
    net = Net()
    result = attention(net, net.input(1, 730, 8), mask=net.input(1, 1, 1, 730))
    whole = peak_activation_bytes(normalised(net, result))
    assert peak_activation_bytes(tune_and_check(net, result, attention_by_heads)) < 0.55 * whole


@pytest.mark.parametrize("masked", [False, True])
def test_ncnn_has_one_layer_for_unmasked_attention(masked):
    net = Net()
    mixed = attention(net, net.input(1, 6, 8), mask=masked and net.input(6))
    bundle = converted(net, net.Add(net.MatMul(mixed, net.weight(8, 8)), net.weight(8)), "ncnn")
    assert ("MultiHeadAttention" in (bundle.path / "layers.txt").read_text()) is not masked


def test_accelerators_get_the_layers_as_they_were():
    net = Net()
    graph = normalised(net, net.conv(net.input(1, 4, 9, 37), 4, 1, kernel=5))
    assert kernels(lower(graph, Candidate("tflite", accelerator="gpu")).graph) == [(1, 4, 5, 5)]
    assert kernels(lower(graph, Candidate("tflite")).graph) == [(8, 4, 5, 12)]
