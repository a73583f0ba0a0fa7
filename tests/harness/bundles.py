"""Small bundles that many tests share, each converted once."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np

import edgekit
from harness.net import Net

QUICK = {"runs": 20, "meter": "none", "cool_down": 0}
_FOLDER = tempfile.TemporaryDirectory(prefix="edgekit-test-bundles-")


def small_net():
    """Two inputs and two outputs of different types, with names that a shell or a parser might trip on."""
    net = Net()
    image, ids = net.input(1, 3, 9, 7, name="image: $(x) 'é'\n"), net.integers(1, 3, high=5, name="ids")
    features = net.Relu(net.conv(image, 3, 6), outputs=["features @1 2 3"])
    scores = net.Add(net.MatMul(net.Flatten(features), net.weight(378, 4)), net.Gather(net.weight(5, 4), ids))
    return net, [features, net.ArgMax(scores, axis=2, outputs=["best"])]


@cache
def small_bundle(target="tflite", device="host", precision="fp32"):
    net, outputs = small_net()
    folder = Path(tempfile.mkdtemp(dir=_FOLDER.name))
    model, samples = net.save(outputs, folder / "small.onnx"), [net.sample() for _ in range(2)]
    options = {"target": target, "precision": precision, "samples": samples, "rules_only": True}
    return edgekit.convert(model, device=device, output=folder / "a 'bundle'", **options)


def golden(bundle):
    return tuple(
        dict(np.load(bundle.path / name)) for name in (bundle.manifest.golden.input, bundle.manifest.golden.output)
    )
