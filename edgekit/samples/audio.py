"""Recordings as a model's input: at its sample rate, in its channels, and cut into windows of its length."""

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgekit.bundle.preprocessing import AudioPreprocessing
from edgekit.errors import InputError, reading
from edgekit.runtime.tasks.sound import RATES
from edgekit.samples.files import SampleFile, some_names
from edgekit.samples.options import PreprocessingOptions
from edgekit.tensors import Array, Spec, Tensors

_SHORTEST = 64  # fewer values than this are features, not a waveform
_MARGIN = 512  # frames resampled on each side of a window, so that the transform's ringing falls outside it
_UNKNOWN_LENGTH = 2**62  # libsndfile's word for it
_LEAST_TAIL = 0.1  # of a window. Less would make a sample of silence, with the label of the sound.
_MP3_SLACK = 3000  # bytes: two frames, which may hold only the encoder's padding
_REPLACE = "replace it, or take it out of the samples"


def audio_preprocessing_for(
    name: str, spec: Spec, options: PreprocessingOptions, first: SampleFile
) -> AudioPreprocessing:
    sides = spec.shape[1:] if len(spec.shape) == 3 else (1, *spec.shape[-1:])  # what comes before is the batch
    channels, length = min(sides), max(sides)
    if len(spec.shape) > 3 or channels > 2 or length < _SHORTEST or (spec.dtype.kind != "f" and spec.dtype != np.int16):
        hint = "audio fits a float or int16 waveform, mono or stereo; save features such as spectrograms as `.npz`"
        raise InputError(f"the samples are audio, but the input `{name}` is {spec}", hint)
    if options.sample_rate is None:
        with _open_audio(first) as sound:
            message = f"{first} is at {sound.samplerate} Hz, and the model's file does not say which rate it takes"
        raise InputError(message, "add `--sample-rate HZ` with the model's rate; files at another are resampled")
    if options.sample_rate not in RATES:
        raise InputError(f"`--sample-rate` cannot be {options.sample_rate!r}", "give it in Hz, such as 16000")
    (mean,), (std,) = options.mean_and_std(1)
    if spec.dtype.kind != "f" and (mean, std) != (0, 1):
        raise InputError(f"`{name}` is int16, so it takes audio as it is", "drop `--mean` and `--std`")
    return AudioPreprocessing(
        input=name,
        layout="ncl" if sides[1] == length else "nlc",
        sample_rate=options.sample_rate,
        channels=channels,
        length=length,
        mean=mean,
        std=std,
    )


@contextmanager
def _open_audio(file: SampleFile) -> Iterator[Any]:
    import soundfile

    try:
        # By its content: a descriptor has no suffix to go by, and no name to encode.
        with reading(file), file.path.open("rb") as raw, soundfile.SoundFile(raw.fileno(), closefd=False) as sound:
            yield sound
    except soundfile.SoundFileError as error:
        message = f"{file} is {'damaged, or is ' * bool(file.kind)}not audio in a format that edgekit reads"
        raise InputError(message, "save it again as WAV or FLAC") from error


def read_recording(file: SampleFile) -> tuple[Array, int]:
    """Its frames by channels, and their rate."""
    with _open_audio(file) as sound:
        if sound.frames >= _UNKNOWN_LENGTH:
            raise InputError(f"{file} does not say how long it is", "encode it again, to a file and not a pipe")
        return _decode_whole(sound, file), sound.samplerate


