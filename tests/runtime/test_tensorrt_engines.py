"""Building, caching and running engines. The harness is real; the GPU and TensorRT are the stand-ins in `gpu/`."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from harness.bundles import QUICK, golden, small_bundle
from harness.checks import assert_same, original_outputs
from harness.command import edgekit_command
from harness.net import Net

import edgekit

pytestmark = pytest.mark.needs_program("cc")


class Jetson:
    def __init__(self, folder):
        self.folder = shutil.copytree(Path(__file__).with_name("gpu"), folder)
        subprocess.run(["cc", "-shared", "-fPIC", "libcuda.c", "-o", "libcuda.so.1"], cwd=folder, check=True)

    def harness(self, **settings):
        """A Python that has them."""
        settings = {"GPU": "8 Orin", "LD_LIBRARY_PATH": self.folder, "EDGEKIT_CACHE": self.folder} | settings
        exports = " ".join(f"{name}='{value}'" for name, value in settings.items() if value)
        python = self.folder / "python"
        python.write_text(f'#!/bin/sh\n{exports} PYTHONPATH="{self.folder}:$PYTHONPATH" exec {sys.executable} "$@"\n')
        python.chmod(0o755)
        return f"python:{python}"

    def run(self, bundle, inputs=None, **settings):
        return edgekit.run(bundle, inputs or golden(bundle)[0], on="local", harness=self.harness(**settings))

    @property
    def builds(self):
        return (self.folder / "builds.txt").read_text().count("built")

    @property
    def engines(self):
        return sorted(self.folder.glob("engines/[!.]*/model.engine"))


@pytest.fixture
def jetson(tmp_path):
    return Jetson(tmp_path / "jetson")


def test_bench_builds_once_and_names_what_ran(jetson):
    bundle = small_bundle("tensorrt", "jetson-orin-nano", "fp16")
    found = edgekit.bench(bundle, harness=jetson.harness(), profile=True, **QUICK)
    assert (found.runtime, found.accelerator, found.arithmetic) == ("TensorRT 10.3.0 on Orin", "gpu", "fp16")
    assert (found.threads, found.latency_ms.runs, jetson.builds) == (None, 20, 1) and found.golden.sqnr_db > 50
    assert [(layer.name, layer.ms) for layer in found.profile.operators] == [("conv0 + relu1", 0.25)]


def test_a_board_builds_and_keeps_its_own_engine(jetson, board):
    inputs, outputs = golden(bundle := small_bundle("tensorrt"))
    assert_same(edgekit.run(bundle, inputs, on=board.on, harness=jetson.harness()), outputs)
    assert edgekit.bench(bundle, on=board.on, harness=jetson.harness(), **QUICK).runtime.startswith("TensorRT")
    assert jetson.builds == 1


@pytest.mark.slow
def test_no_other_model_release_or_gpu_gets_the_same_engine(jetson):
    for settings in ({}, {"RELEASE": "10.7.0"}, {"GPU": "16 Orin"}, {"GPU": "8 Thor"}):
        jetson.run(small_bundle("tensorrt"), **settings)
    jetson.run(small_bundle("tensorrt", "jetson-orin-nano", "fp16"))
    assert jetson.builds == len(jetson.engines) == 5


@pytest.mark.slow
def test_each_size_has_an_engine_of_its_own(jetson):
    net = Net()
    file = net.save(net.conv(net.input(1, 3, 4, 4, declared=(1, 3, 4, "w")), 3, 5))
    bundle = edgekit.convert(file, device="host", target="tensorrt", shape=["x=1x3x4x4", "x=1x3x4x9"])
    for width in (4, 9):
        sample = {"x": net.rng.standard_normal((1, 3, 4, width), np.float32)}
        assert_same(jetson.run(bundle, sample), original_outputs(file, sample))
    assert len(jetson.engines) == 2


@pytest.mark.slow
def test_a_failed_build_leaves_no_engine_and_a_damaged_one_is_replaced(jetson):
    bundle = small_bundle("tensorrt")
    with pytest.raises(edgekit.RefusedError, match="`conv0`: no such layer"):
        jetson.run(bundle, BUILD="refuse")
    with pytest.raises(edgekit.MachineError, match="crashed"):
        jetson.run(bundle, BUILD="crash")
    assert not jetson.engines
    jetson.run(bundle)
    (engine,) = jetson.engines
    engine.write_bytes(engine.read_bytes()[:-100])
    assert_same(jetson.run(bundle), golden(bundle)[1])


@pytest.mark.parametrize(("settings", "message"), [({"GPU": ""}, "no NVIDIA GPU"), ({"RELEASE": "8.6.2"}, "too old")])
def test_a_machine_that_cannot_run_it_says_why(jetson, settings, message):
    with pytest.raises(edgekit.MachineError, match=message):
        edgekit.bench(small_bundle("tensorrt"), harness=jetson.harness(**settings), **QUICK)


def test_a_wheel_builds_its_engine_or_falls_back_on_the_cpu(jetson):
    bundle = small_bundle("tensorrt", "jetson-orin-nano", "fp16")
    sdk = edgekit.package(bundle.path, kind="python", name="seeing", output="sdk").path
    shutil.unpack_archive(next(sdk.glob("*.whl")), jetson.folder, "zip")
    assert "| ort runtime" in (sdk / "README.md").read_text()

    def self_test(**settings):
        python = jetson.harness(**settings).removeprefix("python:")
        return subprocess.run([python, "-m", "seeing"], capture_output=True, text=True, check=True).stdout

    assert "right, on gpu" in self_test() and "right, on gpu" in self_test() and jetson.builds == 1
    assert "right, on cpu" in self_test(LD_LIBRARY_PATH=None)
    with pytest.raises(edgekit.InputError, match="cannot run") as refusal:
        edgekit.package(bundle.path, kind="c", output="c")
    assert "--as python" in refusal.value.hint


def test_the_cpu_is_never_passed_off_as_tensorrt(jetson):
    bundle = small_bundle("tensorrt")
    (jetson.folder / "tensorrt.py").write_text("raise ImportError('libnvinfer.so.10')")
    with pytest.raises(edgekit.MachineError, match="TensorRT is not installed"):
        edgekit.bench(bundle, harness=jetson.harness(), **QUICK)
    for flags in ({"accelerator": "cpu"}, {"harness": "native"}, {"threads": 2}, {"arithmetic": "fp16"}):
        with pytest.raises(edgekit.InputError, match=r"(?i)tensorrt"):
            edgekit.bench(bundle, **flags)
    done = edgekit_command("run", bundle.path, bundle.path / "golden_input.npz", "-o", "out.npz")
    assert done.returncode == 0 and "note: this ran in ONNX Runtime on the CPU, not in TensorRT" in done.stderr
