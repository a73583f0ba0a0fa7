"""OpenVINO compiles its quantized files to integer kernels, and keeps marked nodes out of fp16."""

import pytest
from harness.checks import normalised
from harness.net import Net
from harness.plans import mark_fp32, quantize_net, simulate, sqnr_db, write_model

from edgekit.converters.base import Candidate
from edgekit.graph.quant_params import quantize_weights
from edgekit.isolation import isolated

INT8, FP16 = Candidate("openvino", "int8"), Candidate("openvino", "fp16")
OFF_BY_ONE_DB = 45
ROUNDING_ONLY_DB = 100


def _are_integer(file):
    """For each layer's kernel, once compiled."""
    import openvino

    compiled = openvino.Core().compile_model(file, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    infos = [op.get_rt_info() for op in compiled.get_runtime_model().get_ordered_ops()]
    layers = [info for info in infos if info["layerType"].astype(str) in ("Convolution", "FullyConnected")]
    return [info["runtimePrecision"].astype(str) in ("u8", "i8") for info in layers]


def _read(file):
    """Each operator's type and marks, and the constants."""
    import openvino

    ops = openvino.Core().read_model(file).get_ordered_ops()
    constants = [
        (op.get_element_type().get_type_name(), op.data.copy()) for op in ops if op.get_type_name() == "Constant"
    ]
    return [(op.get_type_name(), " ".join(op.get_rt_info())) for op in ops], constants


def likeness_db(model, net):
    sample = net.sample()
    return sqnr_db(model.run(sample), simulate(model.planned, sample))


def layers(net):
    x = net.HardSwish(net.conv(net.input(1, 8, 8, 8), 8, 16))
    x = net.Add(x, net.conv(net.Relu(net.conv(x, 16, 16, group=16)), 16, 16, 1, name="middle"))
    return net.Add(net.MatMul(net.Reshape(x, [1, 16, 64]), net.weight(64, 24)), net.weight(24))


def test_layers_run_on_integer_kernels_with_the_plans_integers():
    net = Net()
    model = write_model(quantize_net(net, layers(net), INT8), INT8)
    assert isolated(_are_integer, model.folder / "model.xml") == [True] * 4
    assert likeness_db(model, net) > OFF_BY_ONE_DB
    stored = {data.tobytes() for _, data in isolated(_read, model.folder / "model.xml")[1]}
    for node in model.planned.nodes:
        if "weights" in node.attrs:
            assert {quantize_weights(node).tobytes(), node["weights"].scales.tobytes()} <= stored


def test_a_promoted_layer_computes_in_floats_from_fp16_weights():
    net = Net()
    model = write_model(quantize_net(net, layers(net), INT8, promoted=["middle"]), INT8)
    assert isolated(_are_integer, model.folder / "model.xml") == [True, True, False, True]
    ops, constants = isolated(_read, model.folder / "model.xml")
    assert [data.shape for kind, data in constants if kind == "f16"] == [(16, 16, 1, 1)]
    assert sum("decompression" in marks for _, marks in ops) == 1


@pytest.mark.parametrize("low", [0.7, -1.0])
@pytest.mark.parametrize("op", ["Conv", "MatMul"])
def test_the_largest_products_do_not_saturate(op, low):
    net = Net()
    x = net.input(1, 32, 6, 32, draw=lambda shape: net.rng.uniform(low, 1, shape))
    y = getattr(net, op)(x, net.rng.uniform(0.8, 1, (16, 32, 3, 3) if op == "Conv" else (32, 16)))
    assert likeness_db(write_model(quantize_net(net, y, INT8), INT8), net) > OFF_BY_ONE_DB


def test_a_grouped_convolution_of_volumes_is_right():
    net = Net()
    y = net.Conv(net.input(1, 6, 5, 5, 5), net.weight(4, 3, 3, 3, 3), group=2, pads=[1] * 6)
    assert likeness_db(write_model(quantize_net(net, y, INT8), INT8), net) > OFF_BY_ONE_DB


@pytest.mark.parametrize(("precision", "share"), [("w8", 0.27), ("w4", 0.145)])
def test_weights_alone_are_exact_and_small(precision, share):
    net, candidate = Net(), Candidate("openvino", precision)
    x = net.MatMul(net.Gather(net.weight(512, 256), net.integers(1, 4, 4, low=-512, high=512)), net.weight(256, 256))
    x = net.ConvTranspose(net.Transpose(x, perm=[0, 3, 1, 2]), net.weight(256, 64, 2, 2), strides=[2, 2])
    model = write_model(quantize_net(net, x, candidate), candidate)
    assert (model.folder / "model.bin").stat().st_size < share * 4 * 256 * 1024
    assert likeness_db(model, net) > ROUNDING_ONLY_DB


def test_fp32_nodes_keep_fp32_weights_and_are_barred_from_fp16():
    net = Net()
    x = net.MatMul(net.Tanh(net.conv(net.input(1, 8, 4, 16), 8, 8)), net.weight(16, 32))
    model = write_model(mark_fp32(normalised(net, x), "Conv"), FP16)
    ops, constants = isolated(_read, model.folder / "model.xml")
    barred = {op for op, marks in ops if "DisablePrecisionConversion" in marks or "precise" in marks}
    assert barred == {"Constant", "Convolution", "Add"}
    assert {data.shape: kind for kind, data in constants if data.size > 100} == {(8, 8, 3, 3): "f32", (16, 32): "f16"}


def test_fp16_leaves_alone_the_weights_that_it_cannot_hold():
    net = Net()
    x = net.Tanh(net.MatMul(net.input(4, 32), net.weight(32, 32, scale=1e-7)))
    model = write_model(normalised(net, net.MatMul(x, net.weight(32, 32, scale=1e5))), FP16)
    assert likeness_db(model, net) > 60


def test_the_same_plan_gives_the_same_bytes():
    net = Net()
    graph = quantize_net(net, layers(net), INT8, promoted=["middle"])
    first, second = (write_model(graph, INT8, folder).folder for folder in ("first", "second"))
    assert all((first / name).read_bytes() == (second / name).read_bytes() for name in ("model.xml", "model.bin"))
