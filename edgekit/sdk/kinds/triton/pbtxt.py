"""Reads protobuf's text format without the message's schema, which only Triton's own packages have."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from google.protobuf.text_format import ParseError, Tokenizer

from edgekit.errors import InputError

Message = dict[str, list[Any]]  # each field's values: text, or messages
T = TypeVar("T")

_CLOSERS = {"{": "}", "<": ">"}


def read_message(file: Path, understand: Callable[[Message], T]) -> T:
    try:
        return understand(_fields(Tokenizer(file.read_text(encoding="utf-8-sig").split("\n")), ""))
    except (OSError, ParseError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"`{file}` cannot be read: {cause}", "mend it, or give the model another name") from None


def _fields(tokens: Any, closer: str) -> Message:
    message: Message = {}
    while not (tokens.TryConsume(closer) if closer else tokens.AtEnd()):
        values = message.setdefault(tokens.ConsumeIdentifier(), [])
        tokens.TryConsume(":")
        if tokens.TryConsume("["):
            while not tokens.TryConsume("]"):
                values.append(_value(tokens))
                tokens.TryConsume(",")
        else:
            values.append(_value(tokens))
        tokens.TryConsume(",")
        tokens.TryConsume(";")
    return message


def _value(tokens: Any) -> str | Message:
    token = tokens.token
    if token[:1] in ("'", '"'):
        return tokens.ConsumeString()
    if token in _CLOSERS:
        tokens.NextToken()
        return _fields(tokens, _CLOSERS[token])
    if not token[:1].isalnum() and token[:1] not in ("-", "+", "."):
        raise tokens.ParseError("Expected a value.")
    tokens.NextToken()
    return token
