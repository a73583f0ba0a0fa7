"""Builds that are right on the samples, and would be wrong on inputs that apps meet every day."""

import numpy as np
import pytest
from harness.checks import normalised, original_outputs
from harness.net import Net

import edgekit
from edgekit.converters.base import Candidate
from edgekit.planning.recipe import fit_to_arithmetic
from edgekit.quantization.fp16.constants import tiny_guards


def assert_near(bundle, file, x):
    sample = {"x": np.asarray(x, np.float32)}
    for name, want in original_outputs(file, sample).items():
        np.testing.assert_allclose(edgekit.run(bundle, sample)[name], want, atol=0.05 * np.abs(want).max())


def log_bands(net, amplitudes, width=32):
    bands = net.MatMul(net.Mul(amplitudes, amplitudes), net.rng.random((width, 16)))
    return net.Log(net.Add(bands, 1e-10), name="level")


def unit_vector(net, shape=(1, 64)):
    vector = net.MatMul(net.input(*shape), net.weight(64, 64))
    return net.Div(vector, net.Clip(net.ReduceL2(vector, [-1]), 1e-12))


@pytest.mark.parametrize("device", ["android-cpu", "android-go", "iphone"])
def test_silence_is_right_though_no_sample_is_silent(device):
    net = Net()
    file = net.save(log_bands(net, net.MatMul(net.input(1, 64), net.weight(64, 32))))
    assert_near(edgekit.convert(file, device=device, samples=net.save_samples(20)), file, np.zeros((1, 64)))


@pytest.mark.parametrize("device", ["android-cpu", "iphone"])
def test_a_guard_holds_where_no_probe_reaches_it(device):
    net = Net()
    file = net.save(log_bands(net, net.Sub(net.input(1, 32), 0.375)))
    bundle = edgekit.convert(file, device=device, input_range="-1..1")
    assert_near(bundle, file, np.full((1, 32), 0.375))


def test_a_guard_that_fp16_arithmetic_would_lose_is_named():
    net = Net()
    file = net.save(net.Log(net.Add(net.Abs(net.Sub(net.input(1, 32), 3.0)), 1e-20), name="level"))
    manifest = edgekit.convert(file, device="android-gpu", target="tflite", input_range="0..1").manifest
    assert (
        manifest.route.arithmetic == "fp32" and "`level` (Log) is guarded from zero by 1e-20" in manifest.lost[0].reason
    )


def test_a_division_keeps_a_guard_that_fp16_holds():

    net = Net()
    graph = normalised(net, unit_vector(net))
    assert [guard.least for guard in tiny_guards(graph)] == [pytest.approx(1e-12)]
    fitted = fit_to_arithmetic(graph, Candidate("tflite", "fp16", "gpu"))
    assert [np.float16(node["low"]) for node in fitted.nodes if node.op == "Clip"] == [2.0**-14]


@pytest.mark.parametrize("scale", [1e-4, 255, 30000])
def test_without_samples_quiet_and_loud_inputs_are_right(scale):
    net = Net()
    file = net.save(unit_vector(net))
    assert_near(edgekit.convert(file, device="iphone"), file, net.rng.random((1, 64)) * scale)


def test_wide_integers_that_are_only_cast_to_floats_are_probed_as_audio():
    net = Net()
    sound = net.Cast(net.integers(1, 64, dtype=np.int32), to=1)
    file = net.save(net.Sqrt(net.ReduceMean(net.Pow(net.MatMul(sound, net.weight(64, 64)), 2.0), [1])))
    sample = {"x": net.rng.integers(-20000, 20000, (1, 64), np.int32)}
    (got,), (want,) = (
        edgekit.run(edgekit.convert(file, device="iphone"), sample).values(),
        original_outputs(file, sample).values(),
    )
    np.testing.assert_allclose(got, want, rtol=0.01)


