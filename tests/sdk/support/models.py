"""Bundles that between them use everything an SDK does, each converted once."""

import json
import shutil
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from harness.net import Net
from PIL import Image

import edgekit
from edgekit.bundle.folder import checksum, load_tensors
from edgekit.bundle.writing import save_tensors

LABELS = ["cat", 'a "dog" \\ $x */ ??/', "猫 🐈", "last"]
PICTURE = (np.arange(11 * 19 * 4) * 37 % 256).astype(np.uint8).reshape(11, 19, 4)  # the programs make the same
_FOLDER = tempfile.TemporaryDirectory(prefix="edgekit-test-sdk-")


def _scratch():
    return Path(tempfile.mkdtemp(dir=_FOLDER.name))


@cache
def photo_bundle(target="tflite", device="host", precision="int8"):
    """With `io` native, the runtime's tensors are transposed and quantized."""
    net, folder = Net(), _scratch()
    features = net.conv(net.input(1, 3, 8, 12, name="class"), 3, 4, strides=[2, 2])
    outputs = [features, net.Flatten(net.GlobalAveragePool(features), outputs=["Class"])]
    (photos := folder / "photos").mkdir()
    for number in range(6):
        Image.fromarray(net.rng.integers(0, 256, (6 + number % 3, 12, 3), np.uint8)).save(photos / f"{number}.png")
    steps = {"resize": "letterbox", "channels": "bgr", "mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.25)}
    options = {"target": target, "precision": precision, "io": "native", "samples": photos, "class_names": LABELS}
    model = net.save(outputs, folder / "photo.onnx")
    return edgekit.convert(model, device=device, output=folder / "out", rules_only=True, **options, **steps)


def photo_outputs(bundle):
    """For PICTURE, as `edgekit run` prepares and runs it."""
    Image.fromarray(PICTURE).save(file := _scratch() / "picture.png")
    return [array.ravel() for array in edgekit.run(bundle.path, file).values()]


@cache
def stream_bundle(target="tflite", device="host", lengths=(2, 5)):
    net, folder = Net(), _scratch()
    chunk, before = net.input(1, 2, 3, name="chunk", declared=[1, "time", 3]), net.input(1, 1, 3, name="before")
    after = net.Add(net.Mul(before, 0.5), net.ReduceSum(chunk, [1]), outputs=["after"])
    model = net.save([after, net.Add(chunk, after, outputs=["echo"])], folder / "stream.onnx")
    options = {"target": target, "precision": "fp32", "shape": [f"chunk=1x{length}x3" for length in lengths]}
    return edgekit.convert(model, device=device, state="after=before", output=folder / "out", **options)


@cache
def detector_bundle(precision="fp32"):
    net, folder = Net(), _scratch()
    raw = net.MatMul(net.input(1, 40, 16), net.weight(16, 7))
    boxes = net.Mul(net.Sigmoid(net.Slice(raw, [0], [4], [2])), 100.0)
    scores = net.Transpose(net.Sigmoid(net.Slice(raw, [4], [7], [2])), perm=[0, 2, 1])
    kept = net.NonMaxSuppression(boxes, scores, [5], [0.3], [0.6], center_point_box=1, outputs=["kept"])
    picked = net.GatherND(boxes, net.Gather(kept, [0, 2], axis=1), outputs=["boxes"])
    model = net.save([kept, picked], folder / "detector.onnx")
    return edgekit.convert(model, device="host", target="tflite", precision=precision, output=folder / "out")


def with_golden_boxes(bundle, folder, change):
    """A copy in which `change` has edited the golden sample's detections, given them and their number."""
    shutil.copytree(bundle.path, folder)
    outputs = load_tensors(file := Path(folder, bundle.manifest.golden.output))
    change(outputs, outputs[bundle.manifest.detections.count].item())
    save_tensors(file, outputs)
    sums = bundle.manifest.checksums | {file.name: checksum(file)}
    Path(folder, "manifest.json").write_text(bundle.manifest.model_copy(update={"checksums": sums}).to_json())
    return Path(folder)


def turn_round(outputs, count):
    for name in ("kept", "boxes"):
        outputs[name][:count] = outputs[name][:count][::-1].copy()


def move_boxes(outputs, count):
    outputs["boxes"][:count] += 20


def echoes(*lengths):
    """What one stream gives for chunks of these lengths, each filled with 0, 1, 2 and so on."""
    state, results = np.zeros(3), []
    for length in lengths:
        chunk = np.arange(3.0 * length).reshape(length, 3)
        state = state / 2 + chunk.sum(axis=0)
        results.append((chunk + state).ravel())
    return results


def with_manifest(bundle, folder, change):
    """A copy whose manifest `change` has edited."""
    shutil.copytree(bundle.path, folder)
    record = json.loads((bundle.path / "manifest.json").read_text())
    change(record)
    Path(folder, "manifest.json").write_text(json.dumps(record))
    return Path(folder)


def with_ranges(bundle, folder, **ranges):
    def change(record):
        for port in (port for size in (record, *record.get("sizes", ())) for port in size["inputs"]):
            port["valid_range"] = ranges.get(port["name"])

    return with_manifest(bundle, folder, change)
