"""Models with a state that feeds back."""

from pathlib import Path

import numpy as np
import pytest
from harness.checks import assert_same, original_outputs
from harness.net import Net

import edgekit
from edgekit.benching.command import model_under_test
from edgekit.planning import strategies
from edgekit.runners.devices.harness import HarnessOptions
from edgekit.runners.devices.job import HarnessJob
from edgekit.runners.devices.session import open_device_session
from edgekit.runtime.mapping import feed_of, results_of, setup_of
from edgekit.targets import TARGETS


def recurrent(net):
    x, h = net.input(1, 64), net.input(1, 32, name="h")
    state = net.Tanh(
        net.Add(net.MatMul(x, net.weight(64, 32, scale=0.1)), net.MatMul(h, net.weight(32, 32, scale=0.1))),
        outputs=["next"],
    )
    return net.save([net.MatMul(state, net.weight(32, 40), outputs=["y"]), state])


def sequences(count, frames, width=64):
    Path("samples").mkdir()
    for index in range(count):
        np.savez(
            f"samples/{index}.npz", x=np.random.default_rng(index).standard_normal((frames, width), np.float32) + index
        )
    return "samples"


@pytest.mark.parametrize("target", TARGETS)
def test_it_is_checked_closed_loop_and_starts_from_zero(target):
    file = recurrent(net := Net())
    bundle = edgekit.convert(
        file, device="host", target=target, precision="fp32", state="next=h", samples=sequences(2, 20)
    )
    manifest, x = bundle.manifest, net.sample()["x"]
    assert [(state.output, state.input) for state in manifest.states] == [("next", "h")]
    assert (manifest.accuracy.count, manifest.accuracy.sequences) == (40, 2)
    assert_same(edgekit.run(bundle, {"x": x}), original_outputs(file, {"x": x, "h": np.zeros((1, 32), np.float32)}))


def test_a_model_that_drifts_is_refused_though_each_frame_alone_is_right():
    """A rotation that keeps its state's length: rounded weights turn it a little too far in every frame."""
    net = Net()
    x, h = net.input(1, 64), net.input(1, 64, name="h")
    turn = np.linalg.qr(net.rng.standard_normal((64, 64)))[0]
    state = net.Add(net.MatMul(h, net.const(turn)), x, outputs=["next"])
    file = net.save([net.Mul(state, 0.5, outputs=["y"]), state])
    options = {"device": "host", "target": "tflite", "precision": "w8"}
    assert edgekit.convert(file, samples=net.save_samples(8, "frames"), **options).manifest.precision == "w8"
    with pytest.raises(edgekit.RefusedError, match=r"`y` (drifts to|reaches) .* below the floor"):
        edgekit.convert(file, state={"next": "h"}, samples=sequences(2, 400), **options)


def running_mean():
    net = Net()
    x, total, count = net.input(1, 16), net.input(1, 16, name="total"), net.input(1, 1, name="count")
    totals, counts = net.Add(total, x, outputs=["totals"]), net.Add(count, 1.0, outputs=["counts"])
    centred = net.Tanh(net.MatMul(net.Sub(x, net.Div(totals, counts)), net.weight(16, 16)))
    return net.save([centred, totals, counts])


def test_a_counter_that_would_stop_in_fp16_stays_in_fp32():
    options = {"state": {"totals": "total", "counts": "count"}, "input_range": "x=-1..1"}
    bundle = edgekit.convert(running_mean(), device="iphone", **options)
    late = {"x": np.zeros((1, 16), np.float32), "total": np.zeros((1, 16), np.float32), "count": np.float32([[5000]])}
    assert edgekit.run(bundle, late)["counts"].item() == 5001
    manifest = edgekit.convert(running_mean(), device="android-gpu", target="tflite", **options).manifest
    assert manifest.route.arithmetic == "fp32" and "on a late state" in manifest.lost[0].reason


def test_whole_sequences_are_set_apart_and_calibrate_with_the_states_they_reach(monkeypatch):
    seen, real = [], strategies.isolated
    monkeypatch.setattr(strategies, "isolated", lambda *arguments: seen.extend(arguments[4]) or real(*arguments))
    options = {"target": "tflite", "precision": "int8", "min_sqnr": 15}
    manifest = edgekit.convert(
        recurrent(Net()), device="host", state="next=h", samples=sequences(4, 10), **options
    ).manifest
    assert (manifest.accuracy.count, manifest.accuracy.sequences) == (10, 1)
    assert sorted({round(frame["x"].mean()) for frame in seen}) == [0, 2, 3]
    assert [bool(frame["h"].any()) for frame in seen] == [False, *[True] * 9] * 3


@pytest.mark.parametrize(
    ("harness", "target"), [("python", "ort"), *(("native", name) for name in ("tflite", "mnn", "ort", "openvino"))]
)
def test_the_harness_feeds_the_state_back(harness, target, libraries):
    file = recurrent(net := Net())
    bundle = edgekit.convert(file, device="host", target=target, precision="fp32", state="next=h")
    frames, state = [{"x": net.sample()["x"]} for _ in range(4)], np.zeros((1, 32), np.float32)
    with open_device_session("local", HarnessOptions(harness)) as device_session:
        subject = model_under_test(bundle, device_session.device, None)
        feeds = [feed_of(subject.model, frame) for frame in (frames[0] | {"h": state}, *frames[1:])]
        job = HarnessJob(setup_of(subject.model, subject.folder, subject.engine), feeds, 60)
        results = device_session.run(job, device_session.stage(job.setup)).results()
    for frame, arrays in zip(frames, results, strict=True):
        expected = original_outputs(file, frame | {"h": state})
        assert_same(results_of(subject.model, arrays), expected)
        state = expected["next"]
    assert edgekit.bench(bundle, harness=harness, runs=20, meter="none").golden.sqnr_db > 100


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ("h=next", "names the input first"),
        ("nxt=h", "not an output"),
        ("next", "not a pair"),
        ("y=h", "cannot become `h`"),
    ],
)
def test_a_wrong_pair_is_explained(state, message):
    with pytest.raises(edgekit.InputError, match=message):
        edgekit.convert(recurrent(Net()), device="host", state=state)
