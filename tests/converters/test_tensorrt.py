"""The ONNX for TensorRT, held to what its parser asks. Nothing here has a GPU."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from harness.checks import converted, original_outputs
from harness.net import Net
from onnx import TensorProto, numpy_helper

import edgekit


class File:
    def __init__(self, bundle):
        model = onnx.load(bundle.path / "model.onnx")
        onnx.checker.check_model(model, full_check=True)  # TensorRT mixes no types either
        self.graph = graph = onnx.shape_inference.infer_shapes(model).graph
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self.makers = {name: node for node in graph.node for name in node.output}
        self.tensors = {x.name: x.type.tensor_type for x in (*graph.input, *graph.value_info, *graph.output)}

    def nodes(self, *ops):
        return [node for node in self.graph.node if node.op_type in ops]

    def types(self, *ops):
        return [self.tensors[node.output[0]].elem_type for node in self.nodes(*ops)]


def for_jetson(net, outputs, precision, **options):
    return converted(net, outputs, "tensorrt", precision, "jetson-orin-nano", **options)


def two_layers(net):
    x = net.Relu(net.conv(net.input(1, 8, 6, 6), 8, 16))
    x = net.Resize(net.Clip(x, 0.0, 1e9), "", [1.0, 1.0, 2.0, 2.0], coordinate_transformation_mode="asymmetric")
    return net.Gemm(net.Flatten(net.MaxPool(x, kernel_shape=[3, 3], strides=[3, 3])), net.weight(256, 32))


def test_fp16_is_in_the_files_types_and_its_edges_stay_fp32():
    file = File(bundle := for_jetson(net := Net(), two_layers(net), "fp16", tolerance=5e-3))
    assert file.types("Conv", "Gemm") == [TensorProto.FLOAT16] * 2
    assert file.types("Cast") == [TensorProto.FLOAT16, TensorProto.FLOAT]
    manifest = bundle.manifest
    assert manifest.accuracy.runtime.startswith("onnxruntime") and manifest.accuracy.sqnr_db_in_fp16 > 50
    assert (manifest.placement.whole, manifest.placement.basis) == (True, "predicted")


def test_int8_is_symmetric_with_signed_weights_by_channel_and_a_float_bias():
    net = Net()
    outputs = two_layers(net)
    file = File(for_jetson(net, outputs, "int8", tolerance=0.1, min_sqnr=20, samples=net.save_samples(8, "eight")))
    for node in file.nodes("QuantizeLinear", "DequantizeLinear"):
        scale, zero = (file.constants[name] for name in node.input[1:])
        assert (scale.dtype, zero.dtype, scale.shape) == (np.float16, np.int8, zero.shape)
        assert (scale > 0).all() and not zero.any()
    for layer, channels in zip(file.nodes("Conv", "Gemm"), (16, 32), strict=True):
        x, weights = (file.makers[name] for name in layer.input[:2])
        assert (x.op_type, weights.op_type) == ("DequantizeLinear",) * 2
        assert file.constants[weights.input[0]].dtype == np.int8 and file.constants[weights.input[1]].size == channels
        assert file.constants[layer.input[2]].dtype == np.float16


def test_what_overflows_fp16_stays_in_fp32():
    net = Net()
    x = net.conv(net.input(1, 8, 6, 6), 8, 8)
    y = net.conv(net.Log(net.Add(net.Exp(net.Mul(x, 4.0)), 1.0)), 8, 8)
    file = File(for_jetson(net, y, "fp16", tolerance=1e-2))
    assert file.types("Exp", "Softplus")[0] == TensorProto.FLOAT and TensorProto.FLOAT16 in file.types("Conv")


def test_a_gru_stays_in_fp32_because_the_parser_adds_an_fp32_constant():
    net = Net()
    y = net.GRU(net.input(5, 1, 4), net.weight(1, 24, 4), net.weight(1, 24, 8), hidden_size=8)
    assert File(for_jetson(net, y, "fp16", tolerance=1e-2)).types("GRU") == [TensorProto.FLOAT]


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint32])
def test_integers_that_it_lacks_are_widened_and_still_wrap(dtype):
    net = Net()
    x = net.integers(4, 4, low=100, high=250, dtype=dtype)
    file = File(for_jetson(net, net.Transpose(net.Mul(x, x)), "fp32"))
    assert {tensor.elem_type for tensor in file.tensors.values()} <= {TensorProto.INT32, TensorProto.INT64}


def test_pixels_go_in_as_bytes():
    net = Net()
    y = net.conv(net.Cast(net.integers(1, 3, 4, 4, high=256, dtype=np.uint8), to=TensorProto.FLOAT), 3, 4)
    assert for_jetson(net, y, "fp32").manifest.inputs[0].runtime.dtype == "uint8"


@pytest.mark.parametrize("shape", [(7,), (3, 2, 2, 2, 2)])
def test_it_picks_only_along_the_last_four_axes_of_a_matrix(shape):
    net = Net()
    file = File(for_jetson(net, net.ArgMax(net.input(*shape), axis=0), "fp32"))
    assert [len(file.tensors[node.input[0]].shape.dim) for node in file.nodes("ArgMax")] == [3]


def test_no_sampling_mode_is_named_that_the_parser_would_take_for_nearest():
    """It knows only `bilinear` and `bicubic`, as they were called before opset 20."""

    def sampled(mode):
        net = Net()
        return for_jetson(net, net.GridSample(net.input(1, 2, 4, 4), net.input(1, 5, 5, 2), mode=mode), "fp32")

    (node,) = File(sampled("bilinear")).nodes("GridSample")
    assert "mode" not in [setting.name for setting in node.attribute]
    assert not File(sampled("bicubic")).nodes("GridSample")


def test_an_operator_that_it_lacks_is_named_and_the_jetson_falls_to_its_cpu():
    net = Net()
    file = net.save(net.Det(net.input(2, 3, 3), name="volume"))
    with pytest.raises(edgekit.RefusedError, match=r"`volume` \(Det\): TensorRT has no such operator"):
        edgekit.convert(file, device="jetson-orin-nano", target="tensorrt")
    assert edgekit.convert(file, device="jetson-orin-nano", precision="fp32").manifest.target == "ort"


def test_a_setting_that_it_lacks_stops_the_model_since_nothing_falls_back():
    net = Net()
    file = net.save(net.MaxPool(net.input(1, 2, 4, 4), kernel_shape=[2, 2], outputs=2))
    with pytest.raises(edgekit.RefusedError, match="not fall back: TensorRT gives only its first output"):
        edgekit.convert(file, device="host", target="tensorrt", precision="fp32")


def test_a_route_on_the_cpu_says_what_to_write():
    Path("board.toml").write_text('[[routes]]\ntarget = "tensorrt"\nprecisions = ["fp16"]')
    with pytest.raises(edgekit.EdgekitError, match='`accelerator = "gpu"`'):
        edgekit.convert("example:digits", device="board.toml")


def test_a_log_softmax_is_not_left_to_the_parser_which_takes_the_logarithm_of_a_softmax():
    net = Net()
    file = File(for_jetson(net, net.LogSoftmax(net.Mul(net.input(4, 50), 20.0)), "fp16", tolerance=5e-3))
    assert not file.nodes("LogSoftmax", "Softmax")


@pytest.mark.parametrize(("classes", "count"), [(3, 2000), (1, 8400), (2, 5100)])
def test_no_suppression_has_more_candidates_than_tensorrt_looks_at(classes, count):
    """Many scores are equal. The worst boxes stand apart, so they are detections that the best 5,000 do not give."""
    net = Net()
    apart = np.arange(count) >= count - 4
    corners = np.where(apart, 20 * np.arange(count), 0)[:, None] + [0, 0, 10, 10]
    boxes = net.input(1, count, 4, draw=lambda shape: corners + net.rng.random(shape))
    scores = net.input(1, classes, count, draw=lambda shape: net.rng.integers(50, 99, shape) - 40 * apart)
    model, sample = net.save(net.NonMaxSuppression(boxes, scores, [20], [0.5], [1.0], outputs=["kept"])), net.sample()
    bundle = edgekit.convert(model, device="jetson-orin-nano", target="tensorrt", precision="fp32")

    want, got = original_outputs(model, sample)["kept"], edgekit.run(bundle, sample)["kept"]
    assert len(want) == 5 * classes and sorted(got[got[:, 2] >= 0].tolist()) == sorted(want.tolist())
    file = File(bundle)
    sizes = [file.tensors[node.input[1]].shape.dim[1:] for node in file.nodes("NonMaxSuppression")]
    assert sizes and all(kinds.dim_value == 1 and 0 < rows.dim_value <= 5000 for kinds, rows in sizes)
