"""llama.cpp knows ways of splitting text only by name. This finds the one that a `tokenizer.json` spells out."""

import json
from typing import Any

from edgekit.errors import RefusedError

_SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"  # built into ByteLevel
_DIGIT, _DIGITS = r"\p{N}", r"\p{N}{1,3}"


def _by_letters(digits: str) -> str:
    return "|".join((_SUFFIX, _LEAD + r"\p{L}+", digits, r" ?[^\s\p{L}\p{N}]+[\r\n]*", _SPACES))


def _by_case(suffix: str, digits: str) -> str:
    words = (f"{_LEAD}{_UPPER}*{_LOWER}+{suffix}", f"{_LEAD}{_UPPER}+{_LOWER}*{suffix}")
    return "|".join((*words, digits, r" ?[^\s\p{L}\p{N}]+[\r\n/]*", _SPACES))


QWEN_SPLIT = _by_letters(_DIGIT)

# By the patterns that split the text in turn, and whether a word that is in the vocabulary skips the merges.
_NAMES: dict[tuple[tuple[str, ...], bool], str] = {
    ((_WORDS,), False): "gpt-2",
    ((_DIGIT, _WORDS), False): "smollm",
    ((QWEN_SPLIT,), False): "qwen2",
    ((_by_letters(_DIGITS),), True): "llama-bpe",
    ((_by_letters(_DIGITS),), False): "smaug-bpe",
    ((_by_case("", _DIGIT),), True): "tekken",
    ((_by_case(f"{_SUFFIX}?", _DIGITS),), False): "gpt-4o",
}


def steps_of(stage: dict[str, Any] | None) -> list[dict[str, Any]]:
    """A normalizer or pre-tokenizer, with its sequences flattened."""
    if not stage or stage["type"] != "Sequence":
        return [stage] if stage else []
    return [step for inner in stage.get("normalizers", stage.get("pretokenizers", ())) for step in steps_of(inner)]


def pre_tokenizer_name(steps: list[dict[str, Any]], ignore_merges: bool) -> str:
    patterns = []
    for step in steps:
        match step:
            case {"type": "ByteLevel", "add_prefix_space": False}:
                patterns += [_WORDS] * step["use_regex"]
            case {"type": "Digits", "individual_digits": True}:
                patterns.append(_DIGIT)
            case {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False} | {
                "type": "Split",
                "pattern": {"Regex": pattern},
                "behavior": "Removed",
                "invert": True,
            }:
                patterns.append(pattern)
            case _:
                raise no_match(step)
    if not (name := _NAMES.get((tuple(patterns), ignore_merges))):
        raise no_match({"splits": patterns, "ignore_merges": ignore_merges})
    return name


def no_match(part: object) -> RefusedError:
    message = f"edgekit knows no tokenizer of llama.cpp's that does what this one does: {json.dumps(part)[:400]}"
    return RefusedError(message, "if the model's makers publish a `.gguf` file, convert that")
