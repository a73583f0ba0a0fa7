"""Puts a tokenizer together as transformers does: from its definition, and the tokens that other files add."""

from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers

from edgekit.errors import InputError
from edgekit.language.files import AGAIN, Files, whole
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


def assemble(files: Files, settings: dict[str, Any]) -> Any:
    """A `Tokenizer`, or None if the files define none."""
    try:
        if (text := files.text(JSON)) is not None:
            tokenizer = Tokenizer.from_str(text)
        elif (words := files.find(_WORDS)) and (merges := files.find(_MERGES)):
            tokenizer = _byte_level(models.BPE.from_file(str(whole(words)), str(whole(merges))), settings)
        else:
            return None
    except Exception as error:
        if type(error) is not Exception:  # the library raises nothing narrower
            raise
        name = files.named(JSON) if files.find(JSON) else f"{files.named(_WORDS)} with `{_MERGES}`"
        raise InputError(f"{name} is not a tokenizer: {error}", AGAIN) from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    added = added_tokens(files, settings)
    for number, token in added.items():
        if tokenizer.token_to_id(token["content"]) is None and tokenizer.id_to_token(number) is not None:
            message = f"the files of `{files.where}` disagree on token {number}, which one calls `{token['content']}`"
            raise InputError(message, "save the tokenizer again, with transformers' `save_pretrained`")
    _add(tokenizer, [*added.values()])
    _add(tokenizer, [{"content": text, "special": True} for text in special_texts(settings)])
    return tokenizer


def _add(tokenizer: Any, tokens: list[dict[str, Any]]) -> None:
    known = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    new = (token for token in tokens if token["content"] not in known)
    tokenizer.add_tokens(
        [AddedToken(token["content"], **{flag: bool(token[flag]) for flag in _FLAGS if flag in token}) for token in new]
    )


def _byte_level(model: Any, settings: dict[str, Any]) -> Any:
    """With no definition, only the tokenizer's class says how text is split."""
    kind = str(settings.get("tokenizer_class")).removesuffix("Fast")
    if kind not in ("Qwen2Tokenizer", "GPT2Tokenizer") or settings.get("add_bos_token"):
        raise no_match({key: settings.get(key) for key in ("tokenizer_class", "add_bos_token")})
    tokenizer, is_qwen = Tokenizer(model), kind == "Qwen2Tokenizer"
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=bool(settings.get("add_prefix_space")), use_regex=not is_qwen)
    splits = [pre_tokenizers.Split(Regex(QWEN_SPLIT), "isolated")] * is_qwen
    if is_qwen:
        tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, as_bytes])
    return tokenizer
