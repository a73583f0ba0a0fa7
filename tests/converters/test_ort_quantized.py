"""ONNX Runtime's quantized files hold integer kernels with the plan's own integers, and compute what the plan does."""

from collections import Counter

import numpy as np
import onnx
import pytest
from harness.net import Net
from harness.plans import quantize_net, simulate, sqnr_db, write_model

import edgekit
from edgekit.converters.base import Candidate, why_unwritable
from edgekit.device_profiles.schema import Platform
from edgekit.graph.quant_params import quantize_weights
from edgekit.isolation import isolated

INT8 = Candidate("ort", "int8")
ON_ARM = Candidate("ort", "int8", platform=Platform(abi="arm64-v8a"))
ON_NPU = Candidate("ort", "int8", "qualcomm-htp")
OFF_BY_ONE_DB = 45
ROUNDING_ONLY_DB = 100


def _read(file):
    from onnxruntime.tools.ort_format_model.ort_flatbuffers_py.fbs.InferenceSession import InferenceSession

    graph = InferenceSession.GetRootAs(file.read_bytes()).Model().Graph()
    arrays = {}
    for tensor in map(graph.Initializers, range(graph.InitializersLength())):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.DataType())
        arrays[tensor.Name()] = tensor.RawDataAsNumpy().view(dtype).copy()
    nodes = map(graph.Nodes, range(graph.NodesLength()))
    return [
        (node.OpType().decode(), [arrays.get(node.Inputs(i)) for i in range(node.InputsLength())]) for node in nodes
    ]


def kernels(model):
    """Each operator in the file, with its constant inputs."""
    return isolated(_read, model.folder / "model.ort")


def count_kernels(model):
    return Counter(op for op, _ in kernels(model))


def likeness_db(model, net):
    sample = net.sample()
    return sqnr_db(model.run(sample), simulate(model.planned, sample))


def mobile_block(net):
    x = net.HardSwish(net.conv(net.input(1, 8, 8, 8), 8, 16, name="first"))
    y = net.conv(net.Relu(net.conv(x, 16, 16, group=16)), 16, 16, 1, name="middle")
    x = net.MaxPool(net.Concat(net.Add(x, y), x, axis=1), kernel_shape=[2, 2], strides=[2, 2])
    return net.Gemm(net.Flatten(net.GlobalAveragePool(x)), net.weight(32, 64), net.weight(64))


def sandwich(net):
    x = net.conv(net.conv(net.input(1, 8, 6, 6), 8, 16), 16, 16, name="middle")
    return net.conv(x, 16, 8)


def text_layers(net, columns=48):
    x = net.Gather(net.weight(50, columns), net.integers(1, 6, high=50))
    x = net.Add(net.MatMul(x, net.weight(columns, 32), name="project"), net.weight(32))
    return net.MatMul(x, net.Transpose(x, perm=[0, 2, 1]))


@pytest.mark.parametrize(("candidate", "dtype"), [(INT8, np.uint8), (ON_ARM, np.int8)])
def test_a_mobile_block_runs_wholly_on_integer_kernels(candidate, dtype):
    net = Net()
    model = write_model(quantize_net(net, mobile_block(net), candidate), candidate)
    found = count_kernels(model)
    assert (found["QuantizeLinear"], found["DequantizeLinear"], found["QLinearConv"], found["QGemm"]) == (1, 0, 3, 1)
    assert not found.keys() & {"Conv", "FusedConv", "Add", "Mul", "Concat", "GlobalAveragePool", "ReorderInput"}
    assert likeness_db(model, net) > OFF_BY_ONE_DB

    first = next(node for node in model.planned.nodes if node.op == "Conv")
    _, scale, zero, integers, scales, zeros, *_ = next(inputs for op, inputs in kernels(model) if op == "QLinearConv")
    assert (zero.dtype, integers.dtype) == (dtype, dtype)
    assert scale == first.inputs[0].node["qparams"].scale
    np.testing.assert_array_equal(scales, first["weights"].scales)
    np.testing.assert_array_equal(integers.astype(int) - zeros[0], quantize_weights(first).ravel())


@pytest.mark.parametrize("candidate", [INT8, ON_ARM, ON_NPU])
def test_the_largest_products_do_not_saturate(candidate):
    net = Net()
    x = net.input(1, 32, 6, 6, draw=lambda shape: net.rng.uniform(0.7, 1, shape))
    model = write_model(quantize_net(net, net.Conv(x, net.rng.uniform(0.8, 1, (16, 32, 3, 3))), candidate), candidate)
    sample = net.sample()
    got = isolated(_as_an_app_would, next(model.folder.glob("model.*")), sample)
    assert sqnr_db(got, simulate(model.planned, sample)) > OFF_BY_ONE_DB


