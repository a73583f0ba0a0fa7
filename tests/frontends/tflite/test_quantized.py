"""Files that arrive quantized: their scales, their integer inputs and outputs, and the floor that they are held to."""

import numpy as np
import pytest
from harness import tflite
from harness.checks import assert_same
from harness.tflite_cases import RELU, TANH
from harness.tflite_net import TfliteNet, litert_runs, options

import edgekit
from edgekit.errors import RefusedError
from edgekit.frontends.tflite.operators.registry import BUILTIN

_STEPS = {"int8": 1, "uint8": 1, "int16": 1 / 256}  # of the scales, so that each type covers the same range


def layers(net, dtype="int8", count=2, channels=8):
    """Convolutions that each keep the size of their values."""
    zero, step = {"int8": -9, "uint8": 119, "int16": 0}[dtype], _STEPS[dtype] * 0.03
    x = net.input(1, 6, 6, channels, dtype=dtype, scale=step, zero=zero, name="x")
    for layer in range(count):
        scales = net.rng.uniform(0.9, 1.1, 1 if dtype == "uint8" else channels) / (75 * 2 * channels**0.5)
        stored = {"dtype": "uint8", "most": 255, "zero": 128} if dtype == "uint8" else {}
        weight = net.integers(channels, 3, 3, channels, scale=scales, **stored)
        bias = net.integers(channels, dtype="int64" if dtype == "int16" else "int32", scale=scales * step)
        table = options("Conv2D", strideH=1, strideW=1, fusedActivationFunction=RELU * (layer < count - 1))
        out = net.tensor((1, 6, 6, channels), dtype, step, zero, name="y" if layer == count - 1 else None)
        x = net.op("CONV_2D", x, weight, bias, out=out, table=table)
    return x


def convert(target="tflite", **more):
    return edgekit.convert("model.tflite", device="host", target=target, output="bundle", **more)


def steps_off(bundle, net):
    sample = net.sample()
    (expected,), got = litert_runs("model.tflite", [sample]), edgekit.run(bundle, sample)
    assert got["y"].dtype == expected["y"].dtype
    return np.abs(got["y"].astype(int) - expected["y"]).max()


def test_an_int8_file_comes_back_as_it_was():
    (net := TfliteNet()).save(layers(net))
    bundle = convert()
    assert tflite.operators(bundle) == {"CONV_2D": 2}
    graph = tflite.read(bundle).subgraphs[0]
    for index in (*graph.inputs, *graph.outputs):
        own = graph.tensors[index].quantization
        assert (own.scale.tolist(), own.zeroPoint.tolist()) == ([np.float32(0.03)], [-9])
    assert steps_off(bundle, net) == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "target", "precision"),
    [("uint8", "tflite", "int8"), ("int16", "tflite", "a16w8"), ("int8", "ort", "int8"), ("uint8", "mnn", "fp32")],
)
def test_integer_inputs_and_outputs_keep_their_type(dtype, target, precision):
    (net := TfliteNet()).save(layers(net, dtype))
    bundle = convert(target, precision=precision)
    assert steps_off(bundle, net) <= 2
    assert target != "tflite" or tflite.operators(bundle).keys() <= {"CONV_2D", "QUANTIZE"}


def test_a_dynamic_range_file_keeps_its_weights_and_is_compared_with_them_dequantized():
    net = TfliteNet()
    integers, x = net.rng.integers(-127, 128, (32, 64)).astype(np.int8), net.input(1, 64, name="x")
    table, y = options("FullyConnected"), net.tensor((1, 32), name="y")
    net.save(net.op("FULLY_CONNECTED", x, net.const(integers, scale=0.01), None, out=y, table=table))
    bundle, sample = convert("ort"), net.sample()
    assert bundle.manifest.precision == "w8"
    assert bundle.manifest.accuracy.reference.endswith("with the weights dequantized")
    assert_same(edgekit.run(bundle, sample), {"y": sample["x"] @ integers.T * np.float32(0.01)})


@pytest.mark.parametrize(("dtype", "zero"), [("uint8", 0), pytest.param("int8", 40, marks=pytest.mark.slow)])
def test_weights_between_floats_are_signed_and_symmetric_whatever_the_file_declares(dtype, zero):
    net = TfliteNet()
    weight = net.const(net.rng.integers(-127, 128, (4, 1, 1, 32)).astype(np.int8).view(dtype), scale=0.01, zero=zero)
    table, y = options("Conv2D", strideH=1, strideW=1), net.tensor((1, 3, 3, 4), name="y")
    file = net.save(net.op("CONV_2D", net.input(1, 3, 3, 32), weight, net.weight(4), out=y, table=table))
    sample = net.sample()
    (expected,), got = litert_runs(file, [sample]), edgekit.run(convert("ort"), sample)
    assert np.abs(got["y"] - expected["y"]).max() < 0.03 * np.abs(expected["y"]).max()  # LiteRT rounds the input


