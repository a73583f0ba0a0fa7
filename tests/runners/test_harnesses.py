"""Both harnesses on this machine, and the native one's builds for others."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile
from harness.bundles import QUICK, small_bundle
from harness.cases import CASES, built
from harness.checks import assert_same, converted, original_outputs
from harness.command import edgekit_command
from harness.net import Net

import edgekit
from edgekit.benching.command import model_under_test
from edgekit.benching.measuring import measure
from edgekit.benching.method import parse_method
from edgekit.runners.devices.harness import HarnessOptions
from edgekit.runners.devices.properties import describe_device
from edgekit.runners.devices.session import DeviceSession
from edgekit.runners.native import SOURCES, Abi, build_harness, toolchain_for
from edgekit.runners.transports import connect
from edgekit.runtime.mapping import setup_of

NATIVE = ["tflite", "ort", "mnn", "ncnn", "openvino"]


def test_bench_prints_one_object_with_the_agreed_keys():
    done = edgekit_command("bench", small_bundle().path, "--runs", 50, "--threads", 2, "--harness", "python", "--json")
    found = json.loads(done.stdout)
    assert 0 < found["latency_ms"]["p50"] <= found["latency_ms"]["p90"] <= found["latency_ms"]["p99"]
    assert (found["latency_ms"]["runs"], found["threads"], found["energy_mj"]) == (50, 2, None)
    assert found["peak_memory_mb"] > 1 and found["energy_not_measured"]


@pytest.mark.parametrize("target", ["ort", "ncnn", "openvino"])
def test_the_python_harness_times_operators(target, libraries):
    found = edgekit.bench(small_bundle(target), harness="python", profile=True, **QUICK)
    assert found.golden.sqnr_db > 100 and any("Conv" in operator.type for operator in found.profile.operators)


@pytest.mark.parametrize("target", NATIVE)
def test_the_native_harness_times_operators_on_one_cpu(target, libraries):
    found = edgekit.bench(small_bundle(target), harness="native", libraries=libraries, profile=True, cpus="0", **QUICK)
    assert found.cpus == (0,) and any("Conv" in operator.type for operator in found.profile.operators)


@pytest.mark.parametrize("target", ["tflite", "ort", "mnn", "openvino"])
@pytest.mark.parametrize("name", list(CASES)[::12])
def test_the_native_harness_is_right_on_the_operator_table(name, target, libraries):
    net, outputs = built(name)
    bundle, sample = converted(net, outputs, target), net.sample()
    got = edgekit.run(bundle, sample, on="local", harness="native")
    assert_same(got, original_outputs("model.onnx", sample))


def test_a_bundle_for_a_phone_says_that_this_machines_cpu_ran():
    found = edgekit.bench(small_bundle(device="android-gpu", precision="fp16"), harness="python", **QUICK)
    assert (found.accelerator, found.arithmetic) == ("cpu", "fp32") and "in place of gpu" in found.notes[0]


@pytest.mark.parametrize("target", ["mnn", "ncnn"])
def test_a_silent_fall_back_to_the_cpu_fails(target, libraries):
    with pytest.raises(edgekit.RefusedError, match="gpu took none of the model"):
        edgekit.bench(small_bundle(target), accelerator="gpu", libraries=libraries, **QUICK)


@pytest.mark.parametrize("harness", ["native", "python"])
def test_litert_runs_on_the_gpu(vulkan, harness):
    net = Net()
    bundle = converted(net, net.Relu(net.conv(net.input(1, 4, 8, 8), 4, 8)), device="android-gpu")
    found = edgekit.bench(bundle, accelerator="gpu", harness=harness, **QUICK)
    assert (found.accelerator, found.accelerated_share) == ("gpu", 1)


@pytest.mark.needs("onnxruntime-qnn")
def test_qualcomms_provider_runs_natively_and_its_simulator_is_not_timed():
    import onnxruntime_qnn

    net = Net()
    model = net.save(net.Relu(net.conv(net.input(1, 4, 8, 8), 4, 8)))
    bundle = edgekit.convert(model, device="android-npu", target="ort", precision="fp16", rules_only=True)
    with pytest.raises(edgekit.MachineError, match="may not fetch"):
        edgekit.bench(bundle, accelerator="qualcomm-htp", harness="native")
    found = edgekit.bench(bundle, accelerator="qualcomm-htp", harness="native", libraries=onnxruntime_qnn.__path__)
    assert (found.accelerated_share, found.latency_ms) == (1, None) and 40 < found.golden.sqnr_db < 90


def test_core_ml_is_not_timed_in_the_interpreter():
    with pytest.raises(edgekit.MachineError, match="Core ML does not run on local"):
        edgekit.bench(small_bundle("coreml"))


def test_energy_comes_from_a_meter_that_follows_the_model(libraries, tmp_path):
    """The meter here shows 3 W more whenever the harness wants a CPU."""
    (tmp_path / "meter.py").write_text(f"""
