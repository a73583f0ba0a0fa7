"""The release's bundles open whole, and every command takes them."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from release.comparing import assert_same_answer, lost_values, read_answers, read_files, read_json
from release.pin import BUNDLES, PROMPT, QUICKLY, json_of, output_of, run_command

import edgekit

EVERY_BUNDLE = [*BUNDLES, "tflite-fallback/fallback", "gguf"]
# Core ML is timed only on a Mac, TensorRT on a GPU, and a microcontroller nowhere.
TIMED_HERE = [name for name in BUNDLES if not name.startswith(("coreml", "tensorrt", "tflite-micro"))]
needs_llama_cpp = pytest.mark.needs_program("llama-server")


@pytest.mark.parametrize("name", EVERY_BUNDLE)
def test_every_key_of_a_manifest_is_read(stored, name):
    written = read_json(f"bundles/{name}/manifest.json")
    bundle = edgekit.open_bundle(f"bundles/{name}")
    assert isinstance(bundle, edgekit.LanguageBundle if name == "gguf" else edgekit.Bundle)
    assert isinstance(bundle, edgekit.LanguageBundle) == (name == "gguf")
    assert bundle.path.samefile(f"bundles/{name}")
    assert lost_values(written, bundle.manifest) == []
    assert lost_values(written, edgekit.inspect(bundle.path)) == []
    assert lost_values(written, json_of(f"inspect {bundle.path}")) == []
    assert written["target"] in output_of(f"inspect {bundle.path}")

    comparison = edgekit.inspect(bundle.path, bundle.path, fail_on="any")
    assert comparison.changes
    assert not comparison.failure


@pytest.mark.parametrize("name", ["ncnn-sizes", "gguf"])
def test_a_changed_model_file_is_noticed(stored_to_change, name):
    file = Path("bundles", name, read_json(f"bundles/{name}/manifest.json")["files"][0])
    file.write_bytes(file.read_bytes() + b" ")
    with pytest.raises(edgekit.InputError, match=file.name):
        edgekit.open_bundle(file.parent)


@pytest.mark.parametrize("name", BUNDLES)
def test_a_bundle_gives_the_release_s_answers(stored, name):
    for inputs, expected in read_answers(name):
        assert_same_answer(edgekit.run(f"bundles/{name}", inputs), expected, name)


def test_run_prepares_a_photo_as_the_samples_were(stored):
    """The golden input is the first sample that was held out, as the release prepared it."""
    golden = "bundles/ncnn-sizes/golden_input.npz"
    output_of(f"run bundles/ncnn-sizes {golden} -o expected.npz")
    photos = (edgekit.run("bundles/ncnn-sizes", photo, shape="1x3x8x8") for photo in sorted(Path("photos").iterdir()))
    with np.load("expected.npz") as expected:
        assert any(np.allclose(found["logits"], expected["logits"], atol=1e-4) for found in photos)


@pytest.mark.sampled
@pytest.mark.parametrize("name", TIMED_HERE)
def test_bench_passes_the_golden_check(stored, name):
    golden = json_of(f"bench bundles/{name} {QUICKLY}")["golden"]
    if name != "ort-detector":  # its rows are compared as sets, which gives no figure
        assert golden["sqnr_db"] >= min(read_json(f"bundles/{name}/manifest.json")["golden"]["bars"].values())


@pytest.mark.parametrize(("name", "output"), [("tflite-int8", "logits"), ("ort-detector", "boxes")])
def test_bench_fails_a_wrong_answer(stored_to_change, name, output):
    file, manifest = Path("bundles", name, "golden_output.npz"), read_json(f"bundles/{name}/manifest.json")
    with np.load(file) as archive:
        golden = dict(archive)
    np.savez(file, **golden | {output: 2 * golden[output]})
    manifest["checksums"][file.name] = hashlib.sha256(file.read_bytes()).hexdigest()
    file.with_name("manifest.json").write_text(json.dumps(manifest))
    done = run_command(f"bench bundles/{name} {QUICKLY}")
    assert (done.returncode, done.stdout) == (1, "")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tflite-int8", "tflite-sizes", "ort-range"])
def test_the_native_harness_passes_the_golden_check(stored, name):
    found = edgekit.bench(f"bundles/{name}", harness="native", duration="0.02s", meter="none", cool_down=0)
    assert found.harness == "native"
    assert found.golden.sqnr_db >= min(read_json(f"bundles/{name}/manifest.json")["golden"]["bars"].values())


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("ort-range", ""),
        ("tflite-int8", ""),
        ("openvino-audio", ""),
        pytest.param("gguf", "--prompt-tokens 8 --output-tokens 4", marks=needs_llama_cpp),
    ],
)
def test_saving_a_result_keeps_the_manifest_and_the_earlier_results(stored_to_change, name, flags):
    folder = Path("bundles", name)
    before = read_files(folder)
    output_of(f"bench {folder} {QUICKLY} {flags} --save")
    after = read_files(folder)

    written = json.loads(before.pop("manifest.json"))
    del written["checksums"]["report.html"], before["report.html"]
    assert lost_values(written, json.loads(after["manifest.json"])) == []
    assert before.items() <= after.items()
    results = [json.loads(content) for file, content in after.items() if file.startswith("bench/")]
    assert len(results) == 1 + sum(file.startswith("bench/") for file in before)
    page = after["report.html"].decode()
    for result in (*results, *filter(None, [written.get("measured")])):
        assert f"{result['latency_ms']['runs']:,}" in page


def test_a_deleted_result_is_left_out_by_the_next_save(stored_to_change):
    page = Path("bundles/ort-range/report.html")
    assert page.read_text(encoding="utf-8").count(" UTC") == 2  # each result is dated
    shutil.rmtree("bundles/ort-range/bench")
    edgekit.bench("bundles/ort-range", duration="0.02s", meter="none", cool_down=0, harness="python", save=True)
    assert page.read_text(encoding="utf-8").count(" UTC") == 1


def test_converting_again_replaces_a_bundle_and_keeps_its_signature(stored_to_change):
    shutil.copytree("bundles/tflite-fallback", "again")
    output_of(f"convert {BUNDLES['tflite-fallback']} -o again")
    assert read_files("again") != read_files("bundles/tflite-fallback")
    output_of("inspect bundles/tflite-fallback again --fail-on signature")


@needs_llama_cpp
def test_a_language_bundle_gives_the_release_s_answer(stored):
    assert json_of(f"run bundles/gguf '{PROMPT}' --output-tokens 1") == read_json("answers/gguf.json")


def test_a_language_bundle_is_not_packaged(stored):
    assert run_command("package bundles/gguf --as python").returncode == 2