@pytest.mark.slow
def test_an_integer_lstm_saturates_its_gates_as_litert_does():
    net = TfliteNet()
    x, hidden = net.input(1, 4, 16, dtype="int8", scale=0.1, name="x"), {"dtype": "int8", "scale": 1 / 128}
    weights = [net.integers(8, size, scale=0.02) for size in (16, 8) for _ in range(4)]
    biases = [net.integers(8, dtype="int32", scale=0.002) for _ in range(4)]
    states = net.tensor((1, 8), **hidden, isVariable=True), net.tensor((1, 8), "int16", 2**-11, isVariable=True)
    table = options("UnidirectionalSequenceLSTM", fusedActivationFunction=TANH, cellClip=10)
    given = x, *weights, *[None] * 3, *biases, None, None, *states, *[None] * 4
    y = net.op("UNIDIRECTIONAL_SEQUENCE_LSTM", *given, out=net.tensor((1, 4, 8), **hidden, name="y"), table=table)
    net.graph.operators[0].intermediates = [*(net.tensor((0,)) for _ in range(4)), net.tensor((0,), **hidden)]
    net.save(y)
    assert steps_off(convert("ort", precision="fp32"), net) <= 2


@pytest.mark.slow
def test_the_floor_follows_the_originals_own_rounding_and_says_so():
    (net := TfliteNet()).save(layers(net, count=10))
    manifest = convert("ort").manifest
    assert 15 < manifest.accuracy.min_sqnr_db < 30
    assert any("agrees with itself only to" in note for note in manifest.notes)
    assert convert("ort", min_sqnr=31, precision="fp32").manifest.accuracy.min_sqnr_db == 31


@pytest.mark.slow
def test_a_wrong_translation_of_a_noisy_original_is_still_caught(monkeypatch):
    (net := TfliteNet()).save(layers(net, count=10))
    right = BUILTIN["CONV_2D"]

    def last_too_large(b, *given):
        return b.op("Mul", right(b, *given), 1.15 if b.origin.name == "y" else 1.0)

    monkeypatch.setitem(BUILTIN, "CONV_2D", last_too_large)
    with pytest.raises(RefusedError, match="below the floor"):
        convert("ort", precision="fp32")


@pytest.mark.slow
def test_a_noisy_output_does_not_lower_the_floor_of_a_clean_one(monkeypatch):
    net = TfliteNet()
    net.save([layers(net, count=10), net.op("SIN", net.input(1, 64), out=net.tensor((1, 64), name="clean"))])
    floor = convert("ort", precision="fp32").manifest.accuracy.min_sqnr_db
    assert floor < 27
    monkeypatch.setitem(BUILTIN, "SIN", lambda b, _, x: b.op("Mul", b.op("Sin", x), 1 + 10 ** (-28.5 / 20)))
    with pytest.raises(RefusedError, match=r"`clean` reaches 2\d\.\d dB, below the floor of 30") as caught:
        convert("ort", precision="fp32")
    assert convert("ort", precision="fp32", min_sqnr=float(caught.value.hint.split("`")[1].split()[1]))


@pytest.mark.slow
def test_an_original_that_litert_turns_to_zeros_is_blamed():
    """Its int16 BATCH_MATMUL does not know scales by channel."""
    net = TfliteNet()
    x, weight = net.input(4, 16, dtype="int16", scale=1e-4), net.integers(16, 16, scale=np.linspace(1e-3, 2e-3, 16))
    out = net.tensor((4, 16), "int16", 1e-4, name="y")
    net.save(net.op("BATCH_MATMUL", x, weight, out=out, table=options("BatchMatMul")))
    with pytest.raises(RefusedError) as caught:
        convert("ort", precision="fp32")
    assert "its `y` is zero for every input" in caught.value.hint


@pytest.mark.slow
def test_an_output_that_is_one_integer_off_needs_only_the_lowest_floor(monkeypatch):
    net = TfliteNet()
    coarse = net.op("QUANTIZE", net.input(1, 4096), out=net.tensor((1, 4096), "int8", 0.25, name="coarse"))
    net.save([layers(net, count=10), coarse])
    monkeypatch.setitem(BUILTIN, "QUANTIZE", lambda b, _, x: b.op("Mul", x, 1.008))  # it turns the close calls
    accuracy = convert("ort", precision="fp32").manifest.accuracy
    assert accuracy.min_sqnr_db < accuracy.outputs[1].sqnr_db < 30
