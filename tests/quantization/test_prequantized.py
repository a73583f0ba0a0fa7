"""Prequantized models keep their scales, with no samples."""

import numpy as np
import onnx
import pytest
from harness.checks import converted, original_outputs
from harness.net import Net

import edgekit
from edgekit.converters.base import Candidate, scheme_of
from edgekit.errors import RefusedError
from edgekit.frontends.onnx.importer import import_model
from edgekit.frontends.onnx.model import OnnxSource
from edgekit.graph.quant_params import QuantParams, quantize_weights
from edgekit.isolation import isolated
from edgekit.quantization.integer_tensors import find_integer_tensors
from edgekit.quantization.prequantized import keep_own_scales
from edgekit.targets import TARGETS

KEPT = "the model arrived quantized, and its own scales were kept"
OFF_BY_ONE_DB = 42  # an integer off by one here and there


class Qdq(Net):
    """`scales` and `weight_integers` list those of each layer's weights."""

    def __init__(self, dtype=np.int8, per_channel=True, opset=18):
        super().__init__(opset)
        self.dtype, self.per_channel, self.scales, self.weight_integers = np.dtype(dtype), per_channel, [], []

    def scale(self, scale, zero):
        """`zero` counts from the lowest integer."""
        return self.const(scale), self.const(np.iinfo(self.dtype).min + zero, self.dtype)

    def qdq(self, x, scale, zero):
        return self.DequantizeLinear(self.QuantizeLinear(x, *self.scale(scale, zero)), *self.scale(scale, zero))

    def image(self):
        return self.qdq(self.input(1, 8, 8, 8), 0.031, 121)

    def quantized_weight(self, *shape):
        self.weight_integers.append(self.rng.integers(-128, 128, shape, np.int8))
        self.scales.append(self.rng.uniform(1e-3, 2e-3, shape[0] if self.per_channel else ()).astype(np.float32))
        return self.DequantizeLinear(
            self.weight_integers[-1], self.scales[-1], np.zeros_like(self.scales[-1], np.int8), axis=0
        )

    def layers(self):
        x = self.Conv(self.image(), self.quantized_weight(16, 8, 3, 3), pads=[1] * 4)
        x = self.qdq(self.Relu(x), 0.017, 0)
        y = self.qdq(self.Conv(x, self.quantized_weight(16, 1, 3, 3), pads=[1] * 4, group=16), 0.011, 140)
        x = self.qdq(self.MaxPool(self.qdq(self.Add(x, y), 0.023, 60), kernel_shape=[2, 2]), 0.023, 60)
        return self.qdq(self.Gemm(self.Flatten(x), self.quantized_weight(64, 784), transB=1), 0.13, 130)


def keep_scales(net, outputs):
    source, scheme = OnnxSource.read(net.save(outputs)), scheme_of(Candidate("ort", "int8"))
    own = keep_own_scales(import_model(source, source.inputs((), (), None)).prequantized, scheme)
    return own, [node for node in own.graph.nodes if node in find_integer_tensors(own.graph, scheme).integer]


def qparams_in(graph):
    return [node["qparams"] for node in graph.nodes if node.op == "Quantize"]


def sqnr_db(bundle, sample):
    ((name, expected),) = original_outputs("model.onnx", sample).items()
    error = edgekit.run(bundle, sample)[name] - expected.astype(np.float64)
    return 10 * np.log10(np.sum(expected.astype(np.float64) ** 2) / (np.sum(error**2) + 1e-30))


def convert(target="ort", precision="int8", device="host", **options):
    return edgekit.convert("model.onnx", device=device, target=target, precision=precision, output="bundle", **options)


@pytest.mark.parametrize(("dtype", "per_channel"), [(np.int8, True), (np.uint8, False)])
def test_every_scale_and_integer_is_the_models_own(dtype, per_channel):
    net = Qdq(dtype, per_channel)
    own, integer = keep_scales(net, net.layers())
    given = [(0.031, 121), (0.017, 0), (0.011, 140), (0.023, 60), (0.13, 130)]
    assert qparams_in(own.graph) == [QuantParams(float(np.float32(scale)), zero - 128) for scale, zero in given]
    assert [node.op for node in integer] == ["Conv", "Conv", "Add", "Dense"]
    for node, scales, integers in zip(
        [node for node in integer if node.op != "Add"], net.scales, net.weight_integers, strict=True
    ):
        assert (node["weights"].scales == scales).all()
        np.testing.assert_array_equal(quantize_weights(node), integers.T if node.op == "Dense" else integers)


@pytest.mark.parametrize("target", TARGETS)
def test_each_format_computes_in_int8_without_samples(target):
    net = Qdq(np.uint8)
    net.save(net.layers())
    bundle = convert(target)
    assert KEPT in bundle.manifest.notes
    assert (bundle.manifest.quantization.calibration_samples, bundle.manifest.quantization.integer_mac_share) == (0, 1)
    # These two compute in fp16 between quantizations, which moves many more values by one.
    assert sqnr_db(bundle, net.sample()) > (36 if target in ("coreml", "tensorrt") else OFF_BY_ONE_DB)


def test_a_quantize_between_float_operators_still_clips():
    net = Qdq()
    x = net.qdq(net.Conv(net.image(), net.quantized_weight(8, 8, 3, 3)), 0.027, 128)
    net.save(net.Exp(net.qdq(net.Sin(x), 1 / 255, 0)))  # quantizers leave a ReLU to saturation
    assert sqnr_db(convert("mnn"), net.sample()) > OFF_BY_ONE_DB


