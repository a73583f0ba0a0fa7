"""The release's SDK folders and Triton repository are packaged into again, and an app's calls still fit."""

import hashlib
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from release.comparing import assert_same_answer, lost_keys, lost_values, read_answers, read_files, read_json
from release.pin import SDKS, json_of, output_of, run_command

import edgekit

# By kind: the files that an app sees, and their public declarations.
C_DECLARATIONS = "include/*/models.h", r"^(?:bool|void|(?:extern )?const|size_t|\w+_\w+) [^;]+;|^#define \w+"
DECLARATIONS = {
    "android": (
        "src/main/java/**/*.kt",
        r"^ *(?:@JvmStatic\s+)?fun (?:run|prepare|reset|selfTest)\([^)]*\)(?:: [\w<>]+)?"
        r"|^ *(?:data |enum |abstract )?class \w+|^    val \w+: [\w<>]+",
    ),
    "swift": ("Sources/**/*.swift", r"public (?:static )?func [^{]+|public (?:final |static )?\w+ \w+"),
    "c": C_DECLARATIONS,
    "micro": C_DECLARATIONS,
}
APP = """
import sys
import numpy as np
from vision import Classifier, Detector, ModelError, Ranged, Stream

given, found = np.load("given.npz"), {}
model = Classifier(threads=2, processors=["cpu"], tier=None, unchecked=False, full_precision=True)
assert (model.status.processor, model.status.precision) == ("cpu", "int8") and model.status.tier
assert model.labels == ("cat", "dog", "\\u00c9lan")
assert model.self_test().sqnr_db > 10
found["classifier"] = model.run(given["image"])
prepared = Classifier.prepare(np.zeros((6, 9, 4), np.uint8))
assert prepared.input.shape == (1, 3, 8, 8) and prepared.region.scale_x > 0 < prepared.region.left

found["ranged"] = Ranged().run(image=given["batch"])
detections = Detector().run(given["corners"], given["scores"])
assert isinstance(detections, Detector.Outputs)
found |= {"boxes": detections.boxes, "num_detections": detections.num_detections}

stream = Stream()
first, second = stream.run(given["frame"]), stream.run(given["frame"])
stream.reset()
assert np.array_equal(stream.run(given["frame"]), first) and not np.allclose(first, second)

try:
    model.run(np.zeros((1, 3, 9, 9), np.float32))
except ModelError:
    np.savez("found.npz", **found)
assert "edgekit" not in sys.modules
"""


def list_declarations(folder, kind):
    files, pattern = DECLARATIONS[kind]
    text = "".join(file.read_text(encoding="utf-8") for file in folder.glob(files))
    return {" ".join(found.split()) for found in re.findall(pattern, text, re.MULTILINE)}


def package_again(sdks, kind):
    output_of(f"package {SDKS[kind]} -o {sdks / kind}")
    return sdks / kind


@pytest.mark.parametrize("kind", [*DECLARATIONS, "python"])
def test_packaging_again_replaces_the_release_s_files_and_leaves_the_user_s(sdks, kind):
    before = read_json(sdks / kind / "sdk.json")
    (sdks / kind / "notes.txt").write_text("mine")
    files = read_files(package_again(sdks, kind))

    after = read_json(sdks / kind / "sdk.json")
    assert lost_keys(before, after) == []
    assert lost_values({key: before[key] for key in ("kind", "name", "version", "models")}, after) == []
    assert files.pop("notes.txt") == b"mine"
    sums = {f"{hashlib.sha256(files[name]).hexdigest()}  {name}" for name in files.keys() - {"sdk.json", "SHA256SUMS"}}
    assert set(files["SHA256SUMS"].decode().splitlines()) == sums


@pytest.mark.parametrize("kind", DECLARATIONS)
def test_every_generated_call_is_still_declared(sdks, kind):
    before = list_declarations(sdks / kind, kind)
    assert all(any(name in each for each in before) for name in ("run(", "prepare("))
    assert before - list_declarations(package_again(sdks, kind), kind) == set()


def test_packaging_stops_at_a_file_that_was_edited(sdks):
    (sdks / "c/example.c").write_text("mine")
    before = read_files(sdks)
    done = run_command(f"package {SDKS['c']} -o sdks/c")
    assert (done.returncode, "example.c" in done.stderr) == (2, True)
    assert read_files(sdks) == before


@pytest.mark.needs_program("cc")
def test_the_release_s_c_programs_compile_with_today_s_headers(sdks):
    programs = [name.name for name in (sdks / "c").glob("*.c")]
    assert sorted(programs) == ["example.c", "self_test.c"]
    output_of(f"package {SDKS['c']} -o today")
    command = ["cc", "-fsyntax-only", "-Wall", "-Werror", "-Itoday/include", "-Itoday/include/classifier_sdk"]
    done = subprocess.run([*command, *(sdks / "c" / name for name in programs)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_an_app_s_python_calls_run_in_today_s_wheel(sdks):
    with zipfile.ZipFile(package_again(sdks, "python") / "vision-1.2.0-py3-none-any.whl") as wheel:
        wheel.extractall("site")
    names = ("tflite-int8", "ort-range", "ort-detector", "mnn-stream")
    classifier, ranged, detector, stream = (read_answers(name)[-1] for name in names)
    np.savez("given.npz", **classifier[0], batch=ranged[0]["image"], **detector[0], frame=stream[0]["frame"])
    for arguments in (["-c", APP], ["-m", "vision"]):
        environment = os.environ | {"PYTHONPATH": "site"}
        done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    with np.load("found.npz") as found:
        assert_same_answer({"logits": found["classifier"]}, classifier[1], "tflite-int8")
        assert_same_answer({"logits": found["ranged"]}, ranged[1], "ort-range")
        assert_same_answer({name: found[name] for name in detector[1]}, detector[1], "ort-detector")


def test_packaging_into_a_triton_repository_adds_versions_and_changes_no_file(sdks):
    before = read_files(sdks / "triton")
    printed = json_of(f"package {SDKS['triton']} -o sdks/triton")
    after = read_files(sdks / "triton")

    assert before.items() <= after.items()
    assert {name.rsplit("/", name.count("/") - 1)[0] for name in after.keys() - before} == {"native/2", "scripted/2"}
    assert [(each["name"], each["version"]) for each in printed["models"]] == [("native", 2), ("scripted", 2)]
    for model in ("native", "scripted"):
        first, second = (read_json(sdks / f"triton/{model}/{version}/edgekit.json") for version in (1, 2))
        assert lost_keys(first, second) == []
        assert all(first[key] == second[key] for key in ("backend", "max_batch_size", "source_sha256"))
    assert {"native/2/model.ort", "scripted/2/model.py", "scripted/2/requirements.txt"} <= after.keys()


def test_a_triton_repository_refuses_a_version_with_another_signature(sdks):
    before = read_files(sdks)
    with pytest.raises(edgekit.RefusedError):
        edgekit.package("scripted=bundles/ort-detector", kind="triton", output="sdks/triton")
    assert read_files(sdks) == before


@pytest.mark.sampled
@pytest.mark.parametrize("name", ["coreml", "tensorrt", "openvino-audio", "ncnn-sizes", "tflite-sizes"])
def test_the_other_bundles_become_wheels(stored, name):
    sdk = edgekit.package([f"bundles/{name}"], kind="python", name="app", version="2.0.0", output="wheel")
    assert [file.name for file in Path(sdk.path).glob("*.whl")] == ["app-2.0.0-py3-none-any.whl"]
    assert [tier.target for model in sdk.manifest.models for tier in model.tiers] == [name.split("-")[0]]
