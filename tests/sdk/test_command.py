import json
import keyword
import re
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from harness.bundles import small_bundle
from sdk.support.building import run_program
from sdk.support.models import photo_bundle, stream_bundle, with_manifest

import edgekit
from edgekit.bundle.folder import checksums
from edgekit.cli import main
from edgekit.sdk import naming
from edgekit.sdk.naming import Scope, camel, pascal, snake
from edgekit.sdk.rendering import c_text, markdown_code

NAMES = [
    "class",
    "Class",
    "in",
    "",
    "猫",
    "犬",
    "0",
    "a.b",
    "a/b",
    "a_b",
    "a b 2",
    "onnx::Conv_12",
    "é",
    "x" * 500,
    "x" * 501,
]


def package(*arguments):
    return CliRunner().invoke(main, ["package", *map(str, arguments)])


def for_profile(bundle, folder, **tables):
    return with_manifest(bundle, folder, lambda record: record["profile"].update(tables, name=folder))


@pytest.mark.parametrize("style", [snake, camel, pascal])
def test_any_names_become_distinct_identifiers(style):
    scope = Scope(style, naming.PYTHON)
    names = [scope.claim(name, "input") for name in NAMES]
    assert len({name.casefold() for name in names}) == len(NAMES)
    assert all(re.fullmatch("[A-Za-z][A-Za-z0-9_]{0,50}", name) and not keyword.iskeyword(name) for name in names)


def test_names_stay_text():
    assert c_text('é1 "??/\n') == r'"\303\2511 \042\077\077/\012"'
    assert not set("|<\n") & set(markdown_code("a|`<b>\n")) and markdown_code("`").count("`") == 2


@pytest.mark.parametrize(
    ("kind", "name", "expected"),
    [("android", "string", "StringModel"), ("python", "none", "NoneModel"), ("c", "shm", "shm_model")],
)
def test_a_model_never_hides_a_name_that_the_sdk_needs(kind, name, expected):
    bundle = small_bundle("ncnn").path
    sdk = edgekit.package(
        [f"{name}={bundle}", f"{name.upper()}={bundle}"], kind=kind, name="json", output="sdk"
    ).manifest
    assert sdk.name == "json_sdk" and sdk.models[0].name == expected != sdk.models[1].name


def test_the_command_prints_sizes_and_writes_the_same_bytes_again():
    first = package(small_bundle().path, photo_bundle().path, "--as", "android")
    assert first.exit_code == 0 and re.search(r"arm64-v8a +5.\d+ MB installed, 2.\d+ MB to download", first.stdout)
    again = package(small_bundle().path, photo_bundle().path, "--as", "android", "-o", "again", "--json")
    assert checksums(Path("out/small-sdk-android")) == checksums(Path("again"))
    models, _, runtime = json.loads(again.stdout)["sizes"][0]["parts"]
    assert models["installed_bytes"] == sum(
        (each.path / "model.tflite").stat().st_size for each in (small_bundle(), photo_bundle())
    )
    assert (models["download_basis"], runtime["download_basis"]) == ("measured", "predicted")


def test_models_that_fit_a_budget_alone_can_exceed_it_together():
    bundles = (small_bundle(), photo_bundle())
    room = max((bundle.path / "model.tflite").stat().st_size for bundle in bundles) + 100
    tight = {
        "platform": {"os": "android", "abi": "armeabi-v7a"},
        "budget": {"package_mb": room / 1e6},
        "runtime_mb": {"tflite": 0},
    }
    one, other = (for_profile(bundle, name, **tight) for bundle, name in zip(bundles, ("one", "other"), strict=True))
    assert package(one, "--as", "android", "--no-golden").exit_code == 0
    for arguments in ((one, other, "--no-golden"), (one,)):
        refused = package(*arguments, "--as", "android", "-o", "sdk")
        assert refused.exit_code == 1 and "on armeabi-v7a the SDK installs" in refused.stderr
        assert not Path("sdk").exists()


def test_tiers_share_the_files_that_they_have_in_common():
    twin = for_profile(small_bundle(), "twin")
    sdk = edgekit.package([small_bundle().path, twin, twin], kind="android", output="sdk")
    assert [tier.name for tier in sdk.manifest.models[0].tiers] == ["host", "twin"]
    assert len(list(Path("sdk/src/main/assets/small_sdk").iterdir())) == 2


def test_packaging_again_replaces_only_edgekit_s_own_unedited_files():
    edgekit.package([small_bundle().path, photo_bundle().path], kind="android", output="sdk")
    Path("sdk/src/main/mine.txt").write_text("mine")
    sdk = edgekit.package(small_bundle().path, kind="android", namespace="com.example", output="sdk")
    assert set(checksums(sdk.path)) == {*sdk.manifest.checksums, "sdk.json", "src/main/mine.txt"}
    assert not Path("sdk/src/main/java/edgekit").exists()
    Path("sdk/build.gradle.kts").write_text("edited")
    before = checksums(sdk.path)
    with pytest.raises(edgekit.InputError, match="was edited"):
        edgekit.package(small_bundle().path, kind="android", output="sdk")
    assert checksums(sdk.path) == before


