"""Perplexity, and KL divergence from the model as it arrived, by `llama-perplexity`."""

import logging
import math
import re
from pathlib import Path

from edgekit.bundle.language import LlamaSettings, Quality
from edgekit.errors import InputError, RefusedError
from edgekit.language.programs import PERPLEXITY, failure, run
from edgekit.language.text import Text

_WINDOW, _LEAST_TOKENS = 256, 32
_FIGURE = r" +(\S+) ± +\S+(?: %)?"
_RUNNING = re.compile(rf"^ *\d+{_FIGURE * 5} *$", re.MULTILINE)  # perplexity, its ratio, KL, Δp, the same top token
_log = logging.getLogger(__name__)


class Judge:
    """Scores the second half of each window of a text, given the first. The reference is run only once."""

    def __init__(self, text: Text, tokens: int, context: int, work: Path, threads: int) -> None:
        if tokens < _LEAST_TOKENS:
            raise InputError(f"{text.label} has only {tokens} tokens", f"give at least {_LEAST_TOKENS}; 4096 are used")
        self._window = min(_WINDOW, context, tokens // 2)  # the program wants two
        self._count = min(text.windows, tokens // self._window)
        self._label, self._threads = text.label, threads
        self._file, self._logits = work / "text.txt", work / "reference.logits"
        self._file.write_bytes(text.content.encode(errors="replace"))
        self._reference: float | None = None

    def alone(self, model: Path, settings: LlamaSettings) -> Quality:
        return self._quality(self._perplexity(model, settings))

    def against(self, model: Path, settings: LlamaSettings, reference: Path, kind: str) -> Quality:
        if self._reference is None:
            _log.info("Measuring the perplexity of the %s original", kind)
            mapped = settings.model_copy(update={"mmap": True, "repack": False})  # it may be larger than the memory
            self._reference = self._perplexity(reference, mapped, "--kl-divergence-base", self._logits)
        printed = self._run(model, settings, "--kl-divergence", "--kl-divergence-base", self._logits)
        if len(rows := _RUNNING.findall(printed)) != self._count:
            raise failure(PERPLEXITY, printed)
        perplexity, _, divergence, _, same = rows[-1]
        compared = {
            "reference": kind,
            "reference_perplexity": self._reference,
            "kl_divergence": max(_finite(divergence), 0),
            "same_top_token": round(_finite(same) / 100, 5),
        }
        return self._quality(_finite(perplexity)).model_copy(update=compared)

    def _quality(self, perplexity: float) -> Quality:
        scored = self._count * (self._window - self._window // 2 - 1)
        return Quality(text=self._label, tokens=scored, perplexity=perplexity)

    def _perplexity(self, model: Path, settings: LlamaSettings, *more: object) -> float:
        printed = self._run(model, settings, *more)
        if not (found := re.search(rf"\[{self._count}\]([^,\s]+),", printed)):
            raise failure(PERPLEXITY, printed)
        return _finite(found[1])

    def _run(self, model: Path, settings: LlamaSettings, *more: object) -> str:
        flags = settings.model_copy(update={"context": self._window, "batch": self._window}).flags
        flags += ["--chunks", str(self._count), "--threads", str(self._threads), "--no-escape", "--no-warmup"]
        return run(PERPLEXITY, "--model", model, "--file", self._file, *flags, *more, threads=self._threads)


def _finite(figure: str) -> float:
    if not math.isfinite(number := float(figure)):
        hint = "its activations may overflow 16 bits; try `--precision fp32`"
        raise RefusedError("the model's logits in llama.cpp are not finite", hint)
    return number