def test_the_npus_file_keeps_integers_that_would_saturate_on_a_pc():
    net = Qdq()
    net.save(net.layers())
    bundle = convert(device="android-npu", min_sqnr=OFF_BY_ONE_DB, rules_only=True)
    stored = [onnx.numpy_helper.to_array(item) for item in onnx.load(bundle.path / "model.onnx").graph.initializer]
    assert any(np.array_equal(array, net.weight_integers[0]) for array in stored)


def test_a_batch_norm_changes_the_scales_and_not_the_integers():
    net = Qdq()
    integers, gain = net.rng.integers(-127, 128, (4, 8, 3, 3), np.int8), np.float32([0.7, 1.3, -0.9, 2.1])
    x = net.Conv(net.image(), net.DequantizeLinear(integers, 0.002))
    x = net.BatchNormalization(x, gain, net.weight(4), net.weight(4), [1.0] * 4, epsilon=0.0)
    own, (conv,) = keep_scales(net, net.qdq(net.Relu(x), 0.02, 0))
    np.testing.assert_allclose(conv["weights"].scales, 0.002 * np.abs(gain), rtol=1e-6)
    np.testing.assert_array_equal(quantize_weights(conv), integers * np.sign(gain).reshape(-1, 1, 1, 1))
    assert own.note == KEPT


def test_asymmetric_weights_are_rounded_again_only_where_they_must_be():
    net = Qdq(np.uint8)
    integers = net.rng.integers(0, 200, (4, 8, 3, 3), np.uint8)
    integers[1, 0, 0, 0] = 255
    weight = net.DequantizeLinear(integers, 0.002, net.const(100, np.uint8))
    own, (conv,) = keep_scales(net, net.qdq(net.Conv(net.image(), weight), 0.04, 128))
    assert (conv["weights"].scales == np.float32(0.002)).tolist() == [True, False, True, True]
    assert "except in 1 " in own.note


def test_qlinear_operators_and_integer_edges_are_kept_too():
    net = Qdq(np.uint8)
    x, scale = net.integers(1, 4, 8, 8, high=256, dtype=np.uint8), net.scale(1.0, 0)
    for result_scale in (0.9, 0.7):
        weight = net.rng.integers(-127, 128, (4, 4, 3, 3), np.int8), 0.002, net.const(0, np.int8)
        x = net.QLinearConv(x, *scale, *weight, *(scale := net.scale(result_scale, 131)), pads=[1] * 4)
        x = net.MaxPool(x, kernel_shape=[2, 2])
    own, integer = keep_scales(net, x)
    assert [node.op for node in integer] == ["Conv", "Conv"]
    assert [(round(qparams.scale, 6), qparams.zero_point) for qparams in qparams_in(own.graph)] == [
        (1, -128),
        (0.9, 3),
        (0.7, 3),
    ]


def test_sixteen_bit_activations_are_kept_at_a16w8():
    net = Qdq(np.int16, opset=21)
    x = net.Conv(net.qdq(net.input(1, 8, 8, 8), 1.3e-4, 2**15), net.quantized_weight(8, 8, 3, 3))
    net.save(net.qdq(x, 1.1e-4, 2**15))
    bundle = convert("tflite", "a16w8")
    assert KEPT in bundle.manifest.notes
    assert sqnr_db(bundle, net.sample()) > 70


def test_quantized_weights_alone_are_kept_at_w8_and_are_no_int8_model():
    net = Qdq(per_channel=False)
    net.save(net.Conv(net.input(1, 8, 8, 8), net.quantized_weight(8, 8, 3, 3)))
    with pytest.raises(RefusedError, match="--samples"):
        convert()
    assert sqnr_db(convert(precision="w8"), net.sample()) > 100


def test_fp32_stays_in_floats():
    net = Qdq()
    bundle = converted(net, net.Conv(net.image(), net.quantized_weight(8, 8, 3, 3)), "ort")
    assert bundle.manifest.quantization is None
    assert "Linear" not in (bundle.path / "required_operators.config").read_text()


def _quantize_static(samples, activations):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return samples.pop() if samples else None

    kind = quantization.QuantType[activations]
    quantization.quantize_static("float.onnx", "model.onnx", Reader(), per_channel=True, activation_type=kind)


@pytest.mark.parametrize(("target", "activations"), [("tflite", "QUInt8"), ("ort", "QInt8")])
def test_a_model_from_onnx_runtimes_quantizer(target, activations):
    net = Net()
    x = net.Relu(net.conv(net.input(1, 8, 8, 8), 8, 16))
    x = net.Concat(net.Mul(x, net.Sigmoid(net.conv(x, 16, 16))), x, axis=1)
    x = net.Transpose(net.Reshape(x, [1, 32, 64]), perm=[0, 2, 1])
    net.save(net.Add(net.MatMul(x, net.weight(32, 24)), net.weight(24)), "float.onnx")
    isolated(_quantize_static, [net.sample() for _ in range(4)], activations)
    bundle = convert(target)
    assert KEPT in bundle.manifest.notes
    assert bundle.manifest.quantization.integer_mac_share == 1
    assert sqnr_db(bundle, net.sample()) > OFF_BY_ONE_DB
