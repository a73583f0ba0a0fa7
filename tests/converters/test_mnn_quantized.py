"""A plan written for MNN computes what its graph says, on the kernels that it says."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from harness.checks import assert_same, normalised, original_outputs
from harness.net import Net
from harness.plans import calibrate_graph as calibrate_on

import edgekit
from edgekit.converters.base import Candidate, build
from edgekit.converters.mnn.net import OpType, operators
from edgekit.converters.mnn.scheme import scheme
from edgekit.flat_tables import root
from edgekit.graph.builder import Builder
from edgekit.graph.export import to_onnx
from edgekit.graph.quant_params import qparams_of, quantize_weights
from edgekit.graph.rewriting import copy
from edgekit.isolation import isolated
from edgekit.quantization.integer_tensors import find_integer_tensors
from edgekit.quantization.plan import QuantizationPlan
from edgekit.runners.local import run_model

INT8 = scheme(Candidate("mnn", "int8"))
FILE = Path("model.mnn")


def written(graph, precision="int8"):
    specs = ({name: value.spec for name, value in edge.items()} for edge in (graph.inputs, graph.outputs))
    return build(graph, Candidate("mnn", precision), Path.cwd(), *specs)


def simulate(graph, sample):
    return original_outputs(to_onnx(graph).SerializeToString(), sample)


def computed(built, sample):
    return run_model(built.model, Path.cwd(), [sample])[0]


def calibrate_graph(net, outputs):
    graph = normalised(net, outputs)
    return calibrate_on(graph, INT8, [net.sample() for _ in range(4)])[0]


def _kernels():
    import MNN

    interpreter, seen = MNN.Interpreter(str(FILE)), Counter()
    session = interpreter.createSession({"numThread": 1})
    interpreter.runSessionWithCallBackInfo(session, lambda *_: True, lambda _, op: seen.update([op.getType()]) or True)
    return seen


def kernels():
    """What the runtime itself says that it ran, leaving out layout changes: in int8, and in floats."""
    integer, floats = Counter(), Counter()
    for name, count in isolated(_kernels).items():
        if not name.startswith("Raster"):
            (integer if "INT8" in name else floats)[name.split()[0]] += count
    return integer, floats


def assert_follows(graph, built, sample):
    """A tie may round the other way, which moves a few results. Rounding that the plan lacks moves most of them."""
    got = computed(built, sample)
    for name, expected in simulate(graph, sample).items():
        errors, peak, qparams = np.abs(got[name] - expected), np.abs(expected).max(), qparams_of(graph.outputs[name])
        assert np.mean(errors > 1e-3 * peak) < 0.1, name
        assert errors.max() < (2.5 * qparams.scale if qparams else 0.03 * peak), name


def residual(net):
    x = net.Relu(net.conv(net.input(2, 3, 12, 12), 3, 10))
    y = net.conv(net.Clip(net.conv(x, 10, 10, group=10), 0.0, 6.0), 10, 10, kernel=1)
    return net.conv(net.Relu(net.Add(x, y)), 10, 5, strides=[2, 1], pads=[0, 1, 1, 2])


def gated(net):
    x = net.HardSwish(net.conv(net.input(1, 4, 8, 8), 4, 12))
    gate = net.HardSigmoid(net.conv(net.Relu(net.conv(net.GlobalAveragePool(x), 12, 6, kernel=1)), 6, 12, kernel=1))
    x = net.conv(net.Mul(x, gate), 12, 8)
    return net.conv(net.Mul(x, net.Sigmoid(x)), 8, 4)


def pyramid(net):
    x = net.conv(net.input(1, 4, 8, 8), 4, 12)
    left, right = net.Split(x, [5, 7], axis=1, outputs=2)
    coarse = net.Resize(net.conv(right, 7, 6, strides=[2, 2]), "", [1.0, 1.0, 2.0, 2.0])
    return net.conv(net.Concat(left, coarse, net.conv(left, 5, 3), axis=1), 14, 4)


def attention(net):
    x = net.input(2, 6, 16)
    normal = net.LayerNormalization(x, net.weight(16), net.weight(16))
    q, k, v = (net.Add(net.MatMul(normal, net.weight(16, 16)), net.weight(16)) for _ in range(3))
    mixed = net.MatMul(net.Softmax(net.MatMul(q, net.Transpose(k, perm=[0, 2, 1]))), v)
    return net.Add(normal, net.MatMul(mixed, net.weight(16, 16)))


def line(net):
    x = net.Relu(net.Conv(net.input(1, 3, 30), net.weight(6, 3, 5), net.weight(6), dilations=[2]))
    return net.Gemm(net.Flatten(net.Conv(x, net.weight(6, 1, 3), group=6, pads=[1, 1])), net.weight(132, 21))


def groups(net):
    return net.conv(net.conv(net.conv(net.input(1, 4, 6, 6), 4, 12, group=4), 12, 6, group=3), 6, 3, group=3)


def transposed(net):
    x = net.ConvTranspose(net.input(1, 4, 4, 5), net.weight(4, 6, 2, 2), net.weight(6), strides=[2, 2])
    window = {"strides": [2, 3], "pads": [1, 0, 1, 2], "output_padding": [1, 0]}
    x = net.ConvTranspose(net.Relu(x), net.weight(6, 3, 3, 4), net.weight(3), **window)
    return net.ConvTranspose(net.Reshape(x, [2, 3, -1]), net.weight(3, 2, 5), strides=[2], pads=[2, 1])


def volume(net):
    return net.Conv(net.input(1, 3, 4, 5, 6), net.weight(4, 3, 2, 3, 3), net.weight(4))


def narrow_clips(net):
    x = net.Clip(net.conv(net.input(1, 4, 6, 6), 4, 8), 0.5, 2.0)
    return net.Clip(net.conv(net.Clip(net.conv(x, 8, 8, group=8), -2.0, -0.3), 8, 4), 0.2, 3.0)


def mirrored(net):
    return net.conv(net.Slice(net.conv(net.input(1, 4, 6, 6), 4, 8), [-1], [-9], [3], [-1]), 8, 4)


def several_outputs(net):
    x = net.conv(net.input(1, 4, 6, 6), 4, 8)
    y = net.conv(x, 8, 8)
    return [x, net.Relu(y), net.Transpose(y, perm=[0, 2, 3, 1]), net.conv(y, 8, 4)]


def shared_head(net):
    x, weight = net.input(1, 4, 8, 8), net.weight(4, 4, 3, 3)
    return [net.Conv(net.conv(x, 4, 4), weight) for _ in range(5)]


def dead_channels(net):
    weight = net.rng.standard_normal((8, 1, 3, 3)) * np.array([1, 1, 1, 1, 1e-4, 1e-6, 1e-9, 0])[:, None, None, None]
    x = net.Conv(net.Mul(net.input(1, 8, 8, 8), net.input(1, 8, 8, 8)), weight, net.weight(8), group=8)
    return net.conv(net.HardSwish(net.Conv(x, weight.repeat(8, 1), net.weight(8))), 8, 4)


NETS = [residual, gated, pyramid, attention, line, groups, transposed, volume]
CORNERS = [mirrored, narrow_clips, several_outputs, shared_head, dead_channels]


def layers_of(graph):
    return [node for node in graph.nodes if node.op in ("Conv", "ConvTranspose", "Dense")]


@pytest.mark.parametrize("make", NETS + CORNERS)
def test_int8_computes_the_plan_with_every_layer_in_int8(make):
    net = Net()
    graph = calibrate_graph(net, make(net)).quantize()
    built = written(graph)
    assert_follows(graph, built, net.sample())
    integer, _ = kernels()
    assert integer["Convolution"] + integer["ConvolutionDepthwise"] == len(layers_of(graph))
    assert set(layers_of(built.graph)) <= find_integer_tensors(built.graph, INT8).integer


@pytest.mark.parametrize("make", [groups, transposed, volume])
def test_layers_brought_into_mnns_forms_compute_the_same(make):
    net = Net()
    graph, sample = INT8.prepare_graph(normalised(net, make(net))), net.sample()
    assert_same(simulate(graph, sample), original_outputs("model.onnx", sample))


def test_a_residual_network_stays_in_int8_throughout():
    net = Net()
    written(calibrate_graph(net, residual(net)).quantize())
    integer, floats = kernels()
    assert integer == {"FloatToInt8": 1, "Convolution": 3, "ConvolutionDepthwise": 1, "BinaryOp": 1}
    assert floats["Int8ToFloat"] == 1


@pytest.mark.parametrize("promoted", range(5))
def test_a_promoted_node_computes_in_floats(promoted):
    net = Net()
    plan = calibrate_graph(net, residual(net))
    node = [node for node in plan.graph.nodes if node.op in ("Conv", "Add")][promoted]
    graph = plan.quantize([node])
    built = written(graph)
    assert_follows(graph, built, net.sample())
    integer, floats = kernels()
    in_int8 = Counter(node.op for node in find_integer_tensors(built.graph, INT8).integer)
    assert integer["Convolution"] + integer["ConvolutionDepthwise"] == in_int8["Conv"] == 4 - (node.op == "Conv")
    assert integer["BinaryOp"] == in_int8["Add"] == 1 - floats["BinaryOp"]


BETWEEN = {
    "average": lambda net, x: net.AveragePool(x, kernel_shape=[3, 3]),
    "mean": lambda net, x: net.GlobalAveragePool(x),
    "max": lambda net, x: net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
    "nearest": lambda net, x: net.Resize(x, "", [1.0, 1.0, 2.0, 2.0]),
    "wide max": lambda net, x: net.MaxPool(x, kernel_shape=[9, 9], pads=[4] * 4),
    "resize": lambda net, x: net.Resize(x, "", [1.0, 1.0, 2.0, 2.0], mode="linear"),
    "softmax": lambda net, x: net.Softmax(x, axis=1),
    "norm": lambda net, x: net.LayerNormalization(x, net.weight(7), net.weight(7)),
    "instance norm": lambda net, x: net.InstanceNormalization(x, net.weight(5), net.weight(5)),
    "prelu": lambda net, x: net.PRelu(x, net.weight(5, 1, 1)),
    "abs": lambda net, x: net.Abs(x),
    "product": lambda net, x: net.Mul(x, net.conv(x, 5, 5)),
    "odd sum": lambda net, x: net.Relu(net.Add(x, net.conv(x, 5, 5))),
    "choice": lambda net, x: net.Where(net.Greater(x, net.conv(x, 5, 5)), x, 0.3),
    "padding": lambda net, x: net.Pad(x, [0, 0, 1, 2, 0, 0, 2, 1], 0.7),
}


@pytest.mark.parametrize("name", BETWEEN)
def test_the_runtime_runs_no_float_operator_in_int8(name):
    net = Net()
    y = BETWEEN[name](net, net.conv(net.input(3, 3, 7, 7), 3, 5))
    graph = calibrate_graph(net, net.conv(y, 5, 16)).quantize()
    assert_follows(graph, written(graph), net.sample())
    assert set(kernels()[0]) == {"FloatToInt8", "Convolution"}


def test_qparams_do_not_spread_back_to_a_larger_range():
    net = Net()
    x = net.Mul(net.input(1, 8, 6, 6), np.repeat([1.0, 50.0], 4).reshape(8, 1, 1))
    quiet, loud = net.Split(x, [4, 4], axis=1, outputs=2)
    graph = calibrate_graph(net, [net.conv(quiet, 4, 4), loud, net.conv(net.GlobalAveragePool(x), 8, 32)]).quantize()
    assert_follows(graph, written(graph), net.sample())


def test_integers_pass_around_a_loop():
    net = Net()
    x = net.MatMul(net.input(6, 1, 8), net.weight(8, 8))
    steps = net.LSTM(x, net.weight(1, 32, 8), net.weight(1, 32, 8), hidden_size=8)
    y = net.Add(net.MatMul(net.Reshape(steps, [6, 1, 8]), net.weight(8, 8)), net.MatMul(x, net.weight(8, 8)))
    graph = calibrate_graph(net, net.Add(x, y)).quantize()
    assert_follows(graph, written(graph), net.sample())


def test_the_file_holds_the_plans_integers_and_scales():
    net = Net()
    graph = calibrate_graph(net, residual(net)).quantize()
    written(graph)
    convolutions = [
        op for op in operators(bytearray(FILE.read_bytes())) if op.type in (OpType.CONVOLUTION, OpType.DEPTHWISE)
    ]
    for op, node in zip(convolutions, layers_of(graph), strict=True):
        stored, integers = op.parameter.table(3), quantize_weights(node).ravel()
        np.testing.assert_array_equal(stored.vector(0, "u1")[-integers.size :].astype(int) - 128, integers)
        np.testing.assert_array_equal(stored.vector(1, "<f4"), node["weights"].scales)
        assert not op.weights.size


@pytest.mark.parametrize(("rows", "channels", "stored"), [(1, 10, 16), (3, 2, 8), (2, 10, 10), (1, 14, 14)])
def test_no_layer_ends_in_the_odd_corner_that_i8mm_gets_wrong(rows, channels, stored):
    net = Net()
    graph = calibrate_graph(net, net.MatMul(net.input(rows, 6), net.weight(6, channels))).quantize()
    assert_follows(graph, written(graph), net.sample())
    (conv,) = (op for op in operators(bytearray(FILE.read_bytes())) if op.type == OpType.CONVOLUTION)
    assert conv.parameter.table(3).vector(1, "<f4").size == stored


def table(net):
    rows = net.Gather(net.weight(400, 65), net.integers(2, 5, low=-400, high=400))
    return net.MatMul(rows, net.weight(65, 301))


@pytest.mark.parametrize("precision", ["w8", "w4"])
@pytest.mark.parametrize("make", [*NETS, table])
def test_weights_alone_are_exactly_the_plans(make, precision):
    net = Net()
    graph = QuantizationPlan.uncalibrated(normalised(net, make(net)), scheme(Candidate("mnn", precision))).quantize()
    sample = net.sample()
    assert_same(computed(written(graph, precision), sample), simulate(graph, sample), 2e-5)


@pytest.mark.parametrize(("precision", "share"), [("int8", 0.3), ("w8", 0.3), ("w4", 0.18)])
def test_the_file_shrinks_and_is_the_same_each_time(precision, share):
    net = Net()
    file, samples = net.save(table(net)), net.save_samples(8)
    options = {"device": "host", "target": "mnn", "precision": precision, "samples": samples, "min_sqnr": 10}
    first, second = ((edgekit.convert(file, output=name, **options).path / FILE).read_bytes() for name in "ab")
    assert first == second
    assert len(first) < share * file.stat().st_size


def test_weights_that_many_layers_share_are_stored_once_and_not_counted_as_quantized():
    net = Net()
    x, weight = net.input(1, 64), net.weight(64, 64, scale=0.2)
    for _ in range(10):
        x = net.Tanh(net.MatMul(x, weight))
    built = written(calibrate_graph(net, x).quantize())
    assert not find_integer_tensors(built.graph, INT8).integer
    assert not kernels()[0]["Convolution"]
    assert FILE.stat().st_size < 6 * 64 * 64


def test_fp32_nodes_keep_their_weights_at_fp16():
    net = Net()
    x = net.input(1, 16, 4, 4)
    graph = normalised(net, [net.conv(x, 16, 16, group=2), net.MatMul(x, net.weight(4, 99)), net.conv(x, 16, 16)])
    *in_fp32, in_fp16 = graph.outputs

    def mark(b, node, inputs):
        return b.node(node.op, inputs, node.attrs | ({} if node.output is graph.outputs[in_fp16] else {"fp32": True}))

    sample = net.sample()
    got, expected = computed(written(copy(graph, Builder(), rebuild=mark), "fp16"), sample), simulate(graph, sample)
    errors = {name: np.abs(got[name] - value).max() / np.abs(value).max() for name, value in expected.items()}
    assert max(errors[name] for name in in_fp32) < 1e-5 < errors[in_fp16]


def overflowing(net):
    """Between two fp16 layers, a sum of squares that is beyond fp16."""
    x = net.conv(net.input(1, 4, 6, 6), 4, 8)
    loud = net.Conv(net.Abs(x), net.weight(8, 8, 1, 1, scale=3e4))  # two convolutions in a row would be merged
    norm = net.Sqrt(net.ReduceSum(net.Mul(loud, loud), [1]))
    graph = normalised(net, [net.conv(net.Div(loud, norm), 8, 4), norm])
    first, *_, last = layers_of(graph)

    def mark(b, node, inputs):
        return b.node(node.op, inputs, node.attrs | ({} if node in (first, last) else {"fp32": True}))

    return copy(graph, Builder(), rebuild=mark)


def test_fp32_results_are_declared_floats_and_no_others():
    net = Net()
    graph, sample = overflowing(net), net.sample()
    assert_same(computed(written(graph, "fp16"), sample), simulate(graph, sample), 2e-3)
    model = bytearray(FILE.read_bytes())
    declared = {description.scalar(1, "<i4").item() for description in root(model).tables(1)}
    working = (OpType.CONVOLUTION, OpType.BINARY, OpType.UNARY, OpType.REDUCTION)
    first, *between, last = (op.outputs[0] in declared for op in operators(model) if op.type in working)
    assert (first, set(between), last) == (False, {True}, False)
