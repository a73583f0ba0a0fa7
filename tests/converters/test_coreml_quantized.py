"""Core ML at int8, w8 and w4 holds the plan's integers in the operations of its deployment target."""

from pathlib import Path

import numpy as np
import pytest
from harness.checks import normalised
from harness.net import Net
from harness.plans import mark_fp32, quantize_net, simulate, sqnr_db, write_model

import edgekit
from edgekit.bundle.folder import checksums
from edgekit.converters.base import Candidate
from edgekit.converters.coreml.format import FORMAT
from edgekit.device_profiles.schema import Platform
from edgekit.errors import RefusedError
from edgekit.graph.builder import Builder
from edgekit.graph.ir import FLOAT, Graph, Value
from edgekit.graph.quant_params import QuantParams, quantize_weights
from edgekit.quantization.integer_tensors import find_integer_tensors
from edgekit.runtime.mil.package import read_package

INT8, W8, W4, FP16 = (Candidate("coreml", precision) for precision in ("int8", "w8", "w4", "fp16"))
AFFINE, BLOCKWISE = "constexpr_affine_dequantize", "constexpr_blockwise_shift_scale"
PRODUCTS = ("conv", "conv_transpose", "linear")


@pytest.fixture
def net():
    return Net(opset=20)


def on_ios(version, precision):
    return Candidate("coreml", precision, platform=Platform(os="ios", os_version=version))


def program(model):
    return read_package(model.folder / "model.mlpackage")


def ops(model):
    return [op.type for op in program(model).operations if op.type != "cast"]


def in_fp32(model):
    operations = program(model).operations
    return [op.type for op in operations if op.type != "cast" and FLOAT in [spec.dtype for spec in op.results.values()]]


def sources(model, *kinds):
    """For each of these operations, the types of those that give its input and its weights."""
    operations = program(model).operations
    makers = {name: op.type for op in operations for name in op.results}
    return [[makers.get(op.arguments[key][0]) for key in ("x", "weight")] for op in operations if op.type in kinds]


def weight_bytes(model):
    return next(model.folder.rglob("weight.bin")).stat().st_size


def dense(net, x, before, after):
    return net.Add(net.MatMul(x, net.weight(before, after)), net.weight(after))


def transposed(net, **attrs):
    return net.ConvTranspose(net.input(1, 6, 5, 5), net.weight(6, 5, 3, 3), net.weight(5), strides=[2, 2], **attrs)


LAYERS = {
    "convolution": lambda net: net.conv(net.input(2, 3, 9, 8), 3, 5, strides=[2, 1]),
    "groups": lambda net: net.conv(net.positive(1, 8, 9, 9), 8, 8, group=2),
    "line": lambda net: net.Conv(net.input(1, 4, 40), net.weight(6, 4, 3)),
    "transposed": transposed,
    "unevenly cropped": lambda net: transposed(net, pads=[0, 1, 1, 0]),
    "extended": lambda net: transposed(net, output_padding=[1, 1]),
    "dense": lambda net: dense(net, net.input(2, 9, 15), 15, 15),
    "dense of rank 5": lambda net: dense(net, net.input(2, 2, 2, 3, 15), 15, 7),
}


@pytest.mark.parametrize(("candidate", "weights"), [(INT8, AFFINE), (W8, AFFINE), (W4, BLOCKWISE)], ids=str)
@pytest.mark.parametrize("name", LAYERS)
def test_every_layer_computes_what_the_plan_says(net, name, candidate, weights):
    graph, sample = quantize_net(net, LAYERS[name](net), candidate), net.sample()
    model = write_model(mark_fp32(graph), candidate)  # fp16 would move values from one integer to the next
    assert sqnr_db(model.run(sample), simulate(graph, sample)) > 80
    ((x, weight),) = sources(model, *PRODUCTS)
    assert (x == "dequantize", weight) == (candidate is INT8, weights)
    assert len(find_integer_tensors(model.built.graph, FORMAT.scheme(candidate)).integer) == (candidate is INT8)


@pytest.mark.parametrize("candidate", [INT8, on_ios(18, "int8"), W8, W4], ids=str)
def test_the_package_holds_the_plans_integers_and_loses_little_more_in_fp16(net, candidate):
    outputs = net.conv(net.Relu(net.conv(net.input(1, 32, 12, 12), 32, 32)), 32, 32)
    model, sample = write_model(quantize_net(net, outputs, candidate), candidate), net.sample()
    exact = simulate(normalised(net, outputs), sample)
    assert sqnr_db(model.run(sample), exact) > sqnr_db(simulate(model.planned, sample), exact) - 0.5
    assert not in_fp32(model)
    constants = [array.ravel() for array in program(model).constants.values()]
    for node in (node for node in model.planned.nodes if node.op == "Conv"):
        for array in (quantize_weights(node), node["weights"].scales.astype(np.float16)):
            assert any(found.dtype == array.dtype and np.array_equal(found, array.ravel()) for found in constants)
    assert weight_bytes(model) < 2 * 32 * 32 * 9 * (0.6 if candidate is W4 else 1.1)
    assert checksums(model.folder) == checksums(write_model(model.planned, candidate, "again").folder)


