"""The memory of a build for the CPU, which the check's own process measures."""

import re
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from harness.net import Net

import edgekit
from edgekit.runners import local
from edgekit.runners.local import MeasuringRunner, Usage
from edgekit.targets import tflite
from edgekit.targets.description import MemoryDemands

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the harness reads memory from /proc")

STEPS, HIDDEN = 40, 256  # 1 MB of recurrent weights, which LiteRT packs again for each step


@pytest.fixture(autouse=True)
def _own_locks(tmp_path, monkeypatch):
    """Or these would queue with other tests' jobs on `local`."""
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


def recurrent(steps=STEPS):
    net = Net()
    x = net.input(STEPS, 1, 8, declared=(steps, 1, 8))
    weights = net.weight(1, 4 * HIDDEN, 8), net.weight(1, 4 * HIDDEN, HIDDEN, scale=0.03)
    return net.save(net.LSTM(x, *weights, hidden_size=HIDDEN))


def convert(model, memory_mb=None, target="tflite", **options):
    Path("pc.toml").write_text('extends = "host"\n' + f"[budget]\nmemory_mb = {memory_mb}" * bool(memory_mb))
    return edgekit.convert(model, device="pc.toml", target=target, precision="fp32", **options)


def stated_mb(bundle):
    return bundle.manifest.budget("memory").used_bytes / 1e6


def peak_mb(bundle, **options):
    return edgekit.bench(bundle.path, runs=3, meter="none", **options).peak_memory_mb


def predict(monkeypatch, size):
    monkeypatch.setattr(tflite, "DESCRIPTION", replace(tflite.DESCRIPTION, bytes_per_demand=MemoryDemands(size)))


@pytest.mark.parametrize(
    "target",
    [
        "tflite",
        pytest.param("tflite", marks=pytest.mark.real_children, id="tflite-spawned"),
        *(pytest.param(target, marks=pytest.mark.sampled) for target in ("ncnn", "mnn", "ort", "openvino")),
    ],
)
def test_the_manifest_gives_what_bench_measures(target):
    bundle = convert(recurrent(), target=target)
    assert 0.9 * (peak := peak_mb(bundle)) <= stated_mb(bundle) <= 1.1 * peak + 6
    assert [term.basis for term in bundle.manifest.budget("memory").terms] == ["predicted"] * 3 + ["measured"]


def test_a_budget_that_only_the_prediction_meets_is_refused_and_the_suggested_one_holds(monkeypatch):
    predict(monkeypatch, 20e6)
    with pytest.raises(edgekit.RefusedError, match="over the budget of 30 MB") as raised:
        convert(recurrent(), 30)
    suggested = float(re.search(r"`memory_mb = ([\d.]+)`", raised.value.hint)[1])
    assert 50 < stated_mb(convert(recurrent(), suggested)) < suggested < 70


def test_a_budget_that_only_the_prediction_breaks_is_met(monkeypatch):
    predict(monkeypatch, 500e6)
    assert stated_mb(convert(recurrent(), 70)) < 70


def test_the_largest_of_several_sizes_counts():
    shapes = ["4x1x8", f"{STEPS}x1x8"]
    bundle = convert(recurrent("steps"), shape=shapes)
    assert 0.9 * (peak := peak_mb(bundle, shape=shapes[1])) <= stated_mb(bundle) <= 1.3 * peak
    assert bundle.manifest.budget("memory").terms[-1].basis == "measured"


@pytest.mark.real_children  # a forked child would reuse the free heap that earlier tests left
def test_samples_and_results_are_left_out():
    net = Net()
    bundle = convert(net.save(net.Relu(net.input(1, 250_000))))
    sample = {"x": np.ones((1, 250_000), np.float32)}  # 1 MB
    runners = {count: MeasuringRunner(bundle.manifest, bundle.path) for count in (1, 3, 40)}
    assert all(len(run([sample] * count)) == count for count, run in runners.items())
    one, few, many = (run.footprint for run in runners.values())
    assert 2e6 < one < 6e6 and few == pytest.approx(one, abs=1.2e6) and many == pytest.approx(one, abs=1.2e6)


def test_check_runs_nothing_and_foresees_an_unrolled_recurrence():
    (route,) = edgekit.check(recurrent(), device="host", target="tflite", precision="fp32").routes
    assert {term.basis for term in route.budgets[1].terms} == {"predicted"}
    assert 0.9 <= route.budgets[1].used_bytes / 1e6 / peak_mb(convert(recurrent())) <= 1.4


def test_where_the_system_tells_nothing_the_prediction_stands(monkeypatch):
    monkeypatch.setattr(local, "read_usage", lambda: None)
    assert [term.basis for term in convert(recurrent()).manifest.budget("memory").terms] == ["predicted"] * 3


@pytest.mark.parametrize(
    ("before", "after", "maps_files", "expected"),
    [
        (Usage(50, 50, 10), Usage(80, 95, 22), True, 33 + 20),  # Linux, with 12 of code and model touched
        (Usage(50, 55), Usage(80, 95), True, 45),
        (Usage(50, 55), Usage(80, 95), False, 45 + 20),
        (Usage(50, 200), Usage(80, 200), False, 30 + 20),  # that peak came before the model
    ],
)
def test_the_models_file_counts_once_on_every_system(before, after, maps_files, expected):
    assert local.footprint(before, after, 20, maps_files) == expected


@pytest.mark.needs("psutil")
@pytest.mark.parametrize(("system", "peak"), [("win32", 7), ("darwin", 9)])
def test_other_systems_give_their_own_peak(monkeypatch, system, peak):
    monkeypatch.setattr(local, "sys", SimpleNamespace(platform=system))
    monkeypatch.setattr("psutil.Process.memory_info", lambda _: SimpleNamespace(rss=5, peak_wset=7))
    monkeypatch.setattr("resource.getrusage", lambda _: SimpleNamespace(ru_maxrss=9))
    assert local.read_usage() == Usage(5, peak)