def _as_an_app_would(file, sample, save_as=""):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.optimized_model_filepath = save_as
    session = onnxruntime.InferenceSession(file, options)
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, sample), strict=True))


def test_a_promoted_layer_between_int8_layers_keeps_its_weights_in_fp16():
    net = Net()
    model = write_model(quantize_net(net, sandwich(net), INT8, promoted=["middle"]), INT8)
    assert (count_kernels(model)["QLinearConv"], count_kernels(model)["Conv"]) == (2, 1)
    assert [inputs[0].dtype for op, inputs in kernels(model) if op == "Cast"] == [np.float16]
    assert likeness_db(model, net) > OFF_BY_ONE_DB


def test_loading_the_npus_file_does_not_round_a_promoted_layer():
    net = Net()
    model = write_model(quantize_net(net, sandwich(net), ON_NPU, promoted=["middle"]), ON_NPU)
    isolated(_as_an_app_would, model.folder / "model.onnx", net.sample(), "loaded.onnx")
    found = Counter(node.op_type for node in onnx.load("loaded.onnx").graph.node)
    assert (found["QLinearConv"], found["Conv"]) == (2, 1)


def test_a_clip_inside_the_quantized_range_leaves_the_layer_in_int8():
    net = Net()
    model = write_model(quantize_net(net, net.Clip(net.conv(net.input(1, 8, 6, 6), 8, 8), 0.5, 2.0), INT8), INT8)
    assert count_kernels(model)["QLinearConv"] == 1
    assert likeness_db(model, net) > OFF_BY_ONE_DB


def test_tables_and_products_of_any_rank_are_integer():
    net = Net()
    model = write_model(quantize_net(net, text_layers(net), INT8), INT8)
    assert (count_kernels(model)["QGemm"], count_kernels(model)["MatMulIntegerToFloat"]) == (1, 1)
    assert {inputs[0].dtype.name for op, inputs in kernels(model) if op == "Gather"} == {"int8", "float32"}
    assert likeness_db(model, net) > OFF_BY_ONE_DB


def odd_convolutions(net):
    return net.ConvTranspose(net.conv(net.input(1, 3, 6, 6), 3, 5), net.weight(5, 4, 2, 2), strides=[2, 2])


def shared_dense(net):
    shared = net.weight(7, 7)
    return net.Gemm(net.Tanh(net.MatMul(net.input(2, 7), shared)), shared, net.weight(7))


@pytest.mark.parametrize("accelerator", ["cpu", "qualcomm-htp"])
@pytest.mark.parametrize("precision", ["w8", "w4"])
@pytest.mark.parametrize("layers", [text_layers, odd_convolutions, shared_dense])
def test_weights_alone_are_exactly_the_plans(layers, precision, accelerator):
    net, candidate = Net(), Candidate("ort", precision, accelerator)
    assert likeness_db(write_model(quantize_net(net, layers(net), candidate), candidate), net) > ROUNDING_ONLY_DB


@pytest.mark.parametrize(("precision", "share"), [("w8", 0.3), ("w4", 0.17)])
def test_weights_alone_stay_small_in_the_file(precision, share):
    net, candidate = Net(), Candidate("ort", precision)
    x = net.MatMul(net.Gather(net.weight(512, 256), net.integers(1, 4, 4)), net.weight(256, 256))
    model = write_model(
        quantize_net(net, net.Conv(net.Transpose(x, perm=[0, 3, 1, 2]), net.weight(256, 256, 1, 1)), candidate),
        candidate,
    )
    assert (model.folder / "model.ort").stat().st_size < share * 4 * 256 * 1024


def test_the_same_plan_gives_the_same_bytes():
    net = Net()
    graph = quantize_net(net, mobile_block(net), INT8, promoted=["middle"])
    first, second = (write_model(graph, INT8, folder).folder / "model.ort" for folder in ("first", "second"))
    assert first.read_bytes() == second.read_bytes()


def test_a16w8_is_for_the_npu_since_the_cpu_has_no_such_kernels():
    net = Net()
    net.save(sandwich(net))
    settings = {"device": "android-npu", "target": "ort", "precision": "a16w8", "min_sqnr": 35}
    bundle = edgekit.convert("model.onnx", samples=net.save_samples(16), output="bundle", **settings)
    graph = onnx.load(bundle.path / "model.onnx").graph
    types = {tensor.name: tensor.data_type for tensor in graph.initializer}
    zeros = [types[node.input[2]] for node in graph.node if node.op_type == "QuantizeLinear"]
    assert zeros == [onnx.TensorProto.UINT16] * 4
    assert "int8" in why_unwritable(Candidate("ort", "a16w8"))
