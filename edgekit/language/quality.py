"""Perplexity, and KL divergence from the model as it arrived, by `llama-perplexity`.

The figures come from the probabilities that it saves. What it prints is lost whenever it exits before its logger runs.
"""

import logging
import math
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from edgekit.bundle.language import LlamaSettings, Quality
from edgekit.errors import InputError, MachineError
from edgekit.language.programs import PERPLEXITY, not_finite, run
from edgekit.language.text import Text
from edgekit.tensors import Array

_WINDOW, _LEAST_TOKENS = 256, 32
_log = logging.getLogger(__name__)


class _Step(NamedTuple):
    logs: Array  # of each token's probability, floored at 16 below the likeliest's
    actual: int  # the token that came next in the text


class Judge:
    """Scores the second half of each window of a text, given the first. The reference is run only once."""

    def __init__(self, text: Text, tokens: int, context: int, work: Path, threads: int) -> None:
        if tokens < _LEAST_TOKENS:
            raise InputError(f"there are only {tokens} tokens in {text.label}", f"give at least {_LEAST_TOKENS}")
        self._window = min(_WINDOW, context, tokens // 2)  # the program wants two
        self._text, self._work, self._threads = text, work, threads
        self._reference: Path | None = None
        (work / "text.txt").write_bytes(text.content.encode(errors="replace"))

    def alone(self, model: Path, settings: LlamaSettings) -> Quality:
        return self._quality(self._saved(model, settings, "converted"))

    def against(self, model: Path, settings: LlamaSettings, reference: Path, kind: str) -> Quality:
        saved = self._saved(model, settings, "converted")
        if not self._reference:
            _log.info("Comparing it with the %s original", kind)
            mapped = settings.model_copy(update={"mmap": True, "repack": False})  # it may be larger than the memory
            self._reference = self._saved(reference, mapped, "reference")
        pairs = zip(_steps(self._reference), _steps(saved), strict=True)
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
        logs = [float(step.logs[step.actual]) for step in _steps(saved)]
        return Quality(
            text="the samples" if self._text.files else self._text.label,
            tokens=len(logs),
            perplexity=round(math.exp(-fmean(logs)), 4),
        )

    def _saved(self, model: Path, settings: LlamaSettings, name: str) -> Path:
        settings = settings.model_copy(update={"context": self._window, "batch": self._window})
        text, saved = self._work / "text.txt", self._work / f"{name}.logits"
        files = ["--model", model, "--file", text, "--save-all-logits", saved]
        flags = ["--chunks", self._text.windows, "--threads", self._threads, "--no-escape", "--no-warmup"]
        run(PERPLEXITY, *files, *flags, threads=self._threads, settings=settings)
        return saved


def _divergence(reference: Array, other: Array) -> float:
    above_floor = reference > reference.max() - 15.99
    return float(np.sum(np.exp(reference) * (reference - other), where=above_floor))


def _steps(saved: Path) -> Iterator[_Step]:
    """The file has three sizes and the tokens, then a scale, an offset and 16-bit levels for each scored position."""
    with saved.open("rb") as stream:
        try:
            window, size, count = map(int, np.frombuffer(stream.read(20), np.int32, offset=8))
            tokens = np.frombuffer(stream.read(4 * window * count), np.int32).reshape(count, window)
            row = np.dtype([("scale", "f4"), ("offset", "f4"), ("levels", "u2", size + size % 2)])
            for actual in tokens[:, window // 2 + 1 :].flat:
                scale, offset, levels = np.frombuffer(stream.read(row.itemsize), row, 1)[0]
                if not np.isfinite(scale + offset):
                    raise not_finite()
                yield _Step(levels[:size] * float(scale) + float(offset), int(actual))
        except ValueError as error:
            message = f"`{PERPLEXITY}` left its probabilities unfinished"
            raise MachineError(message, "check this machine's memory and disk") from error