def test_each_int8_layer_has_a_dequantize_of_its_own_and_a_promoted_one_has_none(net):
    x = net.Relu(net.conv(net.input(1, 4, 6, 6), 4, 4))
    outputs = [net.conv(x, 4, 4), net.conv(x, 4, 4, 1), net.conv(x, 4, 2, name="promoted")]
    model = write_model(quantize_net(net, outputs, INT8, ["promoted"]), INT8)
    assert sources(model, "conv") == [["dequantize", AFFINE]] * 3 + [["relu", None]]
    assert [ops(model).count(op) for op in ("quantize", "dequantize")] == [2, 3]


def test_a_layer_promoted_from_w4_holds_8_bits(net):
    outputs = net.conv(net.conv(net.input(1, 4, 6, 6), 4, 4), 4, 4, name="promoted")
    model = write_model(quantize_net(net, outputs, W4, ["promoted"]), W4)
    assert [np.abs(array).max() for array in program(model).constants.values() if array.dtype == np.int8] == [7, 127]


def test_shared_weights_are_written_once(net):
    weight = net.weight(16, 16)
    model = write_model(quantize_net(net, net.MatMul(net.Tanh(net.MatMul(net.input(2, 16), weight)), weight), W8), W8)
    assert ops(model) == [AFFINE, "linear", "tanh", "linear"]


@pytest.mark.parametrize("candidate", [INT8, W8, W4], ids=str)
def test_a_table_has_a_scale_for_each_row(net, candidate):
    table = net.rng.standard_normal((51, 65)) * np.logspace(-1, 2, 51)[:, None]
    model = write_model(
        quantize_net(net, net.Gather(table, net.integers(2, 9, low=-51, high=-25)), candidate), candidate
    )
    sample = net.sample()
    assert sqnr_db(model.run(sample), simulate(model.planned, sample)) > 60
    assert weight_bytes(model) < table.size * (0.7 if candidate is W4 else 1.2)


@pytest.mark.parametrize(("x", "weight"), [(1, 1e-4), (1e-5, 1), (1e5, 1e-2)])
def test_scales_that_fp16_cannot_hold_keep_their_layer_in_fp32(net, x, weight):
    source = net.input(1, 4, 6, 6, draw=lambda shape: net.rng.standard_normal(shape) * x)
    model = write_model(quantize_net(net, net.Conv(source, net.weight(4, 4, 3, 3, scale=weight)), INT8), INT8)
    sample = net.sample()
    assert "conv" in in_fp32(model)
    assert sqnr_db(model.run(sample), simulate(model.planned, sample)) > 45


def test_a_range_smaller_than_int8s_clips():
    x = Value(FLOAT, (81,))
    qparams, sample = QuantParams(0.25, zero_point=2, low=-7, high=7), {"x": np.linspace(-4, 4, 81, dtype=FLOAT)}
    model = write_model(Graph({"x": x}, {"y": Builder().op("Quantize", x, qparams=qparams)}), INT8)
    np.testing.assert_array_equal(model.run(sample)["y"], qparams.fake_quantize(sample["x"]))


@pytest.mark.parametrize(("precision", "first"), [("w8", 16), ("int8", 17), ("w4", 18)])
def test_a_precision_needs_the_release_that_brought_its_operations(precision, first):
    assert FORMAT.oldest_runtime(None, Candidate("coreml", precision)).startswith(f"iOS {first}, macOS {first - 3}")
    assert FORMAT.oldest_runtime(None, on_ios(18, precision)) == "iOS 18"
    with pytest.raises(RefusedError, match=f"{precision} needs iOS {first}, and the profile's `os_version` is"):
        FORMAT.scheme(on_ios(first - 1, precision))


def test_a_precision_that_the_system_lacks_is_refused_with_the_reason(net):
    Path("old.toml").write_text('extends = "iphone"\n[platform]\nos_version = 16\n')
    with pytest.raises(RefusedError, match="Core ML's int8 needs iOS 17"):
        edgekit.convert(net.save(LAYERS["dense"](net)), device="old.toml", target="coreml", precision="int8")


@pytest.mark.real_children
def test_samples_give_an_int8_bundle(net):
    file, samples = net.save(LAYERS["extended"](net)), net.save_samples(12)
    bundle = edgekit.convert(file, device="iphone", precision="int8", samples=samples, output="bundle")
    assert bundle.manifest.quantization.integer_mac_share == 1
    assert AFFINE in [op.type for op in read_package(bundle.path / "model.mlpackage").operations]


def test_layers_share_their_settings(net):
    model = write_model(quantize_net(net, net.conv(net.conv(net.input(1, 4, 6, 6), 4, 4), 4, 4), INT8), INT8)
    first, second = (op.arguments for op in program(model).operations if op.type == "conv")
    assert {key for key in first if first[key] != second[key]} == {"x", "weight", "bias"}


def test_an_fp32_node_stays_in_fp32_when_it_is_decomposed(net):
    model = write_model(mark_fp32(normalised(net, net.Softplus(net.input(1, 9)))), FP16)
    assert in_fp32(model) == ops(model) and len(ops(model)) > 1


def test_marked_nodes_compute_in_fp32(net):
    graph = normalised(net, net.Abs(net.Log(net.Exp(net.input(1, 9, draw=lambda shape: np.full(shape, -30))))))
    sample = net.sample()
    assert np.isinf(*write_model(graph, FP16, "fp16").run(sample).values()).all()
    model = write_model(mark_fp32(graph, "Exp", "Log"), FP16)
    assert in_fp32(model) == ["exp", "log"]
    assert sqnr_db(model.run(sample), simulate(graph, sample)) > 60
