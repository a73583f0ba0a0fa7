"""Each method by itself, on the fault that it is there for."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from harness.checks import normalised
from harness.net import Net
from harness.plans import calibrate_graph as calibrate_on
from harness.plans import simulate, sqnr_db

from edgekit.converters.base import Candidate, scheme_of
from edgekit.graph.analyses.outputs import describe_outputs
from edgekit.graph.quant_params import QuantParams
from edgekit.isolation import isolated
from edgekit.quantization.plan import QuantizationPlan
from edgekit.quantization.probing import GradientProbe
from edgekit.quantization.ranges import Histogram, limits_of
from edgekit.quantization.scheme import Scheme

INT8 = scheme_of(Candidate("tflite", "int8"))


def calibrate_graph(net, graph, scheme, count=16):
    return calibrate_on(graph, scheme, [net.sample() for _ in range(count)])


def unseen_db(net, graph, quantized):
    samples = [net.sample() for _ in range(3)]
    return np.mean([sqnr_db(simulate(quantized, sample), simulate(graph, sample)) for sample in samples])


def test_compensated_rounding_beats_nearest_on_inputs_that_move_together():
    net = Net()
    mixing = net.rng.standard_normal((4, 64))
    x = net.input(32, 64, draw=lambda _: net.rng.standard_normal((32, 4)) @ mixing + 3)
    graph = normalised(net, net.MatMul(x, net.weight(64, 16)))
    nearest = unseen_db(net, graph, QuantizationPlan.uncalibrated(graph, Scheme()).quantize())
    assert unseen_db(net, graph, calibrate_graph(net, graph, Scheme())[0].quantize()) > nearest + 10


@pytest.mark.parametrize("activation", ["Relu", "HardSwish", "Gelu"])
def test_a_few_loud_channels_do_not_drown_the_others(activation):
    net = Net(opset=20)
    loudness = np.where(np.arange(16) < 2, 100, 1)
    first = net.rng.standard_normal((16, 4, 1, 1)) * loudness[:, None, None, None]
    second = net.rng.standard_normal((4, 16, 1, 1)) / loudness[:, None, None]
    x = getattr(net, activation)(net.Conv(net.input(1, 4, 16, 16), first))
    graph = normalised(net, net.Conv(x, second))
    assert unseen_db(net, graph, calibrate_graph(net, graph, INT8)[0].quantize()) > 25  # one scale gives about 3 dB


def test_boxes_and_scores_do_not_share_a_scale():
    net = Net()
    x = net.Relu(net.conv(net.input(1, 4, 8, 8), 4, 8))
    boxes, scores = net.Mul(net.conv(x, 8, 4), 300.0), net.Sigmoid(net.conv(x, 8, 4))
    graph = normalised(net, name := net.Concat(boxes, scores, axis=1))
    quantized, sample = calibrate_graph(net, graph, INT8)[0].quantize(), net.sample()
    got, expected = ({name: simulate(each, sample)[name][:, 4:]} for each in (quantized, graph))
    assert sqnr_db(got, expected) > 25


def test_the_ranking_promotes_the_layer_that_hurts_first_and_predicts_what_that_gains():
    net = Net()
    x = net.input(1, 8, 12, 12)
    # This layer takes a small difference of large inputs, which quantizing them destroys.
    offset = net.Add(net.input(1, 1, 12, 12), net.Mul(net.input(1, 1, 1, 1), 300.0))
    fragile = net.Conv(offset, np.reshape([1.0, -1.0], (1, 1, 1, 2)), name="fragile")
    graph = normalised(net, [net.conv(net.Relu(net.conv(x, 8, 8)), 8, 8), fragile])
    plan, mixes = calibrate_graph(net, graph, INT8)
    assert mixes[0].noisiest.origin.name == "fragile"
    assert [node.origin.name for node in mixes[1].promoted] == ["fragile"]
    before, after = (unseen_db(net, graph, plan.quantize(mix.promoted)) for mix in mixes[:2])
    assert before < 10 < 25 < after
    assert mixes[1].sqnr_db == pytest.approx(after, abs=3)


def test_at_four_bits_a_promoted_layer_keeps_eight():
    net = Net()
    graph = normalised(net, net.conv(net.conv(net.conv(net.input(1, 4, 8, 8), 4, 4), 4, 16), 16, 16))
    plan, mixes = calibrate_graph(net, graph, replace(Scheme(), weight_bits=4))
    bits = sorted(node["weights"].bits for node in plan.quantize(mixes[1].promoted).nodes)
    assert bits == [4, 4, 8]


def _gradient(graph, sample):
    (name, output), (x,) = *graph.outputs.items(), graph.inputs.values()
    probe = GradientProbe(
        graph, describe_outputs(graph, [{name: np.ones(output.shape, np.float32) * output.size**-0.5}])
    )
    return next(
        probe.run({"gradient": probe.gradient(x), "signs": probe.b.op("Sign", probe.gradient(output))}, [sample])
    )


SMOOTH = {
    "strided conv": lambda net, x: net.conv(x, 4, 6, strides=[2, 1], group=2),
    "transposed conv": lambda net, x: net.ConvTranspose(x, net.weight(4, 2, 3, 3), strides=[2, 2], pads=[1, 0, 0, 1]),
    "pools": lambda net, x: net.MaxPool(net.AveragePool(x, kernel_shape=[2, 2]), kernel_shape=[2, 3], strides=[2, 1]),
    "attention": lambda net, x: net.MatMul(net.Softmax(net.MatMul(x, net.Transpose(x, perm=[0, 1, 3, 2]))), x),
    "norm": lambda net, x: net.LayerNormalization(x, net.weight(6), net.weight(6)),
    "moves": lambda net, x: net.Concat(net.Slice(x, [5], [0], [2], [-2]), net.Pad(x, [1, 0], "", [2]), axis=2),
    "gate": lambda net, x: net.Mul(net.HardSwish(x), net.Sigmoid(net.GlobalAveragePool(x))),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_gradients_match_a_finite_difference(name):
    net = Net()
    graph = normalised(net, output := SMOOTH[name](net, net.input(1, 4, 6, 6)))
    sample, step = net.sample(), 1e-3 * net.sample()["x"]
    found = isolated(_gradient, graph, sample)
    above, below = (simulate(graph, {"x": sample["x"] + sign * step})[output] for sign in (1, -1))
    assert np.sum(found["gradient"] * step) == pytest.approx(np.sum(found["signs"] * (above - below)) / 2, rel=0.02)


def qparams_for(samples, *limits):
    histogram = Histogram(*limits)
    for x in np.asarray(samples, np.float32):
        histogram.add(x, np.ones(x.shape), x.min(), x.max())
    return histogram.choose_qparams(8, symmetric=False)


def test_a_range_leaves_room_for_louder_samples_unless_many_stop_at_one_limit():
    random = np.random.default_rng(0)
    varied = random.uniform(0, 1, (16, 500)) * random.uniform(0.3, 1, (16, 1))
    assert qparams_for(varied).bounds[1] > 1.2 * varied.max()
    assert qparams_for(np.minimum(varied * 4, 1)).bounds[1] == pytest.approx(1, rel=0.01)
    assert (
        qparams_for([*varied, varied[varied.max(1).argmax()]]).bounds[1] > 1.2 * varied.max()
    )  # a copy shows no limit


def test_a_mask_is_not_quantized():
    assert qparams_for([[0, 1, -3e38]]) is None


def test_a_range_ends_where_the_next_operator_goes_flat():
    net = Net()
    graph = normalised(net, net.HardSwish(net.conv(net.input(1, 2, 4, 4), 2, 2)))
    limits = limits_of(graph, graph.nodes[0].output)
    assert qparams_for(np.random.default_rng(0).normal(0, 20, (8, 500)), *limits).bounds[0] == pytest.approx(
        -3, abs=0.4
    )


def test_zero_is_always_exact():
    for least, most in np.random.default_rng(0).normal(0, 5, (50, 2)):
        qparams = QuantParams.covering(min(least, most), max(least, most))
        assert qparams.fake_quantize(np.float32([0])) == 0
        assert qparams.low <= qparams.zero_point <= qparams.high


def _peak_bytes_without_gradients(graph, sample):
    runs = GradientProbe(graph, {}).run(graph.outputs, [sample] * 2)
    next(runs)  # the session is made here
    tracemalloc.start()
    next(runs)
    return tracemalloc.get_traced_memory()[1]


def test_a_run_without_gradients_draws_no_random_signs():
    net = Net()
    x = net.input(256, 256)
    graph = normalised(net, net.ReduceSum(net.Where(net.Greater(x, 0.5), x, 0.0)))
    sample = net.sample()
    assert isolated(_peak_bytes_without_gradients, graph, sample) < sample["x"].nbytes / 2