def test_a_failure_while_files_move_leaves_the_earlier_sdk(monkeypatch):
    before, replace = checksums(edgekit.package(small_bundle().path, kind="android", output="sdk").path), Path.replace

    def failing(source, target):
        if source.name == "Photo.kt":
            raise OSError(28, "No space left on device")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", failing)
    with pytest.raises(edgekit.MachineError, match="No space"):
        edgekit.package(photo_bundle().path, kind="android", output="sdk")
    assert checksums(Path("sdk")) == before


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("small --as swift", "is a tflite bundle"),
        ("nowhere --as c", "does not exist"),
        ("small --as c -o small/sdk", "is inside the bundle"),
        ("small --as c -o .", "holds other files"),
        ("small --as python --version 1.0", "three numbers"),
        ("small --as android --namespace com.fun.app", "none of them a keyword"),
        ("small --as c --namespace com.example", "applies only to Android"),
        ("small --as python --fetch", "apply only to Android and C"),
        ("small --as c --libraries nowhere", "does not exist"),
        ("m=small m=photo --as c", "differ in their inputs or outputs"),
        ("small mcu --as c", "only some of these bundles"),
    ],
)
def test_bad_input_is_explained(arguments, complaint):
    shutil.copytree(small_bundle().path, "small")
    shutil.copytree(photo_bundle().path, "photo")
    for_profile(photo_bundle(), "mcu", platform={"os": "bare-metal"})
    result = package(*arguments.split())
    assert result.exit_code == 2 and complaint in result.stderr
    assert not Path("out").exists()


@pytest.mark.needs_program("sh")
def test_a_trimmed_runtime_keeps_the_operators_of_every_model():
    bundles = (small_bundle("ort"), stream_bundle("ort"), small_bundle("ncnn"), small_bundle())
    sdk = edgekit.package([bundle.path for bundle in bundles], kind="android", output="sdk")
    assert sdk.manifest.trim_scripts == ("trim/ncnn.sh", "trim/ort.sh", "trim/tflite.sh")
    for script in sdk.manifest.trim_scripts:
        run_program("sh", "-n", sdk.path / script)
    kept = Path("sdk/trim/required_operators.config").read_text()
    assert {"ArgMax", "ReduceSum"} <= set(re.split("[;,\n]", kept)) and "{" not in kept

    Path("src").mkdir()
    Path("src/CMakeLists.txt").write_text(
        "ncnn_add_layer(Convolution)\nncnn_add_layer(Convolution3D)\nncnn_add_layer(ArgMax OFF)\n"
    )
    fake = f'cmake() {{ echo "$@"; }}; ANDROID_NDK_HOME=ndk; . {sdk.path}/trim/ncnn.sh'
    assert re.findall(r"-DWITH_LAYER_(\w+)=OFF", run_program("sh", "-c", fake, sdk.path / "trim/ncnn.sh")) == [
        "convolution3d",
        "argmax",
    ]


def with_memory(bundle, folder, used_mb, limit_mb, profile):
    def change(record):
        record["profile"].update(name=profile, budget={"memory_mb": limit_mb})
        record["budgets"][1].update(used_bytes=used_mb * 10**6, lower_bound=False)

    return with_manifest(bundle, folder, change)


@pytest.mark.parametrize("kind", ["android", "python", "triton"])
def test_models_that_are_open_together_must_fit_the_memory_together(kind):
    one, other = with_memory(small_bundle(), "one", 60, 100, "a"), with_memory(photo_bundle(), "other", 50, 100, "a")
    refused = package(one, other, "--as", kind, "-o", "sdk")
    assert refused.exit_code == 1 and not Path("sdk").exists()
    assert "take 110 MB of memory (`small` 60 MB, `photo` 50 MB), over the 100 MB that `a`" in refused.stderr
    assert "--one-at-a-time" in refused.stderr
    assert package(one, other, "--as", kind, "-o", "sdk", "--one-at-a-time").exit_code == 0


def test_a_device_opens_only_one_tier_of_each_model():
    tiers = [with_memory(small_bundle(), name, mb, 2 * mb, name) for name, mb in (("low", 50), ("high", 500))]
    assert package(*tiers, with_memory(photo_bundle(), "p", 50, 100, "low"), "--as", "python").exit_code == 0
    refused = package(*tiers, with_memory(photo_bundle(), "q", 51, 1000, "high"), "--as", "python")
    assert refused.exit_code == 1 and "that `low` allows" in refused.stderr
