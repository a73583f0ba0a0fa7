import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from harness.net import Net

import edgekit


def convert(output="bundle", model="example:digits", **options):
    return edgekit.convert(model, device="android-npu", output=output, **options)


def contents(folder="bundle"):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def test_the_manifest_has_the_fixed_keys_and_the_golden_sample_holds():
    bundle = convert(precision="fp16")
    manifest = json.loads((bundle.path / "manifest.json").read_text())
    image = {"name": "image", "dtype": "float32", "shape": [1, 1, 8, 8]}
    assert (manifest["format_version"], manifest["files"]) == (1, ["model.tflite"])
    assert manifest["inputs"] == [{**image, "runtime": image}]
    assert {"manifest.json", *manifest["checksums"]} == {path.name for path in bundle.path.iterdir()}
    got = edgekit.run("bundle", "bundle/golden_input.npz")["logits"]
    np.testing.assert_allclose(got, np.load("bundle/golden_output.npz")["logits"], atol=0.02)


def test_the_example_really_reads_digits():
    bundle = convert()
    samples = sorted(Path(edgekit.__file__).with_name("source").glob("examples/digits/samples/*.npz"))
    right = [edgekit.run(bundle, file)["logits"].argmax() == np.load(file)["label"] for file in samples]
    assert sum(right) >= 19


def test_an_earlier_bundle_is_replaced_whole_and_litter_stays():
    convert()
    Path("bundle/.DS_Store").write_text("")
    convert(target="ort")
    assert not Path("bundle/model.tflite").exists()
    assert Path("bundle/.DS_Store").exists()
    assert edgekit.Bundle.open("bundle").manifest.target == "ort"


@pytest.mark.parametrize("earlier_bundle", [False, True])
@pytest.mark.parametrize("name", ["notes.txt", "deep/manifest.json"])
def test_a_folder_with_other_files_is_left_alone(earlier_bundle, name):
    if earlier_bundle:
        convert()
    Path("bundle", name).parent.mkdir(parents=True, exist_ok=True)
    Path("bundle", name).write_text("mine")
    before = contents()
    with pytest.raises(edgekit.InputError, match=f"holds other files, such as `{name}`"):
        convert()
    assert contents() == before


def test_inputs_are_never_written_over():
    convert(target="ort")
    shutil.copy("bundle/golden_input.npz", "in.npz")
    before = contents(".")
    with pytest.raises(edgekit.InputError, match="would be replaced"):
        convert(model="bundle/model.onnx")
    with pytest.raises(edgekit.InputError, match="is a file, not a folder"):
        convert(output="in.npz")
    for output in ("in.npz", "bundle/golden_output.npz"):
        with pytest.raises(edgekit.InputError, match="would change the input"):
            edgekit.run("bundle", "in.npz", output=output)
    assert contents(".") == before


@pytest.mark.parametrize("moves_allowed", [0, 3, 7, 9])
def test_an_interrupt_while_swapping_restores_the_earlier_bundle(monkeypatch, moves_allowed):
    convert()
    before, real, moves = contents(), Path.replace, iter(range(99))

    def replace(source, target):
        if next(moves) == moves_allowed:
            raise KeyboardInterrupt
        return real(source, target)

    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(KeyboardInterrupt):
        convert(target="ort")
    assert contents() == before


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("model.tflite", lambda old: old[:-1], "has changed"),
        ("manifest.json", lambda old: old[:99], "is damaged"),
        ("manifest.json", lambda old: old.replace(b'"format_version": 1', b'"format_version": 3'), "upgrade edgekit"),
        ("manifest.json", lambda old: old.replace(b'"model.tflite"', b'"../model.tflite"'), "outside itself"),
    ],
)
def test_a_damaged_bundle_is_not_run(file, change, cause):
    path = convert().path / file
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(edgekit.InputError, match=cause):
        edgekit.run("bundle", "bundle/golden_input.npz")


def test_names_stay_text_in_the_report_and_in_saved_arrays():
    net = Net()
    file = net.save(net.Neg(net.input(2, name="file"), outputs=["<script>alert(1)</script>"]))
    page = (convert(model=file).path / "report.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;" in page
    edgekit.run("bundle", "bundle/golden_input.npz", output="new/out.npz")
    assert list(np.load("new/out.npz")) == ["<script>alert(1)</script>"]


@pytest.mark.parametrize(("target", "dtype", "value"), [("tflite", "int32", 2**40), ("ncnn", "float32", 2**24 + 1)])
def test_an_integer_too_wide_for_the_runtime_is_an_error_and_not_wrapped(target, dtype, value):
    net = Net()
    bundle = edgekit.convert(net.save(net.Add(net.integers(2), 1)), device="host", target=target)
    assert f"the runtime takes `x` as {dtype}" in bundle.manifest.notes
    with pytest.raises(edgekit.InputError, match=f"beyond {dtype}"):
        edgekit.run(bundle, {"x": np.array([1, value])})


def test_a_manifest_whose_keys_contradict_each_other_is_named_as_the_cause():
    bundle = convert(precision="fp16")
    text = (bundle.path / "manifest.json").read_text()
    port = json.loads(text)["inputs"][0]
    for edit in (
        {"files": []},
        {"inputs": []},
        {"inputs": [port | {"dtype": "float33"}]},
        {"inputs": [port | {"shape": [1, 1, 8, 9]}]},
        {"inputs": [port | {"runtime": port["runtime"] | {"perm": [0, 0, 1, 2]}}]},
        {"states": [{"output": "logits", "input": "h"}]},
        {"detections": {"count": "rows", "most": 1, "axes": {}}},
        {"budgets": []},
        {"profile": {}},
        {"precision": "int3"},
    ):
        (bundle.path / "manifest.json").write_text(json.dumps(json.loads(text) | edit))
        with pytest.raises(edgekit.InputError, match=r"manifest\.json` is damaged"):
            edgekit.run("bundle", "bundle/golden_input.npz")
    for edit in ({"tools": {}}, {"profile": {"name": "mine", "budget": {"memory_mb": "lots"}}}):
        (bundle.path / "manifest.json").write_text(json.dumps(json.loads(text) | edit))
        with pytest.raises(edgekit.InputError, match=r"manifest\.json` is damaged"):
            edgekit.package("bundle", kind="python")
