import pytest
from harness.cases import CASES, built
from harness.checks import converted

from edgekit.converters.base import TARGETS


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_case_is_right(name, target):
    assert converted(*built(name), target).manifest.target == target


@pytest.mark.parametrize("name", CASES)
def test_case_is_right_as_lowered_for_a_delegate_with_native_layout(name):
    assert converted(*built(name), "tflite", device="android-gpu", io="native").manifest.route.accelerator == "gpu"
