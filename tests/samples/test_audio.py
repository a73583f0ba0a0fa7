from pathlib import Path

import numpy as np
import pytest
import soundfile
from harness.net import Net
from harness.samples import fitted, values

import edgekit
from edgekit.verification.evaluators.tensors import hold_out_whole_files


def tone(hertz, rate, seconds=0.2):
    return 0.4 * np.sin(2 * np.pi * hertz * np.arange(int(rate * seconds)) / rate)


def saved(sound, rate=16000, name="a.wav", subtype="PCM_24"):
    soundfile.write(name, sound, rate, subtype)
    return name


@pytest.mark.parametrize(("name", "subtype"), [("a.WAV", "PCM_16"), ("a.wav", "FLOAT"), ("a.flac", "PCM_24")])
def test_a_recording_is_cut_into_windows_and_the_last_is_padded(name, subtype):
    got = values(saved(tone(441, 16000), name=name, subtype=subtype), 1, 1500, sample_rate=16000)
    np.testing.assert_allclose(got.ravel(), np.pad(tone(441, 16000), (0, 1300)), atol=2**-15)


def test_a_sliver_at_the_end_makes_no_sample_of_silence():
    samples = fitted(saved(tone(441, 16000)), 3190, sample_rate=16000)
    assert len(samples) == 1 and "left out the end" in samples.notes[0]


@pytest.mark.parametrize(
    ("name", "subtype"), [("a.mp3", None), ("a.ogg", "VORBIS"), ("a.aiff", None), ("a.caf", None), ("a.wav", "GSM610")]
)
def test_windows_of_any_format_are_those_of_the_whole_recording(name, subtype):
    saved(
        np.concatenate([np.random.default_rng(0).uniform(-0.5, 0.5, 16000), tone(441, 16000, 2)]), 16000, name, subtype
    )
    with soundfile.SoundFile(name) as sound:
        whole = sound.read(48000)
    np.testing.assert_allclose(values(name, 2000, sample_rate=16000).ravel(), whole, atol=1e-6)


def test_an_mp3_that_would_be_read_only_in_part_is_refused():
    sound = np.concatenate([np.random.default_rng(0).uniform(-0.5, 0.5, 16000), tone(441, 16000, 5)])
    content = Path(saved(sound, name="a.mp3", subtype=None)).read_bytes()
    Path("a.mp3").write_bytes(content[content.index(content[:2], 50) :])  # without the frame that gives its length
    with pytest.raises(edgekit.InputError, match="longer than it says"):
        values("a.mp3", 2000, sample_rate=16000)


@pytest.mark.parametrize("rate", [8000, 22050, 44100, 48000])
def test_another_rate_is_resampled_without_aliasing(rate):
    too_high = tone(10_000, rate) if rate > 20_000 else 0
    samples = fitted(saved(tone(441, rate) + too_high, rate), 800, sample_rate=16000)
    got = np.concatenate([sample["x"] for sample in samples])
    np.testing.assert_allclose(got[300:-300], tone(441, 16000)[300:-300], atol=1e-3)  # its sudden ends ring
    assert "resampled to 16000 Hz: `a.wav`" in samples.notes


def test_channels_are_mixed_doubled_or_kept():
    stereo = np.stack([tone(441, 16000), tone(100, 16000)], axis=1)[:200]
    for sound, shape, expected in (
        (stereo, (1, 200), stereo.mean(axis=1)),
        (stereo, (1, 2, 200), stereo.T),
        (stereo, (1, 200, 2), stereo),
        (stereo[:, 0], (1, 2, 200), stereo.T[[0, 0]]),
    ):
        np.testing.assert_allclose(values(saved(sound), *shape, sample_rate=16000)[0, 0], expected, atol=1e-6)


def test_a_short_clip_is_padded_and_16_bit_values_survive():
    sound = np.array([-32768, 5, 32767], np.int16)
    for options in ({"dtype": np.int16}, {"std": "1/32768"}):
        got = values(saved(sound, subtype="PCM_16"), 100, sample_rate=16000, **options)
        np.testing.assert_array_equal(got[0], np.pad(sound, (0, 97)))


def test_what_cannot_be_right_is_refused():
    file = saved(tone(441, 44100), 44100)
    Path("text.wav").write_text("not sound")
    for path, shape, rate, said in (
        (file, (1, 512), None, "is at 44100 Hz"),
        (file, (1, 512), 16, "in Hz"),
        (file, (1, 80, 3000), 16000, "spectrograms"),
        ("text.wav", (1, 512), 16000, "`text.wav` is damaged"),
        (saved(np.zeros(0), name="empty.wav"), (1, 512), 16000, "`empty.wav` holds no sound"),
    ):
        with pytest.raises(edgekit.InputError, match=said):
            fitted(path, *shape, sample_rate=rate)


def test_audio_feeds_the_one_input_that_is_not_frozen():
    net = Net()
    model = net.save(net.Mul(net.input(1, 512), net.input(1, name="gain")))
    options = {"device": "host", "samples": saved(tone(441, 8000), 8000), "sample_rate": 16000, "precision": "fp32"}
    with pytest.raises(edgekit.InputError, match="freeze the others"):
        edgekit.convert(model, **options)
    manifest = edgekit.inspect(edgekit.convert(model, const="gain=2", **options).path)
    assert (manifest.accuracy.count, str(manifest.preprocessing)) == (7, "audio: 512 mono frames at 16000 Hz")


def test_whole_recordings_are_held_out():
    Path("clips").mkdir()
    for index in range(8):
        saved(np.full(4000, index / 10), name=f"clips/{index}.wav")
    held_out, others = hold_out_whole_files(fitted("clips", 1, 1000, sample_rate=16000), 8)
    files = [{part.file for part in side.parts} for side in (held_out, others)]
    assert [*map(len, files)] == [2, 6] and not files[0] & files[1]
