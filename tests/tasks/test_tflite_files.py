"""A TFLite file's metadata gives its preprocessing and its labels, with a task or without."""

from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from harness.described import COLOURS, PICTURE, SCORES, classifier, detector
from harness.hints import convert, hinted_options
from PIL import Image

import edgekit
from edgekit.bundle.metadata import ModelMetadata, TensorMetadata
from edgekit.bundle.tflite_metadata import read_metadata
from edgekit.samples import PreprocessingOptions
from edgekit.samples.stated import with_stated

COLOUR = np.array([51, 255, 204])
PHOTO = Image.new("RGB", (120, 40), tuple(COLOUR))
SCALED = COLOUR / 127.5 - 1


def test_the_metadata_fills_in_only_what_the_user_left_out():
    stated, nothing = ModelMetadata(inputs=(PICTURE,)), PreprocessingOptions()
    sound = ModelMetadata(inputs=(TensorMetadata("x", content="audio", sample_rate=8000),))

    assert with_stated(nothing, stated, "images") == PreprocessingOptions(pixels="0-255", mean=(127.5,), std=(127.5,))
    assert with_stated(PreprocessingOptions(image_input="image"), stated, None).mean == (127.5,)
    assert with_stated(own := PreprocessingOptions(pixels="0-1"), stated, "images") == own
    assert with_stated(nothing, stated, "arrays") == nothing
    assert with_stated(nothing, sound, "audio").sample_rate == 8000
    with pytest.raises(edgekit.InputError, match="do not suit its pixels of 0-255"):
        with_stated(nothing, ModelMetadata(inputs=(replace(PICTURE, mean=(0.5,), std=(0.5,)),)), "images")


@pytest.mark.slow
def test_photos_are_scaled_as_the_file_says_and_its_labels_reach_the_bundle():
    PHOTO.save("photo.png")
    bundle = convert(classifier(), "ort", samples="photo.png")

    assert tuple(bundle.class_names) == COLOURS
    np.testing.assert_allclose(edgekit.run(bundle, "photo.png")["scores"][0], softmax(SCALED), atol=1e-5)


@pytest.mark.slow
def test_a_new_tflite_file_keeps_the_metadata_but_not_labels_that_do_not_fit():
    bundle = convert(classifier(scores=replace(SCORES, labels=COLOURS[:2])), "tflite")
    found = read_metadata((bundle.path / "model.tflite").read_bytes())

    assert (found.inputs, found.class_names, bundle.manifest.labels) == ((PICTURE,), (), None)
    assert any("do not fit its last axis" in note for note in bundle.manifest.notes)


@pytest.mark.slow
def test_a_reader_that_normalises_and_then_quantizes_gives_an_input_of_bytes_its_pixels():
    PHOTO.save("photo.png")
    file = convert(classifier(np.uint8), "tflite", precision="int8", samples="photo.png").path / "model.tflite"
    (image,), (tensor,) = read_metadata(file.read_bytes()).inputs, Interpreter(str(file)).get_input_details()
    scale, zero = tensor["quantization"]
    np.testing.assert_allclose((COLOUR - image.mean) / image.std / scale + zero, COLOUR)


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


@pytest.mark.slow
def test_a_quantized_classifier_is_a_task_with_one_softmax_and_litert_as_its_reference():
    PHOTO.save("photo.png")
    bundle = convert(classifier(np.int8), "tflite", task="image-classification", samples="photo.png", show_samples=1)
    answer = sorted(edgekit.run(bundle, PHOTO).result, key=lambda label: label.index)

    assert [label.label for label in answer] == list(COLOURS)
    np.testing.assert_allclose([label.score for label in answer], softmax(SCALED), atol=1 / 128)
    assert bundle.manifest.examples[0].original.startswith("green 0.53")


@pytest.mark.slow
def test_an_int8_input_that_nothing_explains_is_not_guessed_at():
    file = classifier(np.int8, picture=TensorMetadata("image"))
    with pytest.raises(edgekit.InputError, match=r"quantized for values from -1 to 0\.992") as raised:
        convert(file, task="image-classification")
    assert hinted_options(raised.value) == {"pixels": "0-255", "mean": "128", "std": "128"}
    with pytest.raises(edgekit.InputError, match="needs an ONNX file or a checkpoint"):
        convert(file, task="text-classification")


@pytest.mark.slow
def test_a_detector_that_suppresses_its_own_boxes_needs_no_layout():
    anchors = [[0.5, 0.5, 0.1, 0.1], [0.25, 0.2, 0.5, 0.2], [0.75, 0.8, 0.25, 0.4]]  # y, x, height and width
    bundle = convert(detector(anchors), "tflite", task="object-detection")
    found = edgekit.run(bundle, PHOTO).result

    assert (bundle.manifest.task.min_score, [each.label for each in found]) == (0.3, ["green", "blue"])
    np.testing.assert_allclose([each.score for each in found], SCALED[1:], atol=1e-5)
    boxes = [[each.box.xmin, each.box.ymin, each.box.xmax, each.box.ymax] for each in found]
    np.testing.assert_allclose(boxes, [[12, 0, 36, 20], [72, 25, 120, 35]], atol=1e-3)
