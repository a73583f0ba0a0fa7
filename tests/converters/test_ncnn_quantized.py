"""ncnn at int8 and w8 computes what the plan says, from the plan's own integers; marked layers stay in fp32."""

import numpy as np
import pytest
from harness.checks import normalised
from harness.net import Net
from harness.plans import mark_fp32, quantize_net, simulate, sqnr_db, write_model

from edgekit.converters.base import Candidate
from edgekit.converters.ncnn.format import FORMAT
from edgekit.graph.analyses.cost import macs
from edgekit.graph.builder import Builder
from edgekit.graph.ir import FLOAT, Graph, Value
from edgekit.graph.quant_params import QuantParams, quantize_weights
from edgekit.isolation import isolated
from edgekit.quantization.integer_tensors import find_integer_tensors

INT8, W8, FP16 = (Candidate("ncnn", precision) for precision in ("int8", "w8", "fp16"))
AS_PLANNED_DB = 60  # 8 bits cost about 40 dB; this leaves room for fp16 weights and a tie that falls the other way


@pytest.fixture
def net():
    return Net(opset=20)


def write_and_check(net, outputs, candidate=INT8, promoted=()):
    model, sample = write_model(quantize_net(net, outputs, candidate, promoted), candidate), net.sample()
    assert sqnr_db(model.run(sample), simulate(model.planned, sample)) > AS_PLANNED_DB
    in_int8 = [params for _, params in layers(model, "Convolution", "ConvolutionDepthWise", "InnerProduct")]
    assert sum("8" in params for params in in_int8) == len(
        find_integer_tensors(model.built.graph, FORMAT.scheme(candidate)).integer
    )
    return model


def layers(model, *kinds):
    lines = [line.split() for line in (model.folder / "model.param").read_text().splitlines()[2:]]
    found = [(kind, dict(word.split("=") for word in rest if "=" in word)) for kind, *rest in lines]
    return [(kind, params) for kind, params in found if kind in kinds or not kinds]


def terms(model):
    return [params.get("8") for _, params in layers(model, "Convolution", "ConvolutionDepthWise", "InnerProduct")]


def stored(model):
    return (model.folder / "model.bin").read_bytes()


def dense(net, x, before, after):
    return net.Add(net.MatMul(x, net.weight(before, after)), net.weight(after))


LAYERS = {
    "plain": lambda net: net.conv(net.input(1, 16, 9, 9), 16, 16),
    "odd": lambda net: net.conv(net.input(1, 3, 9, 8), 3, 5, strides=[2, 1], dilations=[1, 2], pads=[1, 0, 2, 3]),
    "depthwise": lambda net: net.conv(net.input(1, 16, 9, 9), 16, 16, 5, group=16),
    "odd depthwise": lambda net: net.conv(net.input(1, 5, 9, 9), 5, 5, group=5),
    "multiplier": lambda net: net.Relu(net.conv(net.input(1, 4, 9, 9), 4, 8, group=4)),
    "groups of 4": lambda net: net.conv(net.input(1, 8, 9, 9), 8, 8, group=2),
    "groups of 8": lambda net: net.Relu(net.conv(net.input(1, 16, 9, 9), 16, 16, group=2)),
    "batch of groups": lambda net: net.conv(net.input(2, 16, 5, 5), 16, 16, group=2),
    "batch": lambda net: net.conv(net.input(3, 4, 7, 7), 4, 6, strides=[2, 2]),
    "line": lambda net: net.Conv(net.input(1, 4, 20), net.weight(6, 4, 3)),
    "lines": lambda net: net.Conv(net.input(2, 4, 20), net.weight(6, 4, 3)),
    "volume": lambda net: net.Conv(net.input(1, 2, 7, 5, 5), net.weight(3, 2, 2, 3, 3), strides=[2, 1, 1]),
    "pixel": lambda net: net.Sigmoid(net.conv(net.input(1, 24, 1, 1), 24, 16, 1)),
    "row": lambda net: dense(net, net.input(1, 30), 30, 7),
    "rows": lambda net: net.Relu(dense(net, net.input(2, 5, 30), 30, 16)),
    "transposed rows": lambda net: dense(net, net.Transpose(net.input(1, 12, 5), perm=[0, 2, 1]), 12, 9),
}


