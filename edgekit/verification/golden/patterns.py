"""Seeded pictures and sounds. White noise alone leaves most models silent, and is far from what int8 was set for."""

import string
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from edgekit.tensors import Array

_SHAPES = 150
_LETTERS = np.array(list(string.ascii_lowercase * 3 + string.ascii_uppercase + string.digits + " " * 16))
_LINE = 13  # pixels, in Pillow's own font


def draw_shapes(rng: Generator, height: int, width: int) -> Array:
    """Discs and boxes of every size that cover one another, which gives the edges and the spectrum of a photo."""
    picture = draw_clouds(rng, height, width)
    radii = np.sort(rng.uniform(0.04, 1, _SHAPES) ** -1)[::-1] * max(height, width) / 70
    for radius in radii:
        y, x = rng.uniform(0, height), rng.uniform(0, width)
        tall, wide = radius * rng.uniform(0.5, 1.5, 2) + 0.5
        rows = np.arange(max(int(y - tall), 0), min(int(y + tall) + 1, height))[:, None]
        columns = np.arange(max(int(x - wide), 0), min(int(x + wide) + 1, width))
        power = rng.choice([2, 2, 8])
        inside = ((rows - y) / tall) ** power + ((columns - x) / wide) ** power <= 1
        picture[rows[0, 0] : rows[-1, 0] + 1, columns[0] : columns[-1] + 1][inside] = _draw_colour(rng)
    return 0.8 * picture + 0.2 * draw_clouds(rng, height, width)


def draw_print(rng: Generator, height: int, width: int) -> Array:
    """Lines of random letters, or one line in a strip."""
    from PIL import Image, ImageDraw

    zoom = height / _LINE if width >= 3 * height else rng.uniform(1.5, 3)
    page = Image.new("L", (max(round(width / zoom), 1), max(round(height / zoom), 1)), 235)
    for top in range(0, page.height, 3 * _LINE // 2):
        ImageDraw.Draw(page).text((1, top), "".join(rng.choice(_LETTERS, page.width // 4 + 1)), fill=20)
    grey = np.asarray(page.resize((width, height), Image.Resampling.BICUBIC))[..., None] / 255
    return grey * (0.85 + 0.15 * _draw_colour(rng))


def draw_clouds(rng: Generator, height: int, width: int) -> Array:
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    spectrum = np.fft.rfft2(rng.standard_normal((height, width))) / (frequency + 4 / max(height, width))
    field = _standardise(np.fft.irfft2(spectrum, (height, width)))
    return np.clip(0.5 + 0.2 * field[..., None] * rng.uniform(0.7, 1.3, 3), 0, 1)


def _draw_colour(rng: Generator) -> Array:
    return np.clip(rng.uniform(0.05, 0.95) + rng.normal(0, 0.12, 3), 0, 1)


def draw_voice(rng: Generator, length: int) -> Array:
    """Harmonics of a wandering pitch, under resonances that change with each syllable."""
    time = np.arange(length)
    marks = np.linspace(0, length, length // 2500 + 2)

    def wander(low: float, high: float) -> Array:
        return np.interp(time, marks, rng.uniform(low, high, len(marks)))

    pitch = wander(0.007, 0.014)  # in cycles a sample: 110 to 220 Hz at 16 kHz
    phase, resonances = 2 * np.pi * np.cumsum(pitch), (wander(0.02, 0.05), wander(0.06, 0.14))
    sound = 0.01 * rng.standard_normal(length)
    for harmonic in range(1, 25):
        loudness = 0.1 + sum(1 / (1 + ((harmonic * pitch - centre) / 0.008) ** 2) for centre in resonances)
        sound += loudness / harmonic**0.5 * np.sin(harmonic * phase)
    return _standardise(sound * wander(0.1, 1))


def draw_notes(rng: Generator, length: int) -> Array:
    """Plucked tones that overlap."""
    sound = 0.003 * rng.standard_normal(length)
    for start in range(0, length, 3000):
        time, pitch = np.arange(min(length - start, 12000)), 0.01 * 2 ** (rng.integers(24) / 12)
        tone = sum(np.sin(2 * np.pi * harmonic * pitch * time) / harmonic for harmonic in range(1, 6))
        sound[start : start + len(time)] += tone * np.exp(-time / 4000)
    return _standardise(sound)


def draw_pink_noise(rng: Generator, length: int) -> Array:
    spectrum = np.fft.rfft(rng.standard_normal(length)) / np.sqrt(np.fft.rfftfreq(length) + 0.005)
    return _standardise(np.fft.irfft(spectrum, length))


def _standardise(values: Array) -> Array:
    return (values - values.mean()) / (values.std() or 1)


# Pictures are RGB from 0 to 1, and sounds have a deviation of 1. None stands for white noise.
PICTURES: tuple[Callable[[Generator, int, int], Array] | None, ...] = (draw_shapes, draw_print, draw_clouds, None)
SOUNDS: tuple[Callable[[Generator, int], Array] | None, ...] = (draw_voice, draw_notes, draw_pink_noise, None)
