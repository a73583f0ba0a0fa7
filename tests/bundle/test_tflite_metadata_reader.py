import io
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from harness.described import COLOURS, PICTURE, SCORES, classifier

from edgekit.bundle import tflite_metadata
from edgekit.bundle.tflite_metadata import read_metadata

# MediaPipe's generated classes packed this from a description of an RGB picture, and of scores with labels.
BY_MEDIAPIPE = bytes.fromhex(
    "140000004d3030310c00080000000000000004000c0000000400000001000000100000000c000c0000000000080004000c00000008000000"
    "6c0000000100000018000000000012000c000800000000000000000000000400120000000800000034000000010000001000000000000a00"
    "0c000800000007000a00000000000002040000000a0000006c6162656c732e74787400000b00000070726f626162696c6974790001000000"
    "1400000000000e0010000c0000000000080004000e0000000c0000005000000064000000010000000c00000008000c000b00040008000000"
    "100000000000000108000c000800040008000000080000000c000000010000000000ff42010000000000ff4208000a000900040008000000"
    "0c0000000002060008000700060000000000000105000000696d616765000000"
)


def with_labels(content, name="labels.txt", compression=zipfile.ZIP_DEFLATED):
    whole = classifier().read_bytes()
    stream = io.BytesIO(whole[: whole.rindex(b"PK\x03\x04")])
    with zipfile.ZipFile(stream, "a", compression) as archive:
        archive.writestr(name, content)
    return read_metadata(stream.getvalue())


def test_what_mediapipe_packs_is_read_and_so_is_what_edgekit_packs(monkeypatch):
    ours = classifier().read_bytes()
    monkeypatch.setattr(tflite_metadata, "_pack", lambda _: BY_MEDIAPIPE)
    for found in map(read_metadata, (ours, classifier().read_bytes())):
        assert (found.inputs, found.outputs, found.faults) == ((PICTURE,), (SCORES,), ())
    model = schema.ModelT.InitFromPackedBuf(ours)
    assert model.buffers[model.metadata[0].buffer].data[4:8].tobytes() == b"M001"


def test_labels_are_read_as_windows_saves_them():
    assert with_labels("\ufeffred\r\ngreen\r\nblue\r\n\r\n").class_names == COLOURS


@pytest.mark.parametrize(
    ("labels", "fault"),
    [
        ({"content": "a", "name": "../labels.txt"}, "missing"),
        ({"content": "a" * 5001}, "take more than"),
        ({"content": "a", "compression": zipfile.ZIP_BZIP2}, "compressed in an unusual way"),
        ({"content": b"gr\xfcn"}, "UTF-8"),
    ],
)
def test_labels_that_cannot_be_read_are_named_as_such_and_the_rest_is_kept(labels, fault, monkeypatch):
    monkeypatch.setattr(tflite_metadata, "MOST_BYTES", 5000)
    found = with_labels(**labels)
    assert (found.inputs, found.class_names) == ((PICTURE,), ())
    assert fault in found.faults[0]


def test_damage_anywhere_gives_a_fault_or_other_metadata_and_never_an_exception():
    whole = np.frombuffer(classifier(picture=replace(PICTURE, min_score=0.5)).read_bytes(), np.uint8)
    random, faults = np.random.default_rng(0), set()
    for _ in range(400):
        content = whole.copy()
        content[random.integers(len(whole), size=3)] = random.integers(256, size=3)
        faults.update(read_metadata(content.tobytes()).faults)
    assert "the file's metadata was not used, since it is damaged" in faults
