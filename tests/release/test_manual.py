"""What the release's manual shows still works: commands, flags, JSON keys, exit statuses, settings and Python calls."""

import inspect
import json
import logging
import pkgutil
import tomllib
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from release.comparing import STORED, lost_keys, lost_values, read_json
from release.pin import COMMANDS, json_of, list_flags, parse_command, run_command

import edgekit

INTERFACE = read_json(STORED / "interface.json")
# What the others print holds times, estimates or sentences, which may change.
SAME_VALUES = ("inspect-model", "devices-show", "run", "lab-runs", "lab-jobs")


def test_the_manual_s_command_lines_parse():
    for line in INTERFACE["lines"]:
        assert parse_command(line).command.name in line.split()[:2] or line == "devices"


def test_every_flag_takes_what_it_took():
    assert lost_values(INTERFACE["flags"], list_flags()) == []


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_prints_the_release_s_keys_and_exits_as_it_did(stored, name):
    before, done = read_json(f"printed/{name}.json"), run_command(f"{COMMANDS[name]} --json")
    assert done.returncode == before["exit_status"], done.stderr
    assert (lost_values if name in SAME_VALUES else lost_keys)(before["stdout"], json.loads(done.stdout)) == []


@pytest.mark.parametrize("module", INTERFACE["names"])
def test_every_public_name_is_there(module):
    imported = import_module(module)
    assert set(INTERFACE["names"][module]) <= set(imported.__all__)
    assert all(callable(getattr(imported, name)) for name in INTERFACE["names"][module])


@pytest.mark.parametrize("name", INTERFACE["functions"])
def test_a_public_function_takes_the_arguments_that_it_took(name):
    before, signature = INTERFACE["functions"][name], inspect.signature(pkgutil.resolve_name(name))
    signature.bind(**dict.fromkeys(before["required"]))
    signature.bind(**dict.fromkeys(before["keywords"]))
    assert list(signature.bind_partial(*before["positional"]).arguments) == before["positional"]


def test_the_built_in_profiles_keep_their_names_and_keys():
    profiles = json_of("devices")
    assert set(INTERFACE["profiles"]) <= {profile["name"] for profile in profiles}
    assert lost_values(profiles, edgekit.devices()) == []
    keys = read_json(STORED / "printed/devices-show.json")["stdout"].keys()
    assert all(keys <= profile.keys() for profile in profiles)


def test_every_key_of_a_profile_is_read(stored):
    written = tomllib.loads(Path("phone.toml").read_text(encoding="utf-8"))
    del written["extends"]
    assert lost_values([written], edgekit.devices("phone.toml")) == []


def test_probe_writes_a_profile():
    file = edgekit.probe("local", output="here.toml")
    assert json_of(f"devices show {file}")["routes"]


def test_a_settings_file_completes_the_command(stored, monkeypatch):
    monkeypatch.chdir("project")
    printed = json_of("convert")
    assert Path(printed["path"]).samefile("app/assets/classifier")
    expected = {"target": "tflite", "precision": "fp32", "profile": {"name": "android-cpu"}, "labels": "labels.txt"}
    expected["inputs"] = [{"name": "image", "dtype": "uint8", "shape": [1, 8, 8, 3]}]
    expected["preprocessing"] = {"resize": "letterbox", "built_in": {"mean": [0.5, 0.4, 0.3]}}
    assert lost_values(expected, printed) == []


def test_the_manual_s_python_example(capfd, caplog):
    with caplog.at_level(logging.INFO, "edgekit"):
        bundle = edgekit.convert("example:digits", device="android-npu", output="out/digits")
    assert (bundle.path, bundle.manifest.target) == (Path("out/digits"), "tflite")
    assert "dB SQNR" in str(bundle.manifest.accuracy)
    assert edgekit.run(bundle, {"image": np.zeros((1, 1, 8, 8), np.float32)})["logits"].shape == (1, 10)
    assert any(record.name.startswith("edgekit") for record in caplog.records)
    assert capfd.readouterr().out == ""


def test_convert_takes_python_values_and_several_devices(stored):
    def count_right(outputs, expected):
        return sum(run["logits"].argmax() == label for run, label in zip(outputs, expected, strict=True)) / len(outputs)

    images = np.random.default_rng(0).random((4, 1, 3, 8, 8), np.float32)
    bundles = edgekit.convert(
        "models/classifier.onnx",
        device=["android-cpu", "raspberry-pi-5"],
        output="both",
        target="tflite",
        precision="fp32",
        samples=({"image": image} for image in images),
        labels=[0, 1, 2, 0],
        metric=count_right,
        max_drop="2%",
        class_names=["a", "b", "c"],
        rules_only=True,
    )
    assert [bundle.path for bundle in bundles] == [Path("both/android-cpu"), Path("both/raspberry-pi-5")]
    metric = bundles[0].manifest.accuracy.metric
    assert (metric.name, metric.converted, metric.max_drop) == ("count_right", metric.original, 0.02)


def test_results_have_their_json_keys_as_attributes(stored):
    report = edgekit.check("models/detector.onnx", device="phone.toml", precision="fp16", require="full")
    assert report.failure
    assert lost_values(json.loads(run_command(f"{COMMANDS['check-not-full']} --json").stdout), report) == []

    summary = edgekit.inspect("models/classifier.onnx", shape="1x3x8x8")
    assert lost_values(read_json("printed/inspect-model.json")["stdout"], summary) == []

    comparison = edgekit.inspect("bundles/tflite-sizes", "bundles/tflite-fallback", fail_on="signature")
    assert "signature" in comparison.failure
    assert "signature" in {change.worse for change in comparison.changes}

    sdk = edgekit.package(["bundles/ncnn-sizes"], kind="c", golden=False)
    assert lost_values(read_json(sdk.path / "sdk.json"), sdk.manifest) == []


def test_each_failure_has_its_exception_and_status(stored):
    with pytest.raises(edgekit.RefusedError) as refused:
        edgekit.convert(
            "models/classifier.onnx", device="tiny.toml", shape="1x3x8x8", precision="fp32", target="tflite"
        )
    with pytest.raises(edgekit.InputError) as bad_input:
        edgekit.open_bundle("photos")
    assert refused.value.hint
    assert bad_input.value.hint
    kinds = edgekit.RefusedError, edgekit.InputError, edgekit.MachineError
    assert [kind.exit_status for kind in kinds if issubclass(kind, edgekit.EdgekitError)] == [1, 2, 3]
    assert run_command("convert --no-such-flag").returncode == 2
