"""A language model's answer to one prompt."""

import logging
import os
import unicodedata
from typing import Any

from edgekit.bundle import LanguageBundle
from edgekit.documents import read_text
from edgekit.errors import InputError
from edgekit.paths import user_path
from edgekit.runners.llama_server import Llama, Request, answer_in

_USUAL_TOKENS = 512
_MOST_BYTES_A_TOKEN = 64  # on average; no text comes near it
_log = logging.getLogger(__name__)


def question_for(bundle: LanguageBundle, given: object, most_tokens: int | None) -> dict[str, Any]:
    """For the likeliest token at each step. With no chat template, the model continues the prompt."""
    context = bundle.manifest.settings.context
    if most_tokens is not None and most_tokens < 1:
        raise InputError(f"`--output-tokens` cannot be {most_tokens}", "give a number from 1 up")
    prompt, tokenizer = _read_prompt(given, context), bundle.manifest.tokenizer
    if tokenizer and tokenizer.normal_form:
        prompt = unicodedata.normalize(tokenizer.normal_form, prompt)
    body = {"temperature": 0, "max_tokens": min(most_tokens or _USUAL_TOKENS, context)}
    if not bundle.manifest.architecture.chat_template:
        return body | {"prompt": prompt}
    return body | {"messages": [{"role": "user", "content": prompt}], "reasoning_format": "none"}  # thoughts stay in


def _read_prompt(given: object, context: int) -> str:
    """Text is the prompt itself, and a path names a file of it."""
    most = context * _MOST_BYTES_A_TOKEN
    too_long = InputError(f"the prompt is far too long for a context of {context:,} tokens", "shorten it")
    if isinstance(given, os.PathLike):
        if (file := user_path(given)).is_file() and file.stat().st_size > most:
            raise too_long
        given = read_text(file).rstrip("\n")
    if not isinstance(given, str) or "\0" in given or given.encode(errors="replace").decode() != given:
        raise InputError("a language model takes UTF-8 text", "give the prompt in quotes, or a `.txt` file of it")
    if not given.strip():
        raise InputError("the prompt is empty", 'write it after the bundle, as in `"What is an NPU?"`')
    if len(given) > most:
        raise too_long
    return given


def answer(llama: Llama, question: dict[str, Any], patience_s: float) -> str:
    chats = "messages" in question
    job = llama.job([Request("/v1/chat/completions" if chats else "/v1/completions", question)], patience_s)
    found = answer_in(llama.device_session.run(job, llama.files).records["answer"][0])
    if llama.program.note:
        _log.warning(llama.program.note)
    choice, written = found["choices"][0], found["usage"]["completion_tokens"]
    if choice["finish_reason"] == "length":
        limit = "`--output-tokens` allows more" if written == question["max_tokens"] else "the context is full"
        _log.warning("the answer was cut off after %d tokens; %s", written, limit)
    return (choice["message"]["content"] or "") if chats else choice["text"]
