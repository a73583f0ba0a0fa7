"""Promises that hold for each target."""

from pathlib import Path

import numpy as np
import pytest
from harness.checks import converted
from harness.net import Net

import edgekit
from edgekit.converters.base import format_of
from edgekit.targets import TARGETS, describe_target

WITH_FP16 = [target for target in TARGETS if "fp16" in format_of(target).precisions("cpu")]


def two_layers(net, scale=1.0):
    x = net.Relu(net.Conv(net.input(1, 16, 6, 6), net.weight(64, 16, 3, 3, scale=0.1 * scale)))
    return net.Conv(x, net.weight(128, 64, 3, 3, scale=0.1 / scale))


def model_bytes(bundle):
    return bundle.manifest.budgets[0].terms[0].bytes


@pytest.mark.real_children
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.sampled
@pytest.mark.slow
def test_the_same_inputs_give_the_same_bytes_with_no_path_and_no_litter(target, tmp_path):
    first, second = (
        edgekit.convert("example:digits", device="host", target=target, output=tmp_path / name) for name in ("a", "b/c")
    )
    assert first.manifest == second.manifest  # it holds every file's checksum
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]
    for file in filter(Path.is_file, first.path.rglob("*")):
        assert not any(str(place).encode() in file.read_bytes() for place in (tmp_path, Path(edgekit.__file__).parent))


@pytest.mark.parametrize("target", WITH_FP16)
def test_fp16_halves_the_file(target):
    net = Net()
    outputs = two_layers(net)
    full, half = converted(net, outputs, target), converted(net, outputs, target, "fp16", tolerance=1e-2)
    assert model_bytes(half) < 0.56 * model_bytes(full)
    assert half.manifest.route.storage == "fp16"


@pytest.mark.parametrize("target", [target for target in WITH_FP16 if not describe_target(target).half_arithmetic])
def test_weights_beyond_fp16_are_not_ruined(target):
    net = Net()
    bundle = converted(net, two_layers(net, scale=1e7), target, "fp16", tolerance=1e-2)
    assert bundle.manifest.accuracy.outputs[0].sqnr_db > 60


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_models_in_other_float_types_keep_their_signature(target, dtype):
    net = Net()
    y = net.Tanh(net.MatMul(net.input(2, 8, dtype=dtype), net.const(net.rng.standard_normal((8, 4)) / 3, dtype)))
    (port,) = converted(net, y, target, tolerance=2e-3).manifest.outputs
    assert (port.dtype, port.runtime.dtype) == (np.dtype(dtype).name, "float32")


@pytest.mark.parametrize("target", ["ort", "mnn", "openvino"])
def test_a_standard_operator_with_no_rewrite_reaches_the_vendor(target):
    net = Net()
    assert converted(net, net.Atan(net.Mul(net.input(2, 3), net.Asin(0.5))), target).manifest.target == target


@pytest.mark.real_children
@pytest.mark.parametrize("target", ["ort", "coreml", "openvino"])
@pytest.mark.slow
def test_no_framework_is_loaded_for_being_installed(target, tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text(f"open({str(tmp_path / 'loaded')!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    edgekit.convert("example:digits", device="host", target=target, precision="fp32")
    assert not (tmp_path / "loaded").exists()