import random, time
def busy(pid):
    try: return "(edgekit-harness) R" in open(f"/proc/{{pid}}/stat").read()
    except OSError: return False
while True:
    children = open("/proc/{os.getpid()}/task/{threading.get_native_id()}/children").read().split()
    print(1 + random.gauss(0, 0.01) + 3 * any(map(busy, children)), flush=True)
    time.sleep(0.02)
""")
    found = edgekit.bench(small_bundle(), harness="native", duration=4, meter=f"command:{sys.executable} meter.py")
    ms_a_run = found.power.seconds * 1e3 / found.latency_ms.runs
    assert found.energy_mj == pytest.approx(3 * ms_a_run, rel=0.2)


@pytest.mark.needs("ziglang")
@pytest.mark.parametrize(("machine", "code"), [("aarch64", "EM_AARCH64"), ("x86_64", "EM_X86_64")])
def test_the_android_executable_is_one_that_android_loads(machine, code):
    with build_harness(Abi("bionic", machine), remote=True).open("rb") as file:
        elf = ELFFile(file)
        (interpreter,) = elf.iter_segments("PT_INTERP")
        needed = [tag.needed for tag in elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")]
        assert (elf["e_machine"], elf["e_type"]) == (code, "ET_DYN")
        assert (interpreter.get_interp_name(), needed) == ("/system/bin/linker64", ["libc.so", "libdl.so"])
        assert {segment["p_align"] for segment in elf.iter_segments("PT_LOAD")} == {16384}


@pytest.mark.needs("ziglang")
def test_the_android_executable_runs_over_glibc_in_the_emulator(qemu, rigs, libraries, tmp_path):
    """No bionic is at hand, but this runs the hand-written start-up and declarations."""
    glibc, system = toolchain_for(Abi("glibc", "aarch64"), remote=True), rigs / "usr/aarch64-linux-gnu"
    (tmp_path / "init.c").write_text(
        "#include <errno.h>\n#include <stdlib.h>\nint *__errno(void) { return &errno; }\n"
        "void __libc_init(void *a, void *b, int (*run)(void)) { exit(run()); }"
    )
    glibc.run("-shared", "-fPIC", "-O2", "init.c", "-o", "libc.so")
    (tmp_path / "libdl.so").symlink_to(system / "lib/libdl.so.2")
    transport = connect(qemu)
    session = DeviceSession(transport, describe_device(transport), HarnessOptions("native", [libraries]))
    tested = model_under_test(small_bundle(), session.device, None)
    harness = session.harness_for(setup_of(tested.model, tested.folder, tested.engine))
    harness.command[:] = [str(system / "lib/ld-linux-aarch64.so.1"), str(build_harness(Abi("bionic", "aarch64"), True))]
    harness.environment["LD_LIBRARY_PATH"] += f":{tmp_path}:{system / 'lib'}"
    assert measure(session, tested, parse_method()).golden.sqnr_db > 100


@pytest.mark.parametrize(
    ("target", "flags", "message"),
    [
        ("ncnn", {"accelerator": "qualcomm-htp"}, "no accelerator `qualcomm-htp` for ncnn"),
        ("ort", {"arithmetic": "fp16"}, "follows from the model"),
        ("tflite", {"harness": "python", "profile": True}, "does not time its operators"),
        ("tflite", {"harness": "python:nowhere"}, "not a program"),
        ("tflite", {"libraries": "nowhere"}, "does not exist"),
    ],
)
def test_what_would_be_misreported_is_refused(target, flags, message):
    with pytest.raises(edgekit.InputError, match=message):
        edgekit.bench(small_bundle(target), **flags)


@pytest.mark.needs("ziglang")
def test_the_hand_laid_cxx_types_are_those_of_androids_library():
    """MNN's wheels use GNU's, so this checks LLVM's against the real thing."""
    zig, library = [sys.executable, "-m", "ziglang"], f"-I{SOURCES / 'library'}"
    here = Path(__file__).parent
    subprocess.run([*zig, "cc", "-O2", "-c", library, here / "llvm_types.c", "-o", "c.o"], check=True)
    subprocess.run([*zig, "c++", "-O2", "-w", here / "llvm_types.cpp", "c.o", "-o", "check"], check=True)
    printed = subprocess.run(["./check"], capture_output=True, text=True, check=True).stdout
    assert printed.splitlines() == ["x", "n" * 40, "called with short", f"called with {'l' * 40}", "1 alive", "0 alive"]
