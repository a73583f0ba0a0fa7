"""Whether a model is precompiled, and whether it is large enough for an accelerator at all."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
from ai_edge_litert import schema_py_generated as schema
from click.testing import CliRunner
from harness.net import Net
from harness.tasks import TASK_MODELS

import edgekit
from edgekit.cli import main
from edgekit.coverage import compilers
from edgekit.planning import compiling
from edgekit.planning.request import ConvertRequest
from edgekit.planning.task_models import TaskConversion

qnn = pytest.mark.needs("onnxruntime-qnn")
ON_THE_NPU = {"target": "tflite", "accelerator": "qualcomm-htp", "precision": "fp16"}


def layer(side=8, channels=8):
    net = Net()
    return net.save(net.Relu(net.conv(net.input(1, channels, side, side), channels, channels)))


def profile(base="android-npu", text="[budget]\npackage_mb = 50"):
    Path("mine.toml").write_text(f'extends = "{base}"\n{text}')
    return "mine.toml"


def has_note(result, words):
    return any(words in note for note in result.notes)


@qnn
@pytest.mark.slow
@pytest.mark.parametrize(
    ("package_mb", "precompile", "why"),
    [(200, None, "since that fits"), (50, None, "over the package budget"), (200, True, "one chip, as asked")],
)
def test_the_budget_chooses_the_way_and_every_command_agrees(package_mb, precompile, why):
    options = {"device": profile(text=f"[budget]\npackage_mb = {package_mb}"), "precompile": precompile, **ON_THE_NPU}
    bundle, checked = edgekit.convert(layer(), simulate=0, **options), edgekit.check(layer(), **options)
    route, planned, precompiles = bundle.manifest.route, bundle.manifest.budget("package"), "fits" not in why
    assert (bool(route.precompiled), checked.routes[0].precompiled) == (precompiles, precompiles)
    assert route.compiler_release == ("2.51.0" if precompiles else None)
    assert has_note(bundle.manifest, why) and has_note(checked, why)
    libraries = "25.69 MB of libraries" if precompiles else "114.52 MB of libraries"
    assert has_note(bundle.manifest, libraries) and has_note(checked, libraries)
    assert not planned.lower_bound and (planned.used_bytes < 35e6) == precompiles
    assert checked.routes[0].budgets[0].used_bytes == pytest.approx(planned.used_bytes, abs=5000)
    sdk = edgekit.package(bundle.path, kind="android", golden=False)
    assert sdk.manifest.sizes[0].installed_bytes == planned.used_bytes
    shipped = {file.read_bytes() for file in (sdk.path / "src/main/assets").rglob("*.tflite")}
    assert (bundle.path / "model.tflite").read_bytes() in shipped and len(shipped) == 1 + precompiles


@qnn
@pytest.mark.slow
def test_a_precompiled_bundle_counts_the_fallback_that_ships_in_place_of_its_model():
    options = ON_THE_NPU | {"target": "ort"}
    bundle = edgekit.convert(layer(), device=profile(text="[budget]\npackage_mb = 80"), simulate=0, **options)
    assert bundle.manifest.route.precompiled and bundle.manifest.route.fallback.bundle
    sdk = edgekit.package(bundle.path, kind="android", golden=False).manifest
    assert sdk.sizes[0].installed_bytes == bundle.manifest.budget("package").used_bytes


@qnn
@pytest.mark.slow
def test_several_sizes_are_precompiled_into_one_file():
    net = Net()
    model = net.save(net.Relu(net.conv(net.input(1, 4, 8, 8, declared=[1, 4, "h", "w"]), 4, 8)))
    bundle = edgekit.convert(model, device=profile(), shape=["1x4x8x8", "1x4x6x12"], simulate=0, **ON_THE_NPU)
    manifest = edgekit.Bundle.open(bundle.path).manifest
    compiled = schema.ModelT.InitFromPackedBuf((bundle.path / manifest.route.precompiled).read_bytes(), 0)
    entries = {each.signatureKey.decode(): compiled.subgraphs[each.subgraphIndex] for each in compiled.signatureDefs}
    for size in manifest.sizes:
        graph = entries[size.entry]
        assert [compiled.operatorCodes[each.opcodeIndex].customCode for each in graph.operators] == [b"DISPATCH_OP"]
        assert tuple(graph.tensors[graph.inputs[0]].shape) == size.inputs[0].runtime.shape
    sdk = edgekit.package(bundle.path, kind="android", golden=False).manifest
    assert sdk.sizes[0].installed_bytes == manifest.budget("package").used_bytes


@qnn
@pytest.mark.slow
def test_a_model_that_fits_only_without_its_tasks_files_is_told_to_precompile(tmp_path):
    Path("large.json").write_bytes(bytes(3_000_000))
    task = replace(TASK_MODELS["detector"](tmp_path), files=[Path("large.json")])

    def convert_task(**options):
        device = profile(text="[budget]\npackage_mb = 122")
        request = ConvertRequest("detector", device=device, simulate=0, **ON_THE_NPU, **options)
        conversion = TaskConversion("detector", [], "detector", "detector", request, task)
        return conversion.make_bundles([(request.profiles[0], tmp_path)])[0]

    with pytest.raises(edgekit.RefusedError) as raised:
        convert_task()
    assert "so pass `--precompile`" in raised.value.hint
    assert convert_task(precompile=True).manifest.route.precompiled


def test_without_the_compiler_the_rejection_says_to_install_it(monkeypatch):
    monkeypatch.delenv("QAIRT_SDK_ROOT", raising=False)
    monkeypatch.setattr(compilers, "is_installed", lambda package: package != "onnxruntime-qnn")
    monkeypatch.setattr(compiling, "is_installed", compilers.is_installed)
    monkeypatch.setattr(compilers.platform, "system", lambda: "Linux")
    monkeypatch.setattr(compilers.platform, "machine", lambda: "x86_64")
    advice = "so install edgekit's extra `qnn`"
    manifest = edgekit.convert(layer(), device=profile(), target="tflite", precision="fp16").manifest
    assert manifest.route.accelerator == "gpu" and manifest.lost[0].reason.endswith(advice)
    assert edgekit.check(layer(), device=profile(), **ON_THE_NPU).routes[0].problem.endswith(advice)
    hopeless = edgekit.check(layer(), device=profile(text="[budget]\npackage_mb = 20"), **ON_THE_NPU)
    assert "precompiled" not in hopeless.routes[0].problem


def test_a_refusal_names_the_flags_that_forbid_precompiling():
    with pytest.raises(edgekit.RefusedError) as raised:
        edgekit.convert(layer(), device=profile(), rules_only=True, precompile=False, **ON_THE_NPU)
    assert re.search("about 31.* MB, so drop `--rules-only` and drop `--no-precompile`", raised.value.hint)


def convert(device, *flags):
    done = CliRunner().invoke(main, ["convert", str(layer()), "--device", device, "--rules-only", "-o", "out", *flags])
    assert done.exit_code == 0, done.output
    return edgekit.Bundle.open("out").manifest


def flags_in(text):
    return re.search(r"`(--accelerator \S+)`", text)[1].split()


def test_a_device_sends_a_small_model_to_the_cpu_and_says_how_to_overrule_that():
    manifest = convert("snapdragon-8-elite")
    assert manifest.route.accelerator == "cpu"
    passed_over = [each for each in manifest.lost if each.accelerator != "cpu"]
    assert {each.accelerator for each in passed_over} == {"qualcomm-htp", "gpu"}
    assert re.match(r"at 36,864 MACs .* too small to repay .* 114\.\d+ MB of libraries", passed_over[0].reason)
    assert convert("snapdragon-8-elite", *flags_in(passed_over[0].reason)).route.accelerator == "qualcomm-htp"


def test_a_profile_of_the_npu_itself_keeps_it_and_says_how_to_choose_the_cpu():
    manifest = convert(profile(text=""))
    (note,) = [note for note in manifest.notes if "too small to repay" in note]
    assert manifest.route.accelerator == "qualcomm-htp" and "36,864 MACs" in note and "MB of libraries" in note
    assert convert("mine.toml", *flags_in(note)).route.accelerator == "cpu"


def test_the_advice_to_use_the_cpu_names_the_flags_that_are_in_its_way():
    options = {"device": "android-npu", "rules_only": True}
    assert has_note(edgekit.check(layer(), precision="a16w8", **options), "cpu`, without `--target` and `--precision`")
    assert has_note(edgekit.check(layer(), precision="fp16", **options), "`--accelerator cpu` gives")
    assert edgekit.check(layer(), precision="fp16", accelerator="cpu", **options).routes


@pytest.mark.parametrize(
    ("device", "rules_only", "why"), [("android-npu", True, "`--rules-only`"), ("android-gpu", False, "no installed")]
)
def test_check_says_when_it_precompiles_nothing(device, rules_only, why):
    found = edgekit.check(layer(), device=device, precision="fp16", precompile=True, rules_only=rules_only)
    assert has_note(found, f"nothing was precompiled: {why}")


@pytest.mark.parametrize(
    ("options", "text", "keeps"),
    [
        ({}, "", False),
        ({"target": "tflite"}, "", True),
        ({"precision": "fp16"}, "", True),
        ({"precompile": False}, "", True),
        ({}, "[placement]\nmin_mac_share = 0.5", True),
        ({}, '[placement]\nsmall_models = "accelerator"', True),
    ],
)
def test_check_tells_when_the_order_of_the_routes_holds(options, text, keeps):
    device = profile("snapdragon-8-gen-3", text)
    found = edgekit.check(layer(), device=device, rules_only=True, require="full", **options)
    assert has_note(found, "tries the CPU first") != keeps and not found.failure


def test_a_large_model_keeps_the_npu():
    found = edgekit.check(layer(side=64, channels=24), device="snapdragon-8-gen-3", rules_only=True)
    assert not has_note(found, "too small")


def test_the_accelerator_still_takes_a_small_model_that_no_cpu_build_holds():
    routes = (("gpu", "fp16"), ("cpu", "a16w8"))  # the second needs samples
    text = "".join(f'[[routes]]\ntarget = "tflite"\naccelerator = "{on}"\nprecisions = ["{at}"]\n' for on, at in routes)
    assert convert(profile("pixel-9", text)).route.accelerator == "gpu"


def test_an_accelerator_that_the_profile_lacks_is_an_error():
    with pytest.raises(edgekit.InputError, match="has no ort route to gpu; it has qualcomm-htp, cpu"):
        edgekit.check(layer(), device="android-npu", target="ort", accelerator="gpu")
    with pytest.raises(edgekit.InputError, match="not a value of `--accelerator`"):
        edgekit.convert(layer(), device="android-npu", accelerator="tpu")
