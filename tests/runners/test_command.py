"""`run` uses all of what it is given."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from harness.net import Net
from PIL import Image

import edgekit

SOUND = np.random.default_rng(0).uniform(-0.5, 0.5, 1900).astype(np.float32)


def convert(file, **options):
    return edgekit.convert(file, device="host", target="ort", precision="fp32", **options)


def negating(*shape, declared=None, **options):
    net = Net()
    return convert(net.save(net.Neg(net.input(*shape, declared=declared), outputs=["y"])), **options)


def summing(**options):
    net = Net()
    total = net.Add(net.input(1, 100), net.input(1, 100, name="h"))
    return convert(
        net.save([net.Neg(total, outputs=["y"]), net.Identity(total, outputs=["next"])]), state="next=h", **options
    )


def recorded(frames):
    soundfile.write("a.wav", SOUND[:frames], 1000, "FLOAT")
    return "a.wav"


def test_a_recording_is_run_to_its_last_frame(caplog):
    bundle = negating(1, 1000, samples=recorded(1000), sample_rate=1000)
    np.testing.assert_array_equal(edgekit.run(bundle, "a.wav")["y"], -SOUND[None, :1000])
    for frames in (1001, 1900):
        expected = np.pad(-SOUND[:frames], (0, 2000 - frames)).reshape(2, 1, 1000)
        np.testing.assert_array_equal(edgekit.run(bundle, recorded(frames))["y"], expected)
    assert "takes 2 calls" in caplog.text and "padded with silence" in caplog.text


@pytest.mark.parametrize(
    "where",
    [
        {},
        {"on": "local", "harness": "python"},
        pytest.param({"on": "local", "harness": "native"}, marks=pytest.mark.slow),
    ],
)
def test_a_stream_feeds_its_state_back(where):
    bundle, frames = summing(samples=recorded(1900), sample_rate=1000), SOUND.reshape(19, 1, 100)
    np.testing.assert_allclose(edgekit.run(bundle, "a.wav", **where)["next"], frames.cumsum(0), atol=1e-5)
    started = edgekit.run(bundle, {"x": frames, "h": np.ones((1, 100))}, **where)["next"]
    np.testing.assert_allclose(started, frames.cumsum(0) + 1, atol=1e-5)


def test_a_stream_takes_a_bare_stack_and_says_what_it_does_not_use(caplog):
    bundle, frames = summing(), SOUND.reshape(19, 100)
    np.save("x.npy", frames)
    np.testing.assert_allclose(edgekit.run(bundle, "x.npy")["next"][:, 0], frames.cumsum(0), atol=1e-5)
    np.savez("typo.npz", x=frames, H=frames[0])
    edgekit.run(bundle, "typo.npz")
    assert "no such input: `H`" in caplog.text
    with pytest.raises(edgekit.InputError, match="2 of the state `h`, for 19 calls"):
        edgekit.run(bundle, {"x": frames, "h": frames[:2]})


def test_a_stack_picks_its_size_by_its_rows():
    bundle = negating(1, 4, declared=[1, "n"], shape=["1x4", "1x6"])
    rows = SOUND[:18].reshape(3, 6)
    np.testing.assert_array_equal(edgekit.run(bundle, {"x": rows})["y"], -rows[:, None])


def test_another_value_for_a_frozen_input_is_an_error():
    net = Net()
    bundle = convert(net.save(net.Mul(net.input(2), net.input(1, name="gain"), outputs=["y"])), const="gain=0.1")
    np.testing.assert_allclose(edgekit.run(bundle, {"x": [1, 2], "gain": [0.1]})["y"], [0.1, 0.2])
    with pytest.raises(edgekit.InputError, match="`gain` was frozen"):
        edgekit.run(bundle, {"x": [1, 2], "gain": [3]})


def test_every_frame_of_an_animation_is_run_whatever_its_name():
    first, *others = (Image.new("RGB", (8, 8), (grey,) * 3) for grey in (0, 51, 255))
    first.save("a.gif", save_all=True, append_images=others)
    bundle = negating(1, 3, 8, 8, samples="a.gif")
    for name in ("a.gif", shutil.copy("a.gif", "a.jfif"), shutil.copy("a.gif", "download")):
        np.testing.assert_allclose(edgekit.run(bundle, name)["y"][:, 0, 0, 0, 0], [0, -0.2, -1])
    Path("a.heic").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(edgekit.InputError, match="not an image in a format that edgekit reads"):
        edgekit.run(bundle, "a.heic")
