"""What a `Tokenizer` does, in one form. tokenizers 1.0 changed its classes and its file, and transformers needs 0.x."""

import json
from typing import Any, NamedTuple

from edgekit.language.pre_tokenizers import steps_of

Step = dict[str, Any]

_MODEL = {"byte_fallback": False, "ignore_merges": False, "unk_token": None}
_SPLIT = {"behavior": "Isolated", "invert": False}
_AT_SPACES = {"type": "Split", "pattern": {"String": "\u2581"}, "behavior": "MergedWithNext", "invert": False}


class Definition(NamedTuple):
    """In the terms of the file's version 1.0, with every default filled in."""

    model: dict[str, Any]
    normalisers: list[Step]
    splitters: list[Step]
    added: list[dict[str, Any]]
    encoder: Any  # it has `encode`, `token_to_id` and `id_to_token`


def read_definition(tokenizer: Any) -> Definition:
    saved = json.loads(tokenizer.to_str())
    if saved["version"] == "1.0":
        encoder, splitters = tokenizer, steps_of(saved["pre_tokenizer"])
    else:
        encoder, splitters = tokenizer.compile(), _join_splitters(saved)
    added = [token | {"id": encoder.token_to_id(token["content"])} for token in saved["added_tokens"]]
    return Definition(_MODEL | saved["model"], steps_of(saved["normalizer"]), splitters, added, encoder)


def _join_splitters(saved: dict[str, Any]) -> list[Step]:
    """Version 2.0 spreads ByteLevel and Metaspace over a piece normalizer, a split and a flag of the model."""
    steps = [_fill_split(step) if step["type"] == "Split" else step for step in steps_of(saved["pre_tokenizer"])]
    if saved["model"].get("byte_level"):
        steps.append({"type": "ByteLevel", "add_prefix_space": False, "use_regex": False})
    match saved["piece_normalizer"]:
        case None:
            return steps
        case {"type": "Metaspace", "whitespace_match": "only_space", "prepend": scheme} as step:
            return [step | {"prepend_scheme": scheme}, *(each for each in steps if each != _AT_SPACES)]
        case step:
            return [step, *steps]


def _fill_split(step: Step) -> Step:
    regex = step["pattern"].get("Regex")
    return _SPLIT | step | ({"pattern": {"Regex": regex["pattern"]}} if isinstance(regex, dict) else {})
