"""Each bundle runs right in the release that its manifest calls the oldest."""

from importlib import metadata

import pytest
from harness.cases import CASES, built
from harness.checks import assert_same, converted, original_outputs
from harness.net import Net

import edgekit
from edgekit import isolation
from edgekit.targets import describe_target

REAL_SPAWN = isolation._spawn


@pytest.fixture
def run_in_the_oldest(request, monkeypatch):
    if not (folder := request.config.getoption("--oldest-runtimes")):
        pytest.skip("needs the old releases that .ci/run installs, named with --oldest-runtimes")

    def run(bundle, sample):
        monkeypatch.syspath_prepend(request.config.invocation_params.dir / folder)
        monkeypatch.setattr(isolation, "_spawn", REAL_SPAWN)
        package = describe_target(bundle.manifest.target).package
        assert bundle.manifest.oldest_runtime == f"{package} {metadata.version(package)}"
        return edgekit.run(bundle, sample)

    return run


BUILDS = [(name, target, "fp32") for name in CASES for target in ("tflite", "ncnn", "mnn")]
BUILDS += [(name, "tflite", "fp16") for name in CASES if not name.startswith("tree")]  # trees are refused below fp32


@pytest.mark.parametrize(("name", "target", "precision"), BUILDS)
def test_case_is_right_in_the_oldest_runtime(name, target, precision, run_in_the_oldest):
    net, outputs = built(name)
    tolerance = 2e-4 if precision == "fp32" else 1e-2
    bundle, sample = converted(net, outputs, target, precision, tolerance=tolerance), net.sample()
    expected = original_outputs("model.onnx", sample)
    assert_same(run_in_the_oldest(bundle, sample), expected, tolerance)


def test_a_file_with_metadata_and_labels_is_right_in_the_oldest_litert(run_in_the_oldest):
    net = Net()
    file = net.save(net.MatMul(net.input(1, 8), net.weight(8, 2)))
    bundle = edgekit.convert(file, device="host", target="tflite", precision="fp32", class_names=["no", "yes"])
    assert b"TFLITE_METADATA" in (bundle.path / "model.tflite").read_bytes()
    expected = original_outputs(file, sample := net.sample())
    assert_same(run_in_the_oldest(bundle, sample), expected, 1e-4)


@pytest.mark.parametrize("precision", ["fp16", "w8"])
@pytest.mark.parametrize("target", ["tflite", "mnn"])
def test_tied_weights_are_right_in_the_oldest_runtime(target, precision, run_in_the_oldest):
    net = Net()
    table = net.weight(300, 32)
    logits = net.MatMul(net.Tanh(net.Gather(table, net.integers(1, 3, high=300))), net.Transpose(table))
    bundle = edgekit.convert(net.save(logits), device="host", target=target, precision=precision, output="bundle")
    expected = edgekit.run(bundle, sample := net.sample())
    assert_same(run_in_the_oldest(bundle, sample), expected, 1e-4)