@pytest.mark.parametrize("name", LAYERS)
def test_every_layer_computes_in_int8(net, name):
    model = write_and_check(net, LAYERS[name](net))
    assert terms(model) and all(terms(model))
    assert not layers(model, "UnaryOp", "Gemm")  # nothing is quantized or multiplied in floats
    integer = find_integer_tensors(model.built.graph, FORMAT.scheme(INT8)).integer
    assert sum(map(macs, integer)) >= sum(map(macs, model.planned.nodes))


def test_the_file_holds_the_integers_and_scales_of_the_plan(net):
    model = write_and_check(net, LAYERS["plain"](net))
    quantize, conv = model.planned.nodes
    arrays = (
        quantize_weights(conv),
        conv.inputs[2].data,
        1 / conv["weights"].scales,
        1 / np.float32(quantize["qparams"].scale),
    )
    assert stored(model)[4:] == b"".join(array.tobytes() for array in arrays)
    assert {"Quantize", "Dequantize", "Requantize"} < set((model.folder / "layers.txt").read_text().split())


@pytest.mark.parametrize("channels", [5, 8])
@pytest.mark.parametrize("activation", ["Identity", "Relu", "HardSwish", "LeakyRelu", "Sigmoid"])
def test_integers_pass_from_one_convolution_to_the_next(net, activation, channels):
    x = net.input(1, channels, 8, 8)
    for group in (1, channels):
        x = getattr(net, activation)(net.conv(x, channels, channels, group=group))
    graph, sample = quantize_net(net, net.Conv(x, np.eye(channels, dtype=FLOAT)[:, :, None, None]), INT8), net.sample()
    model = write_model(graph, INT8)
    assert terms(model) == ["101", "101", "1"]
    # The last layer only shows its input. x86's depthwise kernel takes a 12-bit reciprocal, which moves a few values.
    (got,), (expected,) = model.run(sample).values(), simulate(graph, sample).values()
    moved = np.rint(np.abs(got - expected) / graph.nodes[-2]["qparams"].scale)
    assert moved.max() <= 1 and moved.mean() < 127 * 2**-12


def test_integers_pass_to_several_convolutions_but_to_nothing_else(net):
    x = net.Relu(net.conv(net.input(1, 8, 6, 6), 8, 8))
    y, z = net.conv(x, 8, 8), net.conv(x, 8, 8, 1)
    assert terms(write_and_check(net, [net.Add(net.conv(y, 8, 8), y), net.conv(z, 8, 4), z])) == [
        "101",
        "1",
        "1",
        "1",
        "1",
    ]


def test_a_promoted_layer_computes_in_floats_from_fp16_weights(net):
    x = net.conv(net.conv(net.input(1, 8, 6, 6), 8, 8), 8, 8, name="promoted")
    model = write_and_check(net, x, promoted=["promoted"])
    assert terms(model) == ["1", None]
    assert model.planned.nodes[-1].inputs[1].data.astype(np.float16).tobytes() in stored(model)


@pytest.mark.parametrize(("channels", "mask"), [(16, None), (32, "64")])
def test_winograd_is_off_only_where_its_sums_could_overflow(net, channels, mask):
    x = net.input(1, channels, 8, 8, draw=np.ones)
    model = write_and_check(net, net.Conv(x, np.ones((16, channels, 3, 3), np.float32)))
    assert layers(model, "Convolution")[0][1].get("31") == mask


def test_transposes_cancel_between_dense_layers(net):
    model = write_and_check(net, dense(net, net.Gelu(dense(net, net.input(1, 6, 16), 16, 32)), 32, 16))
    kinds = [kind for kind, _ in layers(model) if kind not in ("Input", "Reshape")]
    assert kinds == ["Permute", "Convolution", "GELU", "Convolution", "Permute"]


@pytest.mark.parametrize(("uses", "copies"), [(2, 2), (3, 0)])
def test_weights_that_many_layers_share_are_not_copied_in_int8(net, uses, copies):
    x, weight = net.input(1, 32), net.weight(32, 32, scale=0.1)
    for _ in range(uses):
        x = net.Tanh(net.MatMul(x, weight))
    model = write_and_check(net, x)
    assert terms(model) == ["1"] * copies
    assert len(stored(model)) < 3 * 32 * 32


