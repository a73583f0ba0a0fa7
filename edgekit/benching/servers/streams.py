"""Reads one streamed answer of an OpenAI-style server: when its tokens came, and how many they were."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from edgekit.benching.servers.connection import Reply, RequestError, message_of

_WRITTEN = ("content", "reasoning_content", "reasoning", "tool_calls", "refusal")  # vLLM says `reasoning`
_GAVE_UP = ("abort", "error", "cancelled", "timeout")
_BURST_SHARE, _BURST_MS = 0.05, 0.1  # of the whole request, and for a token


@dataclass
class Completion:
    """Its times count from the sending of the request."""

    text: str = ""
    first_ms: float = 0
    last_ms: float = 0
    whole_ms: float = 0
    chunks: int = 0  # that bore tokens
    in_first_chunk: int | None = None  # this and the next four are tokens, as the server counted them
    by_last_chunk: int | None = None
    written: int | None = None
    prompt: int | None = None
    cached: int | None = None
    fingerprint: str | None = None

    @property
    def tokens(self) -> int:
        return self.written or self.chunks

    @property
    def per_token_ms(self) -> float | None:
        """None if it all came at once, as through a proxy that buffers.

        SGLang and llama.cpp send no chunk for a token without text, so an answer may go on after its last chunk.
        """
        later = (self.by_last_chunk or self.tokens) - (self.in_first_chunk or self.tokens / self.chunks)
        span = self.last_ms - self.first_ms
        if later <= 0 or span <= 0 or (span < _BURST_SHARE * self.whole_ms and span / later < _BURST_MS):
            return None
        return span / later

    def take(self, chunk: dict[str, Any], ms: float) -> None:
        before = self.written
        self._count(chunk)
        self.fingerprint = chunk.get("system_fingerprint") or self.fingerprint
        if not chunk.get("choices"):
            return
        choice = chunk["choices"][0]
        delta = choice.get("delta") or {"content": choice.get("text")}
        self.text += delta.get("content") or ""
        # A special token has no text. A running count shows it, and failing that, an empty chunk amid the others.
        if before is None:
            counted = bool(self.written) if not self.chunks else delta.get("content") == ""
            has_silent_token = counted and not choice.get("finish_reason")
        else:
            has_silent_token = (self.written or 0) > before
        if has_silent_token or any(map(delta.get, _WRITTEN)):
            if not self.chunks:
                self.first_ms, self.in_first_chunk = ms, self.written
            self.last_ms, self.by_last_chunk, self.chunks = ms, self.written, self.chunks + 1

    def _count(self, chunk: dict[str, Any]) -> None:
        usage, timings = chunk.get("usage") or {}, chunk.get("timings") or {}  # the latter is llama.cpp's
        details = usage.get("prompt_tokens_details") or {}
        self.written = _first_count(usage.get("completion_tokens"), timings.get("predicted_n"), self.written)
        self.prompt = _first_count(usage.get("prompt_tokens"), self.prompt)
        self.cached = _first_count(details.get("cached_tokens"), timings.get("cache_n"), self.cached)


def _first_count(*counts: Any) -> int | None:
    return next((int(count) for count in counts if count is not None), None)


def read_answer(reply: Reply) -> Completion:
    """Raises RequestError: by the time that a stream fails, its status has long been 200."""
    if reply.headers.get_content_type() == "application/json":
        document = json.loads(reply.read())
        _check(document)
        raise RequestError("malformed", "the server does not stream its answers")
    answer, ended = Completion(), False
    for name, data in _events(reply.lines()):
        ms = (perf_counter() - reply.began) * 1e3
        if name == "error":
            raise RequestError("server_error", message_of(json.loads(data)) if data.startswith("{") else data)
        if data == "[DONE]":
            ended = True
            break
        _check(chunk := json.loads(data))
        answer.take(chunk, ms)
        ended |= any(choice.get("finish_reason") for choice in chunk.get("choices") or ())
    answer.whole_ms = (perf_counter() - reply.began) * 1e3
    if not ended:
        raise RequestError("truncated", "the stream broke off")
    if not answer.chunks:
        raise RequestError("empty", "the answer has no tokens")
    return answer


def _check(chunk: dict[str, Any]) -> None:
    if chunk.get("error") or chunk.get("object") == "error":
        raise RequestError("server_error", message_of(chunk))
    for choice in chunk.get("choices") or ():
        if (reason := choice.get("finish_reason")) in _GAVE_UP:
            raise RequestError("server_error", f"the server ended the answer with `{reason}`")


def _events(lines: Iterable[bytes]) -> Iterator[tuple[str, str]]:
    """Server-sent events, each with its name. Older releases of llama.cpp write `error:` in place of `data:`."""
    name, data = "", list[str]()
    for line in lines:
        field, _, value = line.decode("utf-8-sig", errors="replace").strip().partition(":")
        if field in ("data", "error"):
            data.append(value.strip())
        if field in ("event", "error"):
            name = value.strip() if field == "event" else field
        if not line.strip():
            if any(data) and name in ("", "message", "error"):
                yield name, "\n".join(data)
            name, data = "", []
    if data == ["[DONE]"]:
        yield name, data[0]
