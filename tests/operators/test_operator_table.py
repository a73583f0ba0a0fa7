import pytest
from harness.cases import CASES
from harness.checks import converted
from harness.net import Net

from edgekit.converters.base import AVAILABLE


def built(name):
    opset, fill = CASES[name]
    net = Net(opset)
    return net, fill(net)


@pytest.mark.parametrize("target", AVAILABLE)
@pytest.mark.parametrize("name", CASES)
def test_case_is_right(name, target):
    assert converted(*built(name), target).manifest.target == target


@pytest.mark.parametrize("name", CASES)
def test_case_is_right_as_lowered_for_a_delegate_with_native_layout(name):
    assert converted(*built(name), "tflite", device="android-gpu", io="native").manifest.route.accelerator == "gpu"
