from pathlib import Path

import pytest
from harness.cases import CASES, built
from harness.checks import converted

from edgekit.targets import TARGETS


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", CASES)
@pytest.mark.sampled
def test_case_is_right(name, target):
    assert converted(*built(name), target, rules_only=True).manifest.target == target


@pytest.mark.parametrize("name", CASES)
@pytest.mark.sampled
def test_case_is_right_as_lowered_for_a_delegate_with_native_layout(name):
    Path("gpu.toml").write_text('[[routes]]\ntarget = "tflite"\naccelerator = "gpu"\nprecisions = ["fp32"]')
    assert converted(*built(name), "tflite", device="gpu.toml", io="native").manifest.route.accelerator == "gpu"
