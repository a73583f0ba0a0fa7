"""The golden sample shows none of the user's samples, and still tells a right device from a wrong one."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import soundfile
from harness.bundles import golden
from harness.leaks import contents, correlation, holds_bytes_of, pairs
from harness.net import Net
from PIL import Image
from sdk.support.building import cmake, import_wheel, run_program
from sdk.support.models import with_manifest

import edgekit
from edgekit.bundle.golden import GoldenSample
from edgekit.runtime.golden import GoldenCheck
from edgekit.verification import golden as golden_module

RNG = np.random.default_rng


def convert(net, outputs, **options):
    defaults = {"device": "host", "target": "tflite", "output": "bundle", "rules_only": True}
    return edgekit.convert(net.save(outputs), **defaults | options)


def original(feed):
    session = onnxruntime.InferenceSession("model.onnx")
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feed), strict=True))


def fault_of(bundle, results):
    return GoldenCheck(*GoldenSample.read(bundle.path, bundle.manifest.golden).expected).judge(results).fault


def photos(count, side=24):
    """Smooth, as photos are: shuffling or averaging them would leave a likeness."""
    Path("photos").mkdir()
    small = RNG(1).integers(0, 256, (count, 5, 5, 3), np.uint8)
    pictures = [Image.fromarray(each).resize((side, side)) for each in small]
    for number, picture in enumerate(pictures):
        picture.save(f"photos/alice_{number}.png")
    return [np.asarray(picture) for picture in pictures]


def as_floats(picture):
    return np.ascontiguousarray(picture.transpose(2, 0, 1)[None] / np.float32(255))


def photo_net():
    net = Net()
    features = net.Relu(net.conv(net.input(1, 3, 24, 24), 3, 8, strides=[2, 2]))
    return net, net.MatMul(net.Flatten(features), net.weight(1152, 16), outputs=["embedding"])


@pytest.mark.parametrize(
    ("count", "options", "kinds"),
    [
        (1, {}, ["python", "triton"]),
        (12, {"device": "android-npu", "precision": "int8"}, ["android", "c"]),
        (3, {"device": "iphone", "target": "coreml"}, ["swift"]),
        (12, {"device": "cortex-m55-ethos-u55", "io": "native"}, ["c"]),
        (3, {"image_input": "x", "on": "local", "duration": 0.02, "harness": "python"}, ["python"]),
    ],
)
def test_no_photo_is_in_a_bundle_or_an_sdk(count, options, kinds):
    pictures = photos(count)
    Path("photos/alice_diary.doc").touch()
    bundle = convert(*photo_net(), samples="photos", **options)
    fed = pictures if "image_input" in options else list(map(as_floats, pictures))
    answers = [original({"x": as_floats(picture)})["embedding"] for picture in pictures]
    inputs, outputs = golden(bundle)
    assert bundle.manifest.golden.kind == "synthetic" and any("alice_diary" in note for note in bundle.manifest.notes)
    assert correlation(inputs["x"], [*fed, np.mean(fed, axis=0)]) < 0.3
    assert all(fault_of(bundle, {"embedding": answer}) for answer in answers)
    assert not fault_of(bundle, edgekit.run(bundle.path, inputs)) and outputs["embedding"].std() > 0.1
    for folder in (bundle.path, *(edgekit.package(bundle.path, kind=kind, output=kind).path for kind in kinds)):
        assert not holds_bytes_of(folder, [*fed, *pictures, *answers])
        assert not any(b"alice" in content for content in contents(folder))


def test_a_sample_ships_when_it_is_asked_for():
    fed = list(map(as_floats, photos(2)))
    bundle = convert(*photo_net(), samples="photos", golden="sample")
    sdk = edgekit.package(bundle.path, kind="python", output="sdk")
    assert bundle.manifest.golden.kind == "sample" and "one of your samples" in sdk.manifest.notes[0]
    assert holds_bytes_of(bundle.path, fed) and holds_bytes_of(sdk.path, fed)
    with pytest.raises(edgekit.InputError, match="there are none"):
        convert(*photo_net(), golden="sample")
    with pytest.raises(edgekit.InputError, match="cannot be real"):
        convert(*photo_net(), samples="photos", golden="real")


def test_the_fallback_and_every_size_have_a_synthetic_sample():
    net = Net()
    x = net.input(1, 40, 8, declared=[1, "time", 8])
    samples = [net.sample() for _ in range(8)]
    options = {"device": "android-npu", "precision": "a16w8", "shape": ["1x40x8", "1x20x8"], "samples": samples}
    bundle = convert(net, net.Tanh(net.MatMul(x, net.weight(8, 8))), **options)
    files = list(bundle.path.rglob("golden_input*"))
    assert len(files) == 4
    for array in (np.load(file)["x"] for file in files):
        assert correlation(array, [sample["x"][:, : array.shape[1]] for sample in samples]) < 0.3


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_an_older_bundle_s_sample_ships_only_by_flag(precision, monkeypatch):
    def make_older(record):
        del record["golden"]["kind"], record["checked_on"]

    fed = list(map(as_floats, photos(8)))
    older = with_manifest(
        convert(*photo_net(), samples="photos", golden="sample", precision=precision), "older", make_older
    )
    for kind in ("android", "triton", "python"):
        sdk = edgekit.package(older, kind=kind, name=f"older_{precision}", output=kind)
        assert not holds_bytes_of(sdk.path, fed) and any("--golden-sample" in note for note in sdk.manifest.notes)
    assert import_wheel(sdk, monkeypatch).Older().self_test().sqnr_db > 100
    (card,) = json.loads(next(Path("site").rglob("descriptors.json")).read_text())
    assert card["configs"][0]["sizes"][0]["tolerances"]["embedding"] > 20
    assert holds_bytes_of(edgekit.package(older, kind="python", golden_sample=True, output="asked").path, fed)


def test_no_recording_and_no_state_of_a_stream_is_in_a_bundle():
    net = Net()
    chunk, before = net.input(1, 512, name="chunk"), net.input(1, 16, name="before")
    after = net.Tanh(net.Add(net.MatMul(chunk, net.weight(512, 16)), net.Mul(before, 0.5)), outputs=["after"])
    sound = (0.2 * np.sin(np.arange(4096) ** 1.3 / 90) + 0.01 * RNG(0).standard_normal(4096)).astype(np.float32)
    soundfile.write("alice.wav", sound, 16000, subtype="FLOAT")
    bundle = convert(net, [net.Neg(after), after], samples="alice.wav", state="after=before", sample_rate=16000)
    inputs, outputs = golden(bundle)
    assert correlation(inputs["chunk"], sound.reshape(8, 512)) < 0.3 and not inputs["before"].any()
    assert 0.1 < np.abs(outputs["after"]).mean() < 0.9
    assert not holds_bytes_of(bundle.path, [sound]) and not any(b"alice" in each for each in contents(bundle.path))


@pytest.mark.parametrize("count", [1, 9])
def test_no_text_is_in_a_bundle_and_its_mask_is_a_mask(count):
    net = Net()
    ids, mask = net.integers(1, 32, name="ids"), net.integers(1, 32, name="mask")
    rows = net.Mul(net.Gather(net.weight(900, 8), net.Add(ids, 100)), net.Unsqueeze(net.Cast(mask, to=1), [2]))
    shown = np.arange(32)[None] < 20
    samples = [{"ids": RNG(seed).integers(1, 800, (1, 32)) * shown, "mask": shown * 1} for seed in range(count)]
    inputs, _ = golden(convert(net, net.ReduceMean(rows, [1]), samples=samples))
    assert not any(pairs(inputs["ids"]) & pairs(sample["ids"]) for sample in samples)
    assert len(set(inputs["ids"].flat)) > 24 and np.isin(inputs["ids"], [each["ids"] for each in samples]).mean() < 0.4
    assert inputs["mask"].tolist() == [[1] * 24 + [0] * 8]


@pytest.mark.parametrize("count", [1, 24])
def test_no_row_of_a_table_is_in_a_bundle_and_its_model_is_not_saturated(count):
    net, mean, deviation = Net(), np.array([45, 61000, 0.03, 170, 5.5, 900]), np.array([15, 20000, 0.01, 12, 2, 300])
    x = net.input(1, 6, draw=lambda shape: mean + deviation * net.rng.standard_normal(shape))
    risk = net.Sigmoid(net.MatMul(net.Div(net.Sub(x, mean), deviation), net.weight(6, 1)), outputs=["risk"])
    samples = [net.sample() for _ in range(count)]
    inputs, outputs = golden(convert(net, risk, samples=samples))
    assert all(np.isclose(inputs["x"], sample["x"], rtol=0.02).sum() <= 2 for sample in samples)
    assert 0.005 < outputs["risk"].item() < 0.995


def test_near_copies_of_one_sample_do_not_show_through():
    net = Net()
    x, secret = net.input(1, 64), RNG(0).standard_normal((1, 64))
    samples = [{"x": np.float32(secret + 0.01 * RNG(seed).standard_normal(64))} for seed in range(1, 30)]
    inputs, _ = golden(convert(net, net.MatMul(x, net.weight(64, 8)), samples=samples))
    assert correlation(inputs["x"], [secret]) < 0.4


def test_codes_that_are_valid_only_in_a_narrow_range_stay_in_it():
    net = Net()
    rows = net.Gather(net.weight(4, 5), net.Sub(net.integers(1, 6, low=2020, high=2024), 2020))
    inputs, _ = golden(convert(net, rows, samples=[net.sample() for _ in range(4)]))
    assert 2020 <= inputs["x"].min() <= inputs["x"].max() <= 2023


def test_the_input_keeps_to_the_stated_range_and_is_the_same_each_time():
    net = Net()
    output = net.Sin(net.input(4, 9))
    options = {"samples": [{"x": np.float32(RNG(0).uniform(2.1, 2.9, (4, 9)))}], "input_range": "2.1..2.9"}
    first, second = (convert(net, output, output=name, **options) for name in "ab")
    assert np.float32(2.1) <= (x := golden(first)[0]["x"]).min() < x.max() <= np.float32(2.9)
    assert first.manifest.checksums == second.manifest.checksums


def test_an_answer_that_is_only_the_offset_fails():
    net = Net()
    output = net.Add(net.MatMul(net.input(1, 8), net.weight(8, 6)), 3000.0, outputs=["y"])
    bundle = convert(net, output, samples=[net.sample() for _ in range(4)])
    assert fault_of(bundle, {"y": np.full((1, 6), 3000, np.float32)})
    assert not fault_of(bundle, edgekit.run(bundle.path, golden(bundle)[0]))


def test_the_tolerances_hold_in_the_arithmetic_of_the_device(monkeypatch):
    """Here the input that would be best overflows in fp16, so another is taken."""
    real, spoilt = golden_module.run_in_fp16, []

    def overflow_once(built, candidate, feeds):
        runs = real(built, candidate, feeds)
        if not spoilt:
            spoilt.append(feeds[0]["x"])
            runs[0]["embedding"][0, 0] = np.inf
        return runs

    monkeypatch.setattr(golden_module, "run_in_fp16", overflow_once)
    bundle = convert(*photo_net(), device="android-gpu", precision="fp16")
    assert bundle.manifest.golden.bars == {"embedding": 24} and not np.array_equal(golden(bundle)[0]["x"], spoilt[0])


def test_a_detector_is_made_to_find_something():
    """It needs one of its rows to follow a pattern, which no draw does by chance."""
    net = Net()
    x, pattern = net.input(1, 12, 16), np.sign(RNG(3).standard_normal((16, 1)))
    scores = net.Transpose(net.Sigmoid(net.Sub(net.MatMul(x, pattern), 27.0)), perm=[0, 2, 1])
    kept = net.NonMaxSuppression(
        net.Mul(net.Sigmoid(net.MatMul(x, net.weight(16, 4))), 99.0), scores, [5], [0.5], [0.5]
    )
    samples = [net.sample() for _ in range(4)]
    samples[0]["x"][0, 5] = 2 * pattern[:, 0]
    bundle = convert(net, kept, samples=samples, precision="fp32")
    inputs, outputs = golden(bundle)
    assert outputs["num_detections"].item() and correlation(inputs["x"], [each["x"] for each in samples]) < 0.3


@pytest.mark.needs_program("cmake", "cc")
@pytest.mark.slow
def test_large_tensors_take_little_room_and_are_still_checked(monkeypatch):
    net = Net()
    cache, picture = net.input(1, 6, 1500, 64), net.input(1, 3, 200, 300)
    outputs = [net.Softmax(net.Mul(cache, 4.0), outputs=["sparse"]), net.ArgMax(picture, axis=1), net.Tanh(picture)]
    bundle = convert(net, outputs, samples=[net.sample()], precision="fp32")
    whole = edgekit.run(bundle.path, golden(bundle)[0])
    assert bundle.manifest.format_version == 2 and not fault_of(bundle, whole)
    assert fault_of(bundle, whole | {"sparse": whole["sparse"] * (np.arange(1500) < 1400)[:, None]})
    assert sum(file.stat().st_size for file in bundle.path.glob("golden*")) < 0.7e6  # of 6.5 MB

    sdk = edgekit.package(bundle.path, kind="c", name="large", output="sdk")
    assert next(part for part in sdk.manifest.sizes[0].parts if "golden" in part.name).installed_bytes < 1.1e6
    cmake(sdk.path, "build")
    assert ": right" in run_program("build/large_self_test")
    wheel = edgekit.package(bundle.path, kind="python", name="large_test_sdk", output="wheel")
    assert import_wheel(wheel, monkeypatch).Bundle().self_test().sqnr_db > 90
