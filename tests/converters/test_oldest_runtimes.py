"""Each bundle runs right in the release that its manifest calls the oldest."""

from importlib import metadata

import pytest
from harness.cases import CASES, built
from harness.checks import assert_same, converted, original_outputs

import edgekit
from edgekit import isolation
from edgekit.targets import describe_target

REAL_SPAWN = isolation._spawn


@pytest.mark.parametrize(
    ("target", "precision"), [("tflite", "fp32"), ("tflite", "fp16"), ("ncnn", "fp32"), ("mnn", "fp32")]
)
@pytest.mark.parametrize("name", CASES)
def test_case_is_right_in_the_oldest_runtime(name, target, precision, request, monkeypatch):
    if not (folder := request.config.getoption("--oldest-runtimes")):
        pytest.skip("needs the old releases that .ci/run installs, named with --oldest-runtimes")
    net, outputs = built(name)
    tolerance = 2e-4 if precision == "fp32" else 1e-2
    bundle, sample = converted(net, outputs, target, precision, tolerance=tolerance), net.sample()
    expected = original_outputs("model.onnx", sample)

    monkeypatch.syspath_prepend(request.config.invocation_params.dir / folder)
    monkeypatch.setattr(isolation, "_spawn", REAL_SPAWN)
    package = describe_target(target).package
    assert bundle.manifest.oldest_runtime == f"{package} {metadata.version(package)}"
    assert_same(edgekit.run(bundle, sample), expected, tolerance)
