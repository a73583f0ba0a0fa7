import re
import shutil
import sys
import venv
from importlib import metadata
from pathlib import Path

import pytest
from harness.bundles import small_bundle
from numpy.testing import assert_allclose
from packaging.requirements import Requirement
from sdk.support.apps import check_photo, check_stream
from sdk.support.building import PROGRAMS, code_block, facts, numbers, run_program
from sdk.support.models import (
    detector_bundle,
    echoes,
    move_boxes,
    photo_bundle,
    stream_bundle,
    turn_round,
    with_golden_boxes,
    with_manifest,
)

import edgekit


def site():
    return next(Path("clean").glob("lib/*/site-packages"))


def link_in(requirement):
    """With what it requires, from this environment, since tests have no network."""
    if (wanted := Requirement(requirement)).marker and not wanted.marker.evaluate({"extra": ""}):
        return
    found = metadata.distribution(wanted.name)
    assert wanted.specifier.contains(found.version, prereleases=True)
    new = [
        top for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"} if not (site() / top).exists()
    ]
    for top in new:
        (site() / top).symlink_to(found.locate_file(top))
    for each in (found.requires or ()) if new else ():
        link_in(each)


def clean_python(sdk, pip):
    """Of an environment that has only the wheel and what it declares."""
    venv.create("clean", symlinks=True)
    python, (wheel,) = Path("clean/bin/python").absolute(), sdk.glob("*.whl")
    if pip:
        run_program(
            sys.executable, "-m", "pip", "--python", python, "install", "--no-index", "--no-deps", "--no-compile", wheel
        )
    else:
        shutil.unpack_archive(wheel, site(), "zip")
    for requirement in metadata.Distribution.at(next(site().glob("*.dist-info"))).requires:
        link_in(requirement)
    return python


def test_the_wheel_runs_in_a_clean_environment():
    def raise_the_bars(record):
        record["golden"]["bars"] = dict.fromkeys(record["golden"]["bars"], 110)

    bundles = [bundle.path for bundle in (small_bundle(), photo_bundle(), stream_bundle())]
    wrong = with_manifest(photo_bundle(), "wrong", raise_the_bars)
    bundles += [
        f"{change.__name__}={with_golden_boxes(detector_bundle(), change.__name__, change)}"
        for change in (turn_round, move_boxes)
    ]
    bundles += [f"ranged={stream_bundle('ort', lengths=('2..9',)).path}"]
    sdk = edgekit.package(
        [*bundles, f"wrong={wrong}"], kind="python", name="all_sdk", version="3.1.4", output="sdk"
    ).path
    python = clean_python(sdk, pip=True)
    printed = facts(run_program(python, "-I", "-X", "utf8", PROGRAMS / "app.py", code_block(sdk, "python")))
    check_photo(printed, photo_bundle())
    check_stream(printed)
    assert (printed["version"], printed["importable"], printed["agreement"]) == ("3.1.4", "[]", "1.0")
    assert printed["odd size"] == "the model takes 1x2x3, or 1x5x3; not 1x7x3"
    assert printed["fractions"] == "`ids` is int64, which cannot hold these float64 values"
    assert printed["moved"].startswith("on the golden sample, it finds 0 of") and "turned" not in printed
    assert_allclose(numbers(printed["in range"]), echoes(3, 8)[1])
    assert "axis 1 of `chunk` from 2 to 9" in printed["out of range"]
    assert re.match(r"on the golden sample, `\w+` reaches", printed["wrong"])


@pytest.mark.needs("onnxruntime-qnn")
def test_every_runtime_passes_the_self_test_from_a_wheel():
    targets = ("ncnn", "mnn", "coreml", "ort", "openvino")
    bundles = [f"{target}={small_bundle(target).path}" for target in targets]
    bundles.append(f"npu={photo_bundle('ort', 'android-npu').path}")
    python = clean_python(edgekit.package(bundles, kind="python", name="every", output="sdk").path, pip=False)
    printed = run_program(python, "-I", "-m", "every")
    assert printed.count(": right, on cpu") == 6
    assert "android-npu on qualcomm-htp: No module named 'onnxruntime_qnn'" in printed

    link_in("onnxruntime-qnn")
    assert "Npu: right, on qualcomm-htp" in run_program(python, "-I", "-m", "every")
