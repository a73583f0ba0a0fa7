import numpy as np
import pytest
from harness.net import Net

import edgekit


@pytest.mark.parametrize(("target", "precision"), [("tflite", "int8"), ("ncnn", "fp16"), ("ort", "w8")])
def test_the_last_layer_is_predicted_as_the_runtime_measures_it(target, precision):
    bundle = edgekit.convert("example:digits", device="host", target=target, precision=precision)
    errors = bundle.manifest.layer_errors
    assert errors.basis == "predicted"
    assert [layer.op for layer in errors.layers] == ["Conv"] * 4 + ["Gemm"]
    assert errors.layers[-1].sqnr_db == pytest.approx(bundle.manifest.accuracy.worst_sqnr_db, abs=4)


def test_the_error_jumps_at_the_layer_that_causes_it():
    net = Net()
    x = net.input(1, 32)
    for name in ("exact", "harmful", "later"):
        x = net.Tanh(net.MatMul(x, net.weight(32, 32) if name != "exact" else np.eye(32)[::-1] / 2, name=name))
    bundle = edgekit.convert(net.save(x), device="host", target="tflite", precision="fp16")
    figures = {layer.name: layer.sqnr_db for layer in bundle.manifest.layer_errors.layers}
    assert figures["exact"] > 120
    assert 60 < figures["harmful"] < 90
