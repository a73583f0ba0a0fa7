"""The metadata in a TFLite bundle is true of its file."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
from harness.hints import convert
from harness.net import Net
from harness.tasks import LABELS, task_bundle
from PIL import Image

from edgekit.bundle.tflite_metadata import read_metadata

NAMES = ("red", "grün", "blue")
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def metadata_of(bundle):
    return read_metadata((bundle.path / "model.tflite").read_bytes())


def photos():
    Path("photos").mkdir(exist_ok=True)
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (2, 8, 8, 3), np.uint8)):
        Image.fromarray(pixels).save(f"photos/{index}.png")
    return "photos"


def classifier(layout="nchw"):
    net = Net()
    image = net.input(1, 3, 8, 8) if layout == "nchw" else net.Transpose(net.input(1, 8, 8, 3), perm=[0, 3, 1, 2])
    return net.save(net.Flatten(net.GlobalAveragePool(net.conv(image, 3, 3))))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "options", "content", "mean", "std"),
    [
        ("nhwc", {"mean": 0.5, "std": 0.5}, "rgb", [127.5], [127.5]),
        ("nchw", IMAGENET | {"io": "native"}, "rgb", [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]),
        ("nchw", IMAGENET | {"image_input": "x", "channels": "bgr"}, "rgb", [0], [1]),
        ("nchw", IMAGENET, "feature", [], []),
        ("nhwc", {"channels": "bgr"}, "feature", [], []),
    ],
)
def test_an_input_is_an_image_only_if_a_reader_would_feed_it_rightly(layout, options, content, mean, std):
    bundle = convert(classifier(layout), "tflite", samples=photos(), class_names=NAMES, **options)
    (image,), (scores,) = metadata_of(bundle).inputs, metadata_of(bundle).outputs

    assert (image.content, image.mean, image.std) == (content, pytest.approx(mean), pytest.approx(std))
    assert (scores.labels, scores.labels_values) == (NAMES, False)


def test_the_labels_are_counted_and_stored_as_readers_need_them_and_the_same_each_time():
    plain = convert(classifier(), "tflite", samples=photos(), output="plain")
    first, again = (convert(classifier(), "tflite", class_names=NAMES, output=name) for name in "ab")
    bare, content = ((bundle.path / "model.tflite").read_bytes() for bundle in (plain, first))

    assert b"TFLITE_METADATA" not in bare and content.index(bare) % 16 == 0
    assert content == (again.path / "model.tflite").read_bytes()
    assert len(content) in [term.bytes for term in first.manifest.budgets[0].terms]
    with zipfile.ZipFile(first.path / "model.tflite") as archive:
        (entry,) = archive.infolist()
        assert (entry.compress_type, entry.date_time[0]) == (zipfile.ZIP_STORED, 1980)
        assert archive.read(entry) == (first.path / "labels.txt").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize(("options", "rate"), [({}, 8000), ({"std": 0.1}, None)])
def test_a_waveform_is_audio_unless_it_needs_scaling(options, rate):
    import soundfile

    soundfile.write("clip.wav", np.sin(np.arange(200)) / 2, 8000)
    net = Net()
    file = net.save(net.MatMul(net.input(1, 100), net.weight(100, 3)))
    bundle = convert(file, "tflite", samples="clip.wav", sample_rate=8000, class_names=NAMES, **options)
    assert metadata_of(bundle).inputs[0].sample_rate == rate


@pytest.mark.slow
def test_labels_go_to_the_one_output_that_is_a_row_of_scores():
    net = Net()
    x = net.input(1, 6)
    points = net.Reshape(net.Relu(x), [1, 2, 3], outputs=["points"])
    file = net.save([points, net.MatMul(x, net.weight(6, 3), outputs=["scores"])])
    found = metadata_of(convert(file, "tflite", class_names=NAMES)).outputs
    assert {tensor.name: tensor.labels for tensor in found} == {"points": (), "scores": NAMES}


@pytest.mark.slow
def test_a_microcontroller_gets_none():
    Path("tiny.toml").write_text('[platform]\nos = "bare-metal"\n[[routes]]\ntarget = "tflite"\nprecisions = ["fp32"]')
    bundle = convert(classifier(), "tflite", class_names=NAMES, device="tiny.toml")
    assert b"TFLITE_METADATA" not in (bundle.path / "model.tflite").read_bytes()


@pytest.mark.slow
def test_a_detector_describes_its_boxes_and_labels_its_classes():
    boxes, scores, classes = metadata_of(task_bundle("detector")).outputs

    assert (boxes.content, boxes.corners, boxes.in_pixels) == ("boxes", (0, 1, 2, 3), True)
    assert (scores.min_score, classes.labels, classes.labels_values) == (0.3, LABELS, True)
