"""Measures perplexity, and KL divergence from the source model, with `llama-perplexity`.

The text is the user's `--samples`, or a passage in this package. The figures come from the probabilities that the
program saves, because what it prints is lost whenever it exits before its logger runs.
"""

import logging
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from edgekit.bundle.language import LlamaSettings, Quality
from edgekit.documents import read_text
from edgekit.errors import InputError, MachineError
from edgekit.language.programs import PERPLEXITY, not_finite, run
from edgekit.paths import printable, user_path
from edgekit.tensors import Array

_SUFFIXES = (".txt", ".md", ".raw")
_MOST_CHARACTERS = 100_000  # more than the windows that are scored can hold
_HINT = "give a UTF-8 `.txt` or `.md` file, or a folder of them"
_WINDOW, _LEAST_TOKENS = 256, 32
_log = logging.getLogger(__name__)


class EvaluationText(NamedTuple):
    label: str
    content: str
    windows: int  # at most
    files: tuple[Path, ...] = ()


def read_evaluation_text(samples: Any) -> EvaluationText:
    if samples is None:
        return EvaluationText("edgekit's own passage", read_text(Path(__file__).with_name("passage.md")).strip(), 2)
    files: list[Path] = []
    if isinstance(samples, str | os.PathLike):
        path = user_path(samples)
        files, label = _text_files(path), f"`{printable(path.resolve().name)}`"
        samples = map(read_text, files)
    elif isinstance(samples, Iterable):
        label = "the samples"
    else:
        raise InputError(f"the samples cannot be a {type(samples).__name__}", _HINT)
    content = ""
    for part in samples:
        if not isinstance(part, str) or "\0" in part:
            raise InputError(f"a language model's samples are text, and {label} holds something else", _HINT)
        content = f"{content}\n\n{part.strip()}".strip()
        if len(content) > _MOST_CHARACTERS:
            break
    if not content:
        raise InputError(f"there is no text in {label}", _HINT)
    return EvaluationText(label, content[:_MOST_CHARACTERS], 16, tuple(files))


def _text_files(path: Path) -> list[Path]:
    if path.is_dir():
        found = (file for file in path.rglob("*") if file.suffix.lower() in _SUFFIXES and file.is_file())
        return sorted(file for file in found if not any(part[0] == "." for part in file.relative_to(path).parts))
    if path.is_file() and path.suffix.lower() not in ("", *_SUFFIXES):
        raise InputError(f"a language model's samples are plain text, and `{path}` is a `{path.suffix}` file", _HINT)
    return [path]


class _Prediction(NamedTuple):
    logs: Array  # of each token's probability, floored at 16 below the likeliest's
    actual: int  # the token that came next in the text


class QualityMeter:
    """Scores the second half of each window of a text, given the first. The reference is run only once."""

    def __init__(self, text: EvaluationText, tokens: int, context: int, work: Path, threads: int) -> None:
        if tokens < _LEAST_TOKENS:
            raise InputError(f"there are only {tokens} tokens in {text.label}", f"give at least {_LEAST_TOKENS}")
        self._window = min(_WINDOW, context, tokens // 2)  # the program wants two
        self._text, self._work, self._threads = text, work, threads
        self._reference: Path | None = None
        (work / "text.txt").write_bytes(text.content.encode(errors="replace"))

    def measure(self, model: Path, settings: LlamaSettings) -> Quality:
        return self._quality(self._save_logits(model, settings, "converted"))

    def compare(self, model: Path, settings: LlamaSettings, reference: Path, kind: str) -> Quality:
        saved = self._save_logits(model, settings, "converted")
        if not self._reference:
            _log.info("Comparing it with the %s original", kind)
            mapped = settings.model_copy(update={"mmap": True, "repack": False})  # it may be larger than the memory
            self._reference = self._save_logits(reference, mapped, "reference")
        pairs = zip(_read_predictions(self._reference), _read_predictions(saved), strict=True)
        figures = [(_divergence(p.logs, q.logs), int(p.logs.argmax() == q.logs.argmax())) for p, q in pairs]
        divergence, same = map(fmean, zip(*figures, strict=True))
        compared = {
            "reference": kind,
            "reference_perplexity": self._quality(self._reference).perplexity,
            "kl_divergence": round(max(divergence, 0), 6),
            "same_top_token": round(same, 4),
        }
        return self._quality(saved).model_copy(update=compared)

    def _quality(self, saved: Path) -> Quality:
        logs = [float(prediction.logs[prediction.actual]) for prediction in _read_predictions(saved)]
        label = "the samples" if self._text.files else self._text.label
        return Quality(text=label, tokens=len(logs), perplexity=round(math.exp(-fmean(logs)), 4))

    def _save_logits(self, model: Path, settings: LlamaSettings, name: str) -> Path:
        settings = settings.model_copy(update={"context": self._window, "batch": self._window})
        text, saved = self._work / "text.txt", self._work / f"{name}.logits"
        files = ["--model", model, "--file", text, "--save-all-logits", saved]
        flags = ["--chunks", self._text.windows, "--threads", self._threads, "--no-escape", "--no-warmup"]
        run(PERPLEXITY, *files, *flags, threads=self._threads, settings=settings)
        return saved


def _divergence(reference: Array, other: Array) -> float:
    above_floor = reference > reference.max() - 15.99
    return float(np.sum(np.exp(reference) * (reference - other), where=above_floor))


def _read_predictions(saved: Path) -> Iterator[_Prediction]:
    """The file has three sizes and the tokens, then a scale, an offset and 16-bit values for each scored position."""
    with saved.open("rb") as stream:
        try:
            window, size, count = map(int, np.frombuffer(stream.read(20), np.int32, offset=8))
            tokens = np.frombuffer(stream.read(4 * window * count), np.int32).reshape(count, window)
            row = np.dtype([("scale", "f4"), ("offset", "f4"), ("quantized", "u2", size + size % 2)])
            for actual in tokens[:, window // 2 + 1 :].flat:
                scale, offset, quantized = np.frombuffer(stream.read(row.itemsize), row, 1)[0]
                if not np.isfinite(scale + offset):
                    raise not_finite()
                yield _Prediction(quantized[:size] * float(scale) + float(offset), int(actual))
        except ValueError as error:
            message = f"`{PERPLEXITY}` left its probabilities unfinished"
            raise MachineError(message, "check this machine's memory and disk") from error
