import numpy as np
import pytest
from harness.net import Net

import edgekit


@pytest.mark.slow
@pytest.mark.parametrize(("target", "precision"), [("tflite", "int8"), ("ncnn", "int8"), ("ort", "w8")])
def test_the_last_layer_is_predicted_as_the_runtime_measures_it(target, precision):
    bundle = edgekit.convert("example:digits", device="host", target=target, precision=precision)
    errors = bundle.manifest.layer_errors
    assert errors.basis == "predicted"
    assert [layer.op for layer in errors.layers] == ["Conv"] * 4 + ["Gemm"]
    assert errors.layers[-1].sqnr_db == pytest.approx(bundle.manifest.accuracy.worst_sqnr_db, abs=4)


@pytest.mark.parametrize(("device", "cause"), [("android-cpu", "fp16 weights"), ("android-gpu", "fp16 arithmetic")])
def test_the_error_jumps_at_the_layer_that_causes_it(device, cause):
    net = Net()
    x = net.input(1, 32, draw=lambda _: np.outer([1, -1], net.rng.standard_normal(16)).reshape(1, 32))
    # The inputs sum to zero, so the 32 cancels, but not the digits that fp16 lost to it.
    for name, weights in (("exact", np.eye(32)[::-1] / 2), ("harmful", 32 + net.rng.standard_normal((32, 32)) / 4)):
        x = net.Tanh(net.MatMul(x, weights, name=name))
    options = {"target": "tflite", "precision": "fp16", "min_sqnr": 10, "samples": net.save_samples()}
    errors = edgekit.convert(net.save(x), device=device, **options).manifest.layer_errors
    assert errors.cause == cause
    figures = {layer.name: layer.sqnr_db for layer in errors.layers}
    assert figures["exact"] > 60
    assert 20 < figures["harmful"] < 40
