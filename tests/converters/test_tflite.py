import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from harness.cases import CASES, built
from harness.checks import assert_same, converted, original_outputs
from harness.net import Net
from harness.tflite import OP_NAMES, mobile_block, operators, outside_xnnpack, read

from edgekit.isolation import isolated
from edgekit.runtime.mapping import from_runtime, to_runtime


def test_images_are_transposed_only_at_the_edges_and_activations_are_fused():
    net = Net()
    found = operators(converted(net, mobile_block(net)))
    assert found["TRANSPOSE"] == 2
    assert not {"RELU", "RELU6", "RESHAPE"}.intersection(found)


def test_native_io_drops_the_edge_transposes_even_behind_preprocessing():
    net = Net()
    x = net.Sub(net.input(1, 3, 6, 8), net.weight(3, 1, 1))
    bundle = converted(net, net.conv(x, 3, 4), io="native")
    (fed,), (given,) = bundle.manifest.inputs, bundle.manifest.outputs
    assert "TRANSPOSE" not in operators(bundle)
    assert (fed.shape, fed.runtime.shape, fed.runtime.perm) == ((1, 3, 6, 8), (1, 6, 8, 3), (0, 2, 3, 1))
    assert (given.shape, given.runtime.shape, given.runtime.perm) == ((1, 4, 6, 8), (1, 6, 8, 4), (0, 3, 1, 2))


def test_a_channels_last_model_needs_no_transpose():
    net = Net()
    x = net.conv(net.Transpose(net.input(1, 6, 8, 3), perm=[0, 3, 1, 2]), 3, 4)
    assert operators(converted(net, net.Transpose(x, perm=[0, 2, 3, 1]))) == {"CONV_2D": 1}


def test_flattening_reorders_the_weights_and_not_the_data():
    net = Net()
    y = net.Relu(net.Gemm(net.Flatten(net.conv(net.input(1, 1, 4, 5), 1, 3)), net.weight(60, 2), net.weight(2)))
    assert operators(converted(net, y)) == {"RESHAPE": 2, "CONV_2D": 1, "FULLY_CONNECTED": 1}


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_xnnpack_takes_the_whole_graph(precision):
    net = Net()
    x = net.Resize(mobile_block(net), "", [1.0, 1.0, 8.0, 2.0])
    x = net.Pad(x, [0, 0, 1, 7, 0, 0, 2, 0], mode="reflect")
    x = net.MaxPool(net.Slice(x, [1], [99], [2], [3]), kernel_shape=[3, 3], strides=[2, 2], pads=[1, 0, 0, 1])
    x = net.LayerNormalization(x, net.weight(19), net.weight(19))
    peak = net.Relu(net.ReduceMax(x, [3]))
    y = net.Where(net.Equal(peak, 0.0), 0.0, net.Div(x, net.Identity(peak)))
    bundle = converted(net, [x, net.Tanh(y)], precision=precision, tolerance=2e-4 if precision == "fp32" else 0.1)
    assert isolated(outside_xnnpack, str(bundle.path / "model.tflite")) == ([], 1)


def _by_signature(file, feed, resolver):
    return Interpreter(file, experimental_op_resolver_type=resolver).get_signature_runner("serving_default")(**feed)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.sampled
def test_the_built_in_kernels_agree_when_called_through_the_signature(name):
    net, outputs = built(name)
    bundle, sample = converted(net, outputs), net.sample()
    feed = {port.name: to_runtime(port, sample[port.name]) for port in bundle.manifest.inputs}
    file = str(bundle.path / "model.tflite")
    got = isolated(_by_signature, file, feed, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    results = {port.name: from_runtime(port, got[port.name]) for port in bundle.manifest.outputs}
    assert_same(results, original_outputs("model.onnx", sample))


def test_a_bias_is_stored_in_the_type_of_its_weight():
    net = Net()
    x = net.conv(net.Relu(net.conv(net.input(1, 8, 4, 4), 8, 8)), 8, 2, kernel=1)
    model = read(converted(net, x, precision="fp16", tolerance=1e-2))
    by_name = [(OP_NAMES[model.operatorCodes[op.opcodeIndex].builtinCode], op) for op in model.subgraphs[0].operators]
    widened = {op.outputs[0] for name, op in by_name if name == "DEQUANTIZE"}
    halves = [[index in widened for index in op.inputs[1:]] for name, op in by_name if name == "CONV_2D"]
    assert halves == [[True, True], [False, False]]


def test_an_infinite_integer_padding_saturates():
    net = Net()
    assert "CONCATENATION" in operators(converted(net, net.Max(net.Pad(net.integers(4), [1, 1], 1 - 2**63), -5)))


def test_weights_are_aligned_to_16_bytes():
    net = Net()
    content = (converted(net, mobile_block(net)).path / "model.tflite").read_bytes()
    model, start = schema.Model.GetRootAs(content), np.frombuffer(content, np.uint8).ctypes.data
    offsets = [model.Buffers(index).DataAsNumpy().ctypes.data - start for index in range(1, model.BuffersLength())]
    assert len(offsets) > 8
    assert {offset % 16 for offset in offsets} == {0}


def test_operators_carry_the_version_that_their_options_need():
    net = Net()
    x = net.conv(net.conv(net.input(1, 4, 8, 8), 4, 4, group=2), 4, 4, group=4, dilations=[2, 2], pads=[2] * 4)
    x = net.ConvTranspose(x, net.weight(4, 8, 2, 2), strides=[2, 2])
    x = net.Resize(x, "", [1.0, 1.0, 2.0, 2.0], mode="linear")
    bundle = converted(net, net.MatMul(x, net.weight(32, 8)), precision="fp16", tolerance=1e-2)
    assert {OP_NAMES[code.builtinCode]: code.version for code in read(bundle).operatorCodes} == {
        "TRANSPOSE": 1,
        "CONV_2D": 6,
        "DEPTHWISE_CONV_2D": 2,
        "TRANSPOSE_CONV": 3,
        "RESIZE_BILINEAR": 3,
        "DEQUANTIZE": 3,
        "FULLY_CONNECTED": 5,
    }
