"""Real bundles, through a real adb server and adbd, a real sshd, and qemu."""

import logging
import sys
import tomllib

import pytest
from harness.bundles import QUICK, golden, small_bundle
from harness.checks import assert_same

import edgekit

pytestmark = pytest.mark.needs("ziglang")


@pytest.mark.parametrize("target", ["tflite", "ort", "mnn", "ncnn", "openvino"])
def test_each_runtime_is_measured_on_a_phone(phone, target, libraries):
    found = edgekit.bench(small_bundle(target), on="adb", libraries=libraries, **QUICK)
    assert (found.device.name, found.device.os, found.device.model) == (phone.on, "android", "Rig Phone")
    assert (found.harness, found.latency_ms.runs, found.golden.agreement) == ("native", 20, 1)
    assert found.golden.sqnr_db > 100 and found.peak_memory_mb > 1


def test_only_what_changed_is_pushed_again(device, caplog):
    def pushes(bundle):
        caplog.clear()
        with caplog.at_level(logging.INFO, "edgekit"):
            assert edgekit.bench(bundle, on=device.on, **QUICK).golden.sqnr_db > 50
        return sum(message.startswith("Pushing") for message in caplog.messages)

    first, second = small_bundle(), small_bundle(precision="fp16")
    assert [pushes(first), pushes(first), pushes(second)] == [3, 0, 1]


def test_run_gives_the_originals_outputs_on_a_device(device):
    inputs, outputs = golden(small_bundle())
    assert_same(edgekit.run(small_bundle(), inputs, on=device.on), outputs)


def test_a_board_with_python_needs_no_compiler(board):
    found = edgekit.bench(small_bundle("ncnn"), on=board.on, harness=f"python:{sys.executable}", **QUICK)
    assert (found.harness, found.device.os) == ("python", "linux") and found.golden.sqnr_db > 100


def test_a_board_without_the_wheel_says_what_to_install(board):
    with pytest.raises(edgekit.MachineError, match="lacks ncnn") as caught:
        edgekit.bench(small_bundle("ncnn"), on=board.on, harness="python:/bin/false", **QUICK)
    assert "--harness python:PATH" in caught.value.hint


@pytest.mark.parametrize("target", ["tflite", "ort", "mnn"])
def test_the_arm64_harness_is_right_in_the_emulator_and_shows_no_timings(qemu, target, libraries):
    found = edgekit.bench(small_bundle(target), on=qemu, libraries=libraries)
    assert (found.device.machine, found.golden.agreement) == ("aarch64", 1) and found.golden.sqnr_db > 100
    assert (found.latency_ms, found.load_ms, found.peak_memory_mb, found.energy_mj) == (None,) * 4


def test_arms_fp16_arithmetic_shows_in_the_emulator(qemu, libraries):
    found = edgekit.bench(small_bundle("mnn", precision="fp16"), on=qemu, libraries=libraries, arithmetic="fp16")
    assert 40 < found.golden.sqnr_db < 66
    assert edgekit.bench(small_bundle("mnn", precision="fp16"), on=qemu, libraries=libraries).golden.sqnr_db > 66


def test_probe_writes_a_profile_that_converts(phone):
    phone.set_properties(
        {
            "ro.build.version.release": "14",
            "ro.product.model": 'A "b" #c',
            "ro.soc.model": "SM8550",
            "ro.product.cpu.abi": "arm64-v8a",
        }
    )
    file = edgekit.probe(phone.on)
    assert (file.name, tomllib.loads(file.read_text())["extends"]) == ("a-b-c.toml", "snapdragon-8-gen-2")
    (profile,) = edgekit.devices(file)
    assert (profile.description, profile.platform.soc_model, profile.platform.os_version) == ('A "b" #c', 43, 14)
    assert small_bundle(device=file, precision="fp16").manifest.route.accelerator == "qualcomm-htp"
    with pytest.raises(edgekit.InputError, match="exists"):
        edgekit.probe(phone.on)


def test_a_phone_that_lacks_the_accelerator_fails_and_is_not_timed_on_its_cpu(phone):
    bundle = small_bundle(device="android-gpu", precision="fp16")
    with pytest.raises(edgekit.RefusedError, match="does not run on gpu"):
        edgekit.bench(bundle, on=phone.on, **QUICK)
    assert edgekit.bench(bundle, on=phone.on, accelerator="cpu", **QUICK).accelerator == "cpu"


def test_a_phone_on_its_charger_reports_no_energy(phone):
    gauge = {"current_now": 300000, "voltage_now": 4000000, "status": "Charging", "capacity": 81}
    phone.write_sensors({f"power_supply/battery/{name}": value for name, value in gauge.items()})
    found = edgekit.bench(small_bundle(), on=phone.on, duration=0.1)
    assert found.energy_mj is None and "USB power" in found.energy_not_measured
    assert found.conditions.battery_percent == 81


def test_a_sustained_run_follows_the_phones_sensors(phone):
    phone.write_sensors({"thermal/thermal_zone0/type": "cpu-1-0", "thermal/thermal_zone0/temp": 71500})
    phone.script("dumpsys", '[ "$1" = thermalservice ] && echo "Thermal Status: 2"')
    found = edgekit.bench(small_bundle(), on=phone.on, sustained="4s", cool_down=0.1)
    assert {window.temperature_c for window in found.sustained.windows} - {None} == {71.5}
    assert (found.sustained.throttling_sign, found.conditions.cooled) == ("thermal status 2", False)
