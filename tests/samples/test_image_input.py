from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from harness.net import Net
from PIL import Image

import edgekit
from edgekit.runtime.measures import sqnr_db
from edgekit.samples import match_class_names, read_class_names
from edgekit.targets import TARGETS
from edgekit.tensors import Spec

MEAN, STD = (0.406, 0.456, 0.485), (0.225, 0.324, 0.129)
STEPS = {"image_input": "x", "channels": "bgr", "mean": MEAN, "std": STD}
PHOTOS = np.random.default_rng(0).integers(0, 256, (13, 10, 12, 3), np.uint8)


def classifier():
    net = Net()
    features = net.Relu(net.conv(net.Relu(net.conv(net.input(1, 3, 10, 12), 3, 16)), 16, 16))
    return net.save(net.Gemm(net.Flatten(features), net.weight(1920, 5), outputs=["y"]))


def prepared(photo):
    return ((photo[..., ::-1] / 255 - MEAN) / STD).astype(np.float32).transpose(2, 0, 1)[None]


def original(model, **inputs):
    return onnxruntime.InferenceSession(model).run(None, inputs)[0]


def convert(model, target="tflite", precision="fp32", **options):
    return edgekit.convert(model, device="host", target=target, precision=precision, **options)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("precision", "least_db"), [("fp32", 75), pytest.param("int8", 27, marks=pytest.mark.slow)]
)  # MNN's Winograd kernels give about 80 dB
def test_a_photo_matches_the_original_on_the_photo_prepared_in_numpy(target, precision, least_db):
    model, (photo, *others) = classifier(), PHOTOS
    samples = map(Image.fromarray, others) if precision == "int8" else None
    bundle = convert(model, target, precision, samples=samples, **STEPS)
    Image.fromarray(photo).save("photo.png")

    assert sqnr_db(original(model, x=prepared(photo)), edgekit.run(bundle, "photo.png")["y"]) > least_db
    (port,), steps = bundle.manifest.inputs, bundle.manifest.preprocessing
    assert (port.dtype, port.shape) == ("uint8", (1, 10, 12, 3))
    assert (steps.layout, steps.channels, steps.pixels, steps.mean) == ("nhwc", "rgb", "0-255", (0, 0, 0))
    assert (steps.built_in.layout, steps.built_in.channels, steps.built_in.std) == ("nchw", "bgr", STD)


@pytest.mark.parametrize(
    ("shape", "perm"), [((2, 10, 12, 3), (0, 1, 2, 3)), ((2, 3, 10, 12), (0, 3, 1, 2)), ((3, 10, 12), (0, 3, 1, 2))]
)
def test_colours_are_swapped_where_no_convolution_comes_first(shape, perm):
    net = Net()
    model = net.save(net.Add(net.Tanh(net.input(*shape)), net.input(1), outputs=["z"]))
    photos, y = PHOTOS[: 2 if len(shape) == 4 else 1], np.ones(1, np.float32)
    x = ((photos[..., ::-1] / 255 - MEAN) / STD).transpose(perm).reshape(shape).astype(np.float32)
    got = edgekit.run(convert(model, **STEPS), {"x": photos, "y": y})["z"]
    np.testing.assert_allclose(got, original(model, x=x, y=y), atol=1e-5)


@pytest.mark.parametrize("form", [prepared, np.asarray])
def test_arrays_may_be_pixels_or_what_the_original_takes(form):
    bundle = convert(classifier(), samples=[form(PHOTOS[0])], golden="sample", **STEPS)
    np.testing.assert_array_equal(np.load(bundle.path / "golden_input.npz")["x"], PHOTOS[:1])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"image_input": "X"}, "did you mean `x`"),
        ({"image_input": "x", "samples": [prepared(PHOTOS[0])]}, "would be pixels of -"),
        ({"image_input": "x", "pixels": "0-255", "samples": [PHOTOS[0].transpose(2, 0, 1) / 255]}, "pixels of 0 to 1 "),
        ({"class_names": ["a", "b"]}, "has 2 names, but `y` scores 5"),
        ({"class_names": "names.json"}, "plain text"),
    ],
)
def test_mistakes_are_named(options, words):
    with pytest.raises(edgekit.InputError, match=words):
        convert(classifier(), **options)


def test_class_names_travel_with_the_bundle():
    Path("names.txt").write_bytes("\ufeffcat \r\ncafé\r\n \r\n\r\nowl\r\n\r\n".encode())
    bundle = convert(classifier(), class_names="names.txt")
    file = bundle.path / bundle.manifest.labels
    assert file.read_bytes() == "cat\ncafé\n \n\nowl\n".encode()
    file.write_text("dog\n")
    with pytest.raises(edgekit.InputError, match="has changed"):
        edgekit.Bundle.open(bundle.path)


@pytest.mark.parametrize(
    ("text", "classes", "expected"),
    [
        ("cat\ndog\n   \n", 2, ("cat", "dog")),
        ("cat\ndog\n \n\t\n\u00a0", None, ("cat", "dog")),
        ("a\nb\n  ", None, ("a", "b")),
        ("a\nb\n \n", 2, ("a", "b")),
        ("a\nb\n \n", 3, ("a", "b", " ")),
        ("<blank>\na\nb\n \n\n", None, ("<blank>", "a", "b", " ")),
    ],
)
def test_only_an_alphabet_ends_in_a_space(text, classes, expected):
    Path("names.txt").write_text(text, encoding="utf-8")
    outputs = {"y": Spec(np.dtype(np.float32), (1, classes) if classes else (1, 40, 50))}
    assert match_class_names(read_class_names("names.txt"), outputs) == expected


def test_the_built_in_steps_stay_on_the_neural_engine():
    manifest = edgekit.convert(classifier(), device="iphone", precision="fp16", **STEPS).manifest
    assert manifest.placement.whole
    assert manifest.inputs[0].runtime.dtype == "float32"


@pytest.mark.needs("tflite-micro", "ethos-u-vela")
def test_a_microcontroller_takes_pixels_as_its_own_integers():
    options = {"image_input": "image", "io": "native", "min_sqnr": 28}  # its 5 held-out samples cannot vouch for 30
    bundle = edgekit.convert("example:digits", device="cortex-m55-ethos-u55", **options)
    assert bundle.manifest.placement.whole
    assert bundle.manifest.inputs[0].runtime.dtype == "int8"


def test_check_places_the_built_in_steps_too():
    found = edgekit.check(classifier(), device="snapdragon-778g", target="tflite", precision="int8", **STEPS)
    assert ("x", "image input") in {(node.name, node.op) for node in found.routes[0].placement.fallbacks}