@pytest.mark.parametrize("options", [{}, {"input_range": "0..255"}])
def test_a_white_image_is_right(options):
    net = Net()
    file = net.save(net.Sqrt(net.MatMul(net.Reshape(net.input(1, 3, 8, 8), [1, -1]), np.full((192, 2), 2.0))))
    assert_near(edgekit.convert(file, device="iphone", **options), file, np.full((1, 3, 8, 8), 255))


def test_an_id_that_no_sample_holds_is_right():
    net = Net()
    table = net.rng.standard_normal((50, 32)) * np.r_[12, np.ones(49)][:, None]
    file = net.save(
        net.MatMul(net.Gather(table, net.integers(1, 6, low=1, high=50)), net.weight(32, 200), outputs=["y"])
    )
    bundle, padded = (
        edgekit.convert(file, device="android-cpu", samples=net.save_samples(24)),
        {"x": np.zeros((1, 6), int)},
    )
    want = original_outputs(file, padded)["y"]
    np.testing.assert_allclose(edgekit.run(bundle, padded)["y"], want, atol=0.05 * np.abs(want).max())


def test_the_hint_about_a_probe_works_when_followed():
    net = Net()
    file = net.save(net.ReduceSum(net.Pow(net.input(1, 3, 8, 8), 4.0), [1]))
    manifest = edgekit.convert(file, device="android-gpu", target="tflite").manifest
    assert manifest.route.arithmetic == "fp32" and "on values from 0 to 255" in manifest.lost[0].reason
    assert any("`--input-range x=LOW..HIGH` or `--samples` may let tflite fp16" in note for note in manifest.notes)
    for hinted in ({"input_range": "x=-3..3"}, {"samples": net.save_samples(4)}):
        assert edgekit.convert(file, device="android-gpu", **hinted).manifest.route.arithmetic == "fp16"


def test_a_probe_on_which_rounding_moves_the_original_need_only_be_finite(monkeypatch):
    from edgekit.converters.tflite import emitter, format  # noqa: F401 - it registers the lowerings

    lowering = lambda e, node: e.emit("GREATER_EQUAL", [*node.inputs], node.output)  # noqa: E731
    monkeypatch.setitem(emitter._LOWERINGS, "Greater", lowering)
    net = Net()
    file = net.save(net.Cast(net.Greater(net.input(1, 32), 0.0), to=1))
    manifest = edgekit.convert(file, device="host", target="tflite", samples=net.save_samples(4)).manifest
    assert (manifest.accuracy.probes[0].name, manifest.accuracy.probes[0].sqnr_db) == ("zeros", None)


def test_a_mask_stays_as_the_samples_have_it():
    net = Net()
    rows = net.Gather(net.weight(50, 16), net.integers(1, 8, low=1, high=50))
    mask = net.input(1, 8, 1, draw=np.ones)
    file = net.save(net.Div(net.ReduceSum(net.Mul(rows, mask), [1]), net.ReduceSum(mask, [1])))
    probes = edgekit.convert(file, device="host", samples=net.save_samples(4)).manifest.accuracy.probes
    assert probes and all(probe.name.endswith("in `x`") for probe in probes)


@pytest.mark.parametrize("device", ["android-cpu", "android-go"])
def test_a_regressor_with_an_offset_is_quantized_and_still_varies(device):
    net = Net()
    hidden = net.Relu(net.MatMul(net.input(1, 32), net.weight(32, 128)))
    file = net.save(
        net.Add(net.Mul(net.MatMul(hidden, net.weight(128, 2)), [0.002, 0.1]), [37.77, -122.42], outputs=["y"])
    )
    bundle = edgekit.convert(file, device=device, samples=net.save_samples(60))
    assert (bundle.manifest.precision, bundle.manifest.accuracy.calibration_count) == ("int8", 45)
    samples = [net.sample() for _ in range(30)]
    want = np.concatenate([original_outputs(file, sample)["y"] for sample in samples])
    got = np.concatenate([edgekit.run(bundle, sample)["y"] for sample in samples])
    assert ((got - want).std(0) < 0.05 * want.std(0)).all()
