import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from harness.net import Net

from edgekit.cli import main

SETTINGS = """
model = "models/a.onnx"
device = "phone.toml"
output = "built/a"
precision = "fp32"
min-sqnr = 35
shape = { x = [2, 5] }
"""


@pytest.fixture(autouse=True)
def project():
    for folder in ("models", "app"):
        Path(folder).mkdir()
    for name in "ab":
        net = Net()
        net.save(net.Tanh(net.input(1, declared=["n", 5])), f"models/{name}.onnx")
    Path("phone.toml").write_text('extends = "android-npu"')


def convert(*arguments):
    return json.loads(CliRunner().invoke(main, ["convert", "--json", *arguments]).stdout)


@pytest.mark.parametrize(("file", "header"), [("edgekit.toml", ""), ("pyproject.toml", "[tool.edgekit]")])
def test_settings_are_found_from_a_subfolder_with_paths_relative_to_their_file(file, header, monkeypatch):
    Path(file).write_text(header + SETTINGS)
    monkeypatch.chdir("app")
    made = convert()
    assert (Path(made["path"]), made["profile"]["name"], made["precision"]) == (Path("../built/a"), "phone", "fp32")
    assert made["inputs"][0]["shape"] == [2, 5]


def test_flags_win():
    Path("edgekit.toml").write_text(SETTINGS)
    made = convert("--precision", "auto", "--shape", "3x5")
    assert (made["precision"], made["accuracy"]["min_sqnr_db"], made["inputs"][0]["shape"]) == ("fp16", 35, [3, 5])


def test_what_describes_one_model_is_not_applied_to_another():
    Path("edgekit.toml").write_text(SETTINGS)
    other, same = convert("models/b.onnx"), convert("./models/a.onnx")
    assert (Path(other["path"]), other["inputs"][0]["shape"], other["precision"]) == (
        Path("out/b-phone"),
        [1, 5],
        "fp32",
    )
    assert same["inputs"][0]["shape"] == [2, 5]


def test_a_misspelt_key_is_pointed_at():
    Path("edgekit.toml").write_text('model = "models/a.onnx"\ndevise = "host"')
    made = convert()
    assert made["error"].endswith("edgekit.toml:2: unknown key `devise`")
    assert made["hint"] == "did you mean `device`?"


def test_a_file_that_names_no_model_describes_none():
    Path("edgekit.toml").write_text('device = "host"\ntarget = "auto"\nshape = "2x5"')
    assert convert("models/a.onnx")["inputs"][0]["shape"] == [1, 5]
