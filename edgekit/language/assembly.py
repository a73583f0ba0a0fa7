"""Puts a tokenizer together as transformers does: from its definition, and the tokens that other files add."""

import json
from typing import Any

from tokenizers import AddedToken, Tokenizer

from edgekit.errors import InputError
from edgekit.language.definition import Definition, read_definition
from edgekit.language.files import AGAIN, Files
from edgekit.language.pre_tokenizers import QWEN_SPLIT, no_match

JSON, SETTINGS = "tokenizer.json", "tokenizer_config.json"
_WORDS, _MERGES = "vocab.json", "merges.txt"
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")


def read_settings(files: Files) -> dict[str, Any]:
    """Before `added_tokens_decoder`, the special tokens had a file of their own, which won."""
    settings = files.document(SETTINGS)
    return settings if "added_tokens_decoder" in settings else settings | files.document("special_tokens_map.json")


def text_of(token: Any) -> str | None:
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) else None


def special_texts(settings: dict[str, Any]) -> list[str]:
    tokens = [settings.get(role) for role in _ROLES]
    for listed in map(settings.get, ("additional_special_tokens", "extra_special_tokens")):
        tokens += listed.values() if isinstance(listed, dict) else listed if isinstance(listed, list) else ()
    return list(dict.fromkeys(filter(None, map(text_of, tokens))))


def added_tokens(files: Files, settings: dict[str, Any]) -> dict[int, dict[str, Any]]:
    """By number, in order."""
    special = special_texts(settings)
    try:
        added = {int(number): {"content": text} for text, number in files.document("added_tokens.json").items()}
        added |= {int(number): dict(token) for number, token in (settings.get("added_tokens_decoder") or {}).items()}
        if not all(map(text_of, added.values())):
            raise ValueError("a token has no text")
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"the added tokens of `{files.where}` are damaged", AGAIN) from error
    return {n: token | ({"special": True} if token["content"] in special else {}) for n, token in sorted(added.items())}


def assemble(files: Files, settings: dict[str, Any]) -> Definition | None:
    """None if the files define no tokenizer."""
    if files.find(JSON):
        name, saved = files.named(JSON), files.document(JSON)
    elif files.find(_WORDS) and (merges := files.text(_MERGES)) is not None:
        name, saved = f"{files.named(_WORDS)} with `{_MERGES}`", _byte_level(files.document(_WORDS), merges, settings)
    else:
        return None
    if isinstance(model := saved.get("model"), dict) and model.get("dropout"):
        raise no_match({"dropout": model["dropout"]})
    try:
        tokenizer = Tokenizer.from_str(json.dumps(saved | {"truncation": None, "padding": None}))
        own = read_definition(tokenizer)
    except Exception as error:
        if type(error) not in (Exception, ValueError):  # the library raises nothing narrower
            raise
        raise InputError(f"{name} is not a tokenizer: {error}", f"{AGAIN}, or upgrade `tokenizers`") from error
    added = added_tokens(files, settings)
    for number, token in added.items():
        if own.encoder.token_to_id(token["content"]) is None and own.encoder.id_to_token(number) is not None:
            message = f"the files of `{files.where}` disagree on token {number}, which one calls `{token['content']}`"
            raise InputError(message, "save the tokenizer again, with transformers' `save_pretrained`")
    known, new = {token["content"] for token in own.added}, []
    for token in (*added.values(), *({"content": text, "special": True} for text in special_texts(settings))):
        if token["content"] not in known:
            known.add(token["content"])
            new.append(AddedToken(token["content"], **{flag: bool(token[flag]) for flag in _FLAGS if flag in token}))
    tokenizer.add_tokens(new)
    return read_definition(tokenizer) if new else own


def _byte_level(words: dict[str, Any], merges: str, settings: dict[str, Any]) -> dict[str, Any]:
    """As `tokenizer.json` would have it. With no such file, only the tokenizer's class says how text is split."""
    kind = str(settings.get("tokenizer_class")).removesuffix("Fast")
    if kind not in ("Qwen2Tokenizer", "GPT2Tokenizer") or settings.get("add_bos_token"):
        raise no_match({key: settings.get(key) for key in ("tokenizer_class", "add_bos_token")})
    is_qwen, prefix = kind == "Qwen2Tokenizer", bool(settings.get("add_prefix_space"))
    split = {"type": "Split", "pattern": {"Regex": QWEN_SPLIT}, "behavior": "Isolated", "invert": False}
    as_bytes = {"type": "ByteLevel", "add_prefix_space": prefix, "use_regex": not is_qwen, "trim_offsets": True}
    pairs = [line.split(" ") for line in merges.split("\n") if line and not line.startswith("#version")]
    return {
        "version": "1.0",
        "normalizer": {"type": "NFC"} if is_qwen else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*[split] * is_qwen, as_bytes]},
        "model": {"type": "BPE", "vocab": words, "merges": pairs},
    }
