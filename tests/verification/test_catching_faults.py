"""A lowering is broken on purpose; the conversion must notice, say where, and leave nothing behind."""

import os
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from harness.net import Net

import edgekit
from edgekit import fork_server, isolation
from edgekit.converters.tflite import emitter, format  # noqa: F401 - it registers the lowerings


def mislower(monkeypatch, op, code):
    monkeypatch.setitem(emitter._LOWERINGS, op, lambda e, node: e.emit(code, [*node.inputs], node.output))


def test_a_mismatch_names_the_first_node_that_differs(monkeypatch):
    mislower(monkeypatch, "Sin", "COS")
    net = Net()
    x = net.input(2, 8)
    for layer in range(60):
        x = net.Sin(x, name=f"wave {layer}") if layer in (37, 50) else net.Add(net.Tanh(x), net.weight(8))
    with pytest.raises(edgekit.RefusedError, match=r"first part at `wave 37` \(Sin\)"):
        edgekit.convert(net.save(x), device="host", target="tflite", precision="fp32")
    assert not Path("out").exists()


def test_the_next_route_wins_when_one_is_wrong(monkeypatch):
    mislower(monkeypatch, "Sin", "COS")
    net = Net()
    manifest = edgekit.convert(net.save(net.Sin(net.input(4))), device="android-npu", precision="fp32").manifest
    assert (manifest.target, manifest.route.accelerator) == ("ort", "cpu")
    assert [(each.accelerator, "first part at" in each.reason) for each in manifest.lost] == [
        ("gpu", True),
        ("cpu", True),
    ]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(
    "afterwards",
    [
        lambda net, joined: net.Transpose(joined, perm=[0, 2, 1]),
        lambda net, joined: net.Gather(joined, net.integers(9, high=50), axis=2),
        lambda net, joined: net.Mul(joined, np.linspace(1, 2, 8).reshape(8, 1)),
    ],
)
def test_large_boxes_do_not_hide_lost_scores(monkeypatch, precision, afterwards):
    mislower(monkeypatch, "Sigmoid", "TANH")
    net = Net()
    x = net.input(1, 4, 50)
    joined = net.Concat(net.Mul(x, 1e4), net.Sigmoid(x, name="scores"), axis=1)
    with pytest.raises(edgekit.RefusedError, match="first part at `scores`"):
        edgekit.convert(net.save(afterwards(net, joined)), device="host", target="tflite", precision=precision)


def test_generated_inputs_are_valid_and_reach_the_whole_table():
    net = Net()
    ids, kinds = net.integers(1, 64, name="ids"), net.integers(1, 64, name="kinds", dtype=np.int32)
    rows = net.Add(net.Gather(net.weight(500, 4), net.Reshape(ids, [64])), net.Gather(net.weight(2, 4), kinds))
    bundle = edgekit.convert(net.save([rows, net.Log(net.input(3))]), device="host")
    golden = np.load(bundle.path / "golden_input.npz")
    assert (bundle.manifest.accuracy.inputs, bundle.manifest.accuracy.count) == ("generated", 4)
    assert 400 < golden["ids"].max() < 500
    assert set(golden["kinds"].flat) == {0, 1}
    assert golden["z"].min() > 0
    assert "only 0 and 1 were tried for `kinds`" in bundle.manifest.notes


def test_generated_inputs_take_the_branch_that_one_value_chooses(monkeypatch):
    mislower(monkeypatch, "Sin", "COS")
    net = Net()
    x = net.input(3)
    file = net.save(net.Where(net.Equal(net.integers(name="rate"), 16000), net.Sin(x), x))
    with pytest.raises(edgekit.RefusedError, match="first part at"):
        edgekit.convert(file, device="host", target="tflite", precision="fp32")


def test_samples_that_the_original_rejects_are_bad_input():
    net = Net()
    file = net.save(net.Gather(net.weight(5, 4), net.integers(3, low=7, high=9)))
    with pytest.raises(edgekit.InputError, match="does not run on the samples"):
        edgekit.convert(file, device="host", samples=net.save_samples())


def test_an_output_that_stays_near_zero_is_reported_as_barely_checked():
    net = Net()
    manifest = edgekit.convert(net.save(net.Sigmoid(net.Sub(net.input(4), 30.0))), device="host").manifest
    assert any("barely checked" in note for note in manifest.notes)


def test_the_golden_sample_is_one_that_excites_the_output():
    net = Net()
    levels = iter([-40, -40, 1, -40])
    file = net.save(net.Sigmoid(net.input(3, draw=lambda shape: np.full(shape, next(levels)))))
    bundle = edgekit.convert(file, device="host", samples=net.save_samples(4), golden="sample")
    assert list(np.load(bundle.path / "golden_input.npz")["x"]) == [1, 1, 1]


@pytest.mark.real_children
def test_a_child_that_crashes_hangs_or_prints_is_contained(monkeypatch, capfd):
    with pytest.raises(isolation.VendorError, match="crashed|stopped"):  # noqa: RUF043
        isolation.isolated(os.abort)
    assert isolation.isolated(os.write, 1, b"noise") == 5
    assert capfd.readouterr() == ("", "")
    monkeypatch.setattr(isolation, "TIME_LIMIT_S", 0.5)
    with pytest.raises(isolation.VendorError, match="no answer"):
        isolation.isolated(time.sleep, 60)


@pytest.mark.real_children
def test_children_have_telemetry_off_and_ignore_modules_in_the_working_folder(monkeypatch):
    Path("pickle.py").write_text("raise SystemExit(9)")
    for name in ("ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT"):
        monkeypatch.delenv(name)
        assert isolation.isolated(os.getenv, name) == "1"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
@pytest.mark.real_children
@pytest.mark.slow
def test_a_forked_child_is_contained_as_a_fresh_one_is(monkeypatch, capfd):
    monkeypatch.setattr(isolation, "TIME_LIMIT_S", 5)
    with fork_server.preload_modules(["posix", "time"]):
        server = isolation.isolated(os.getppid)
        assert server != os.getpid() and isolation.isolated(os.getpid) != isolation.isolated(os.getpid)
        with pytest.raises(isolation.VendorError, match=r"crashed \(SIGABRT\)"):
            isolation.isolated(os.abort)
        assert isolation.isolated(os.write, 1, b"noise") == 5 and isolation.isolated(os.getppid) == server
        with pytest.raises(isolation.VendorError, match="no answer"):
            isolation.isolated(time.sleep, 60)
        assert not Path(f"/proc/{server}").exists()
        os.kill(isolation.isolated(os.getppid), 9)
        assert isolation.isolated(os.getppid) == os.getpid()
    assert capfd.readouterr() == ("", "")