@pytest.mark.parametrize("candidate", [INT8, W8], ids=str)
def test_a_table_has_a_scale_for_each_row(net, candidate):
    table = net.rng.standard_normal((50, 64)) * np.logspace(-3, 0, 50)[:, None]
    model = write_and_check(net, net.Gather(table, net.integers(2, 9, low=-50, high=-25)), candidate)
    assert quantize_weights(model.planned.nodes[-1]).tobytes() in stored(model)
    assert len(stored(model)) < 1.5 * table.size
    assert FORMAT.oldest_runtime(model.built, candidate) == "ncnn 1.0.20241226"


WEIGHT_ONLY = {
    "convolution": lambda net: net.Relu(net.conv(net.input(1, 32, 6, 6), 32, 16)),
    "groups": lambda net: net.conv(net.input(1, 64, 6, 6), 64, 16, group=2),
    "transposed": lambda net: net.ConvTranspose(net.input(1, 32, 4, 4), net.weight(32, 16, 3, 3), net.weight(16)),
    "row": lambda net: dense(net, net.input(1, 288), 288, 16),
    "rows": lambda net: dense(net, net.input(5, 288), 288, 16),
}


@pytest.mark.parametrize(("name", "candidate"), [*((name, W8) for name in WEIGHT_ONLY), ("transposed", INT8)], ids=str)
def test_weights_alone_take_a_byte_each(net, name, candidate):
    model = write_and_check(net, WEIGHT_ONLY[name](net), candidate)
    assert not any(terms(model))
    assert len(stored(model)) < 1.3 * 288 * 16


def test_weights_too_few_to_pay_for_a_palette_are_left_out_of_the_plan(net):
    assert "weights" not in quantize_net(net, net.conv(net.input(1, 8, 6, 6), 8, 8), W8).nodes[0].attrs


def test_a_quantize_that_no_int8_layer_reads_still_rounds():
    x = Value(FLOAT, (1, 2, 3, 4, 5))
    qparams, sample = QuantParams(0.01, zero_point=30), {"x": np.linspace(-2, 2, 120, dtype=FLOAT).reshape(x.shape)}
    model = write_model(Graph({"x": x}, {"y": Builder().op("Quantize", x, qparams=qparams)}), INT8)
    np.testing.assert_allclose(model.run(sample)["y"], qparams.fake_quantize(sample["x"]), atol=1e-6)


def _with_16_bit_storage(folder, x):
    """bf16 takes the same path through ncnn as fp16, and x86 has it too."""
    import ncnn

    net = ncnn.Net()
    net.opt.use_bf16_storage, net.opt.use_vulkan_compute = True, False
    net.load_param(str(folder / "model.param"))
    net.load_model(str(folder / "model.bin"))
    with net.create_extractor() as extractor:
        extractor.input("in0", ncnn.Mat(x[0]).clone())
        return np.array(extractor.extract("out0")[1])[None]


def test_fp32_layers_keep_their_digits_among_16_bit_ones(net):
    x = net.Abs(net.input(1, 8, 6, 6))
    shifted = net.Add(x, 1000.0)
    graph, sample = normalised(net, net.Relu(net.Sub(net.Max(shifted, net.Sqrt(shifted)), 1000.0))), net.sample()
    (name, expected), *_ = simulate(graph, sample).items()
    found = []
    for folder, marked in {"fp16": graph, "fp32": mark_fp32(graph, "Add", "Max", "Sub")}.items():
        got = isolated(_with_16_bit_storage, write_model(marked, FP16, folder).folder, sample["x"])
        found.append(sqnr_db({name: got}, {name: expected}))
    assert found[0] < 20 < 40 < found[1]


def test_an_fp32_layer_keeps_fp32_weights_and_the_mask_of_its_activation(net):
    graph = normalised(net, net.conv(net.Relu(net.conv(net.input(1, 8, 6, 6), 8, 8)), 8, 8))
    model = write_model(mark_fp32(graph, "Clip"), FP16)
    first, _, second = graph.nodes
    assert [params.get("31") for _, params in layers(model, "Convolution")] == ["23", None]
    assert first.inputs[1].data.tobytes() in stored(model)
    assert second.inputs[1].data.astype(np.float16).tobytes() in stored(model)
