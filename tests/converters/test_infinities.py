"""Infinities and huge numbers, through operators whose usual kernels cannot carry them."""

import numpy as np
from harness.checks import converted, original_outputs
from harness.net import Net

import edgekit


def test_mnns_exponential_is_right_beyond_87():
    net = Net()
    model = net.save(net.Exp(net.input(4)))
    bundle = edgekit.convert(model, device="host", target="mnn", precision="fp32")
    sample = {"x": np.float32([-np.inf, -200, 3, 88.5])}
    (got,), (want,) = edgekit.run(bundle, sample).values(), original_outputs(model, sample).values()
    np.testing.assert_allclose(got, want, rtol=1e-3)


def test_mnn_pools_a_mask_as_it_is():
    net = Net()
    keep = net.input(1, 1, 7, 6, dtype=bool, draw=lambda shape: np.broadcast_to(np.arange(6) > 3, shape))
    masked = net.Where(keep, net.input(1, 4, 7, 6), -1e9)
    converted(net, net.MaxPool(masked, kernel_shape=[3, 2], strides=[2, 1], pads=[1, 0, 1, 1]), "mnn", tolerance=0)


def test_a_wide_reflection_for_xnnpack_does_not_spread_infinities():
    net = Net()
    logs = net.Log(net.Relu(net.input(1, 2, 40)))
    converted(net, net.Exp(net.Pad(logs, [0, 0, 9, 0, 0, 9], mode="reflect")), "tflite")