@dataclass(frozen=True)
class AudioReader:
    spec: Spec
    preprocessing: AudioPreprocessing
    least_tail: float = _LEAST_TAIL  # a shorter remainder is left out

    def _length(self, sound: Any) -> int:
        return sound.frames * self.preprocessing.sample_rate // sound.samplerate

    def _windows(self, sound: Any) -> int:
        whole, tail = divmod(self._length(sound), self.preprocessing.length)
        return max(whole + (tail > self.least_tail * self.preprocessing.length), 1)

    def count(self, file: SampleFile) -> int:
        with _open_audio(file) as sound:
            if not sound.frames:
                raise InputError(f"{file} holds no sound", _REPLACE)
            if sound.frames >= _UNKNOWN_LENGTH:
                raise InputError(f"{file} does not say how long it is", "encode it again, to a file and not a pipe")
            if sound.channels > self.preprocessing.channels > 1:
                raise InputError(f"{file} has {sound.channels} channels, and the model takes 2", "mix it to stereo")
            return self._windows(sound)

    def read(self, file: SampleFile, rows: Iterable[int]) -> Iterator[Tensors]:
        audio = self.preprocessing
        with _open_audio(file) as sound:
            take = _decoder(sound, file)
            for row in rows:
                frames = _resample(take, sound.samplerate, row * audio.length, audio.length, audio.sample_rate)
                frames = frames.mean(axis=1, keepdims=True) if audio.channels == 1 else frames
                frames = (frames - audio.mean) / audio.std
                if self.spec.dtype == np.int16:
                    frames = np.clip(np.round(frames * 2**15), -(2**15), 2**15 - 1)
                frames = frames.T if audio.layout == "ncl" else frames
                frames = frames if len(self.spec.shape) == 3 else frames.ravel()
                yield {audio.input: np.broadcast_to(frames, self.spec.shape).astype(self.spec.dtype, order="C")}

    def notes(self, files: Sequence[SampleFile]) -> Iterator[str]:
        """What had to be done to which files."""
        audio = self.preprocessing
        changed: dict[str, list[str]] = {}
        for file in files:
            with _open_audio(file) as sound:
                frames, taken = self._length(sound), self._windows(sound) * audio.length
                changes = {
                    f"resampled to {audio.sample_rate} Hz": sound.samplerate != audio.sample_rate,
                    "mixed to mono": sound.channels > audio.channels,
                    "doubled to stereo": sound.channels < audio.channels,
                    f"cut into windows of {audio.length} frames": taken > audio.length,
                    f"padded with silence to {audio.length} frames": frames < taken,
                    "left out the end, which is at most a tenth of a window": frames > taken,
                }
            for change in filter(changes.get, changes):
                changed.setdefault(change, []).append(file.path.name)
        return (f"{change}: {some_names(names)}" for change, names in changed.items())


def _decoder(sound: Any, file: SampleFile) -> Callable[[int, int], Array]:
    """Gives a count of frames from a start, by channels, silent outside the recording."""
    # After a seek, libsndfile's MP3 and Vorbis give other values than they do from the start.
    whole = None if sound.seekable() and sound.format not in ("MP3", "OGG") else _decode_whole(sound, file)

    def take(start: int, count: int) -> Array:
        first, before = min(max(start, 0), sound.frames), max(-start, 0)
        if whole is None:
            sound.seek(first)
        frames = sound.read(count - before, always_2d=True) if whole is None else whole[first:][: count - before]
        return np.pad(frames.astype(np.float64), ((before, count - before - len(frames)), (0, 0)))

    return take


def _decode_whole(sound: Any, file: SampleFile) -> Array:
    Spec(np.dtype(np.float32), (sound.frames, sound.channels)).check_size(f"the sound of {file}")
    whole = sound.read(sound.frames, "float32", always_2d=True)
    if sound.format == "MP3":  # with no header that gives its length, libsndfile guesses one, and stops there
        rest = os.read(sound.name, _MP3_SLACK)
        if len(rest) == _MP3_SLACK and re.match(rb"\xff[\xe0-\xff]|ID3", rest):
            raise InputError(f"{file} is longer than it says, and its end would be lost", "save it as WAV or FLAC")
    return whole


def _resample(take: Callable[[int, int], Array], own_rate: int, start: int, count: int, rate: int) -> Array:
    """Frames at another rate. Cutting the spectrum drops what that rate cannot hold, so nothing aliases."""
    if own_rate == rate:
        return take(start, count)
    # The two rates' frames coincide once a block, so whole blocks are resampled.
    old, new = (each // math.gcd(own_rate, rate) for each in (own_rate, rate))
    first = (start - _MARGIN) // new
    blocks = math.ceil((start + count + _MARGIN) / new) - first
    spectrum = np.fft.rfft(take(first * old, blocks * old), axis=0, norm="forward")
    return np.fft.irfft(spectrum, blocks * new, axis=0, norm="forward")[start - first * new :][:count]
