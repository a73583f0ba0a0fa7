import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from harness.checks import original_outputs
from harness.net import Net
from harness.plans import sqnr_db
from harness.tflite import OP_NAMES, mobile_block, operators, outside_xnnpack, read

import edgekit
from edgekit import isolation
from edgekit.isolation import isolated

REAL_SPAWN = isolation._spawn
FLOORS = {"int8": 15, "a16w8": 30, "w8": 30, "w4": 10}
TYPES = schema.TensorType


def quantized(net, outputs, precision="int8", **options):
    options = {"device": "host", "target": "tflite", "min_sqnr": FLOORS[precision], "output": "bundle"} | options
    return edgekit.convert(net.save(outputs), precision=precision, samples=net.save_samples(12), **options)


def assert_holds(net, bundle, run=edgekit.run):
    sample = net.sample()
    floor = bundle.manifest.accuracy.min_sqnr_db
    assert sqnr_db(run(bundle, sample), original_outputs("model.onnx", sample)) > floor - 3


def pyramid(net):
    x = net.HardSwish(mobile_block(net))
    x = net.MaxPool(net.Mul(x, net.Sigmoid(x)), kernel_shape=[2, 2], strides=[2, 2])
    coarse = net.Resize(net.conv(x, 16, 8, strides=[2, 2]), "", [1.0, 1.0, 2.0, 2.0])
    x = net.conv(net.Concat(x, coarse, x, coarse, x, axis=1), 64, 8, kernel=1)
    x = net.ConvTranspose(net.Relu(x), net.weight(8, 4, 2, 2), net.weight(4), strides=[2, 2])
    return net.Gemm(net.Flatten(x), net.weight(1024, 64), net.weight(64))


def encoder(net):
    x = net.Gather(net.weight(50, 32), net.integers(1, 12, high=50))
    x = net.LayerNormalization(x, net.const(np.ones(32)), net.weight(32))
    return net.MatMul(net.Tanh(net.Add(net.MatMul(x, net.weight(32, 64)), net.weight(64))), net.weight(64, 32))


def layer_types(bundle):
    """Of each layer's input, weights and result."""
    model = read(bundle)
    graph = model.subgraphs[0]
    names = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
    layers = (op for op in graph.operators if OP_NAMES[model.operatorCodes[op.opcodeIndex].builtinCode] in names)
    return {tuple(graph.tensors[index].type for index in (*op.inputs[:2], *op.outputs)) for op in layers}


@pytest.mark.real_children
def test_at_int8_every_layer_is_integer_and_xnnpack_takes_them_all():
    net = Net()
    bundle = quantized(net, pyramid(net))
    assert layer_types(bundle) == {(TYPES.INT8,) * 3}
    assert not {"MAXIMUM", "RELU", "RELU6"}.intersection(operators(bundle))
    assert isolated(outside_xnnpack, str(bundle.path / "model.tflite")) == ([], 1)
    assert_holds(net, bundle)


def test_at_a16w8_activations_have_sixteen_bits():
    net = Net()
    assert layer_types(quantized(net, pyramid(net), "a16w8")) == {(TYPES.INT16, TYPES.INT8, TYPES.INT16)}


@pytest.mark.parametrize(("precision", "share"), [("w8", 0.27), ("w4", 0.15)])
def test_a_table_and_dense_weights_are_stored_quantized(precision, share):
    net = Net()
    bundle = quantized(
        net, net.MatMul(net.Gather(net.weight(500, 256), net.integers(9)), net.weight(256, 256)), precision
    )
    assert (bundle.path / "model.tflite").stat().st_size < share * 4 * 756 * 256
    assert_holds(net, bundle)


def test_native_io_takes_and_gives_integers():
    net = Net()
    bundle = quantized(net, mobile_block(net), io="native")
    for port in (*bundle.manifest.inputs, *bundle.manifest.outputs):
        assert (port.dtype, port.runtime.dtype) == ("float32", "int8")
        assert port.runtime.scale > 0
    assert_holds(net, bundle)


def _built_in(file, feed):
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return Interpreter(file, experimental_op_resolver_type=resolver).get_signature_runner("serving_default")(**feed)


def on_built_in_kernels(bundle, sample):
    feed = {port.name: sample[port.name].astype(port.runtime.dtype) for port in bundle.manifest.inputs}
    return isolated(_built_in, str(bundle.path / "model.tflite"), feed)


@pytest.mark.parametrize("model", [pyramid, encoder])
@pytest.mark.parametrize(
    ("device", "precision"), [*(("host", each) for each in FLOORS), ("android-npu", "int8"), ("android-npu", "a16w8")]
)
@pytest.mark.sampled
def test_the_built_in_kernels_and_the_oldest_runtime_agree(model, device, precision, request, monkeypatch):
    net = Net()
    bundle = quantized(net, model(net), precision, device=device)
    assert_holds(net, bundle, on_built_in_kernels)
    if precision == "a16w8":
        assert bundle.manifest.oldest_runtime == bundle.manifest.accuracy.runtime
    if precision == "a16w8" or not (folder := request.config.getoption("--oldest-runtimes")):
        return
    sample = net.sample()
    expected = original_outputs("model.onnx", sample)
    monkeypatch.syspath_prepend(request.config.invocation_params.dir / folder)
    monkeypatch.setattr(isolation, "_spawn", REAL_SPAWN)
    assert sqnr_db(edgekit.run(bundle, sample), expected) > FLOORS[precision] - 3
