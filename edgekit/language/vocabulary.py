"""A model's tokenizer in llama.cpp's terms, from its definition or else SentencePiece's `tokenizer.model`."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from gguf import TokenType
from sentencepiece import SentencePieceProcessor, sentencepiece_model_pb2

from edgekit.errors import InputError
from edgekit.language.assembly import JSON, added_tokens, assemble, read_settings
from edgekit.language.definition import Definition
from edgekit.language.files import Files, whole
from edgekit.language.pre_tokenizers import no_match, pre_tokenizer_name

SPACE = "\u2581"
PIECES = "tokenizer.model"
_BYTE = re.compile(r"<0x[0-9A-F]{2}>")
_LAST = -1e9  # the score of a token that no merge makes

Gap = Literal["unnormalised", "leading space", "beside special"]  # a kind of text


@dataclass
class Vocabulary:
    kind: Literal["gpt2", "llama"]  # llama.cpp's names for byte-level BPE and for SentencePiece's
    tokens: dict[int, tuple[str, int]]  # each one's text and type
    encode: Callable[[str], list[int]]  # the original tokenizer, with nothing added at either end
    first: int | None  # the token that begins every text
    appends: bool = False  # the original ends each text with a token too
    pre_tokenizer: str = "default"
    merges: list[str] = field(default_factory=list)
    scores: dict[int, float] = field(default_factory=dict)
    space_prefix: bool = False
    unknown: int | None = None  # what a byte-level tokenizer gives for a byte that it lacks
    gaps: set[Gap] = field(default_factory=set)  # where the definition asks for what llama.cpp cannot be told


def read_vocabulary(files: Files) -> Vocabulary:
    settings = read_settings(files)
    if definition := assemble(files, settings):
        return _from_definition(definition)
    if file := files.find(PIECES):
        content = whole(file).read_bytes()
        try:
            SentencePieceProcessor().LoadFromSerializedProto(content)
        except (RuntimeError, ValueError) as error:
            raise InputError(f"{files.named(PIECES)} is not a SentencePiece model", f"add `{JSON}`") from error
        return _from_pieces(sentencepiece_model_pb2.ModelProto.FromString(content), files, settings)
    hint = "save the tokenizer there too, with transformers' `save_pretrained`"
    raise InputError(f"`{files.where}` has neither `{JSON}` nor `{PIECES}`", hint)


def _from_definition(definition: Definition) -> Vocabulary:
    model, normalisers, splitters, added_ones, tokenizer = definition
    if model["type"] != "BPE":
        raise no_match({"model": model["type"]})
    if odd := {key: model[key] for key in ("continuing_subword_prefix", "end_of_word_suffix") if model.get(key)}:
        raise no_match(odd)
    framed, bare = (tokenizer.encode("a", add_special_tokens=adds).ids for adds in (True, False))
    before = framed[: framed.index(bare[0])] if bare else framed
    if len(before) > 1:
        raise no_match({"begins every text with": before})
    found = Vocabulary(
        "llama" if model["byte_fallback"] else "gpt2",
        {number: (text, TokenType.NORMAL) for text, number in model["vocab"].items()},
        lambda text: tokenizer.encode(text, add_special_tokens=False).ids,
        first=before[0] if before else None,
        appends=len(framed) > len(before) + len(bare),
    )
    if {"type": "NFC"} in normalisers:
        normalisers.remove({"type": "NFC"})
        found.gaps.add("unnormalised")
    if any(step["type"] == "ByteLevel" for step in splitters):
        if normalisers:
            raise no_match(normalisers)
        found.kind, found.pre_tokenizer = "gpt2", pre_tokenizer_name(splitters, model["ignore_merges"])
        found.merges = [" ".join(pair) for pair in model["merges"]]
        found.unknown = model["vocab"].get(model["unk_token"])
    else:
        _as_pieces(found, model, normalisers + splitters)
    for added in added_ones:
        _add(found, added["id"], added, is_unknown=added["content"] == model["unk_token"])
    return found


def _as_pieces(found: Vocabulary, model: dict[str, Any], steps: list[dict[str, Any]]) -> None:
    """llama.cpp joins the pair whose result scores highest, so the order of the merges becomes the scores."""
    if not model["byte_fallback"]:
        raise no_match({"byte_fallback": False})
    for step in steps:
        match step:
            case {"type": "Prepend", "prepend": "\u2581"}:
                found.space_prefix = True
            case {"type": "Metaspace", "replacement": "\u2581", "prepend_scheme": scheme}:
                found.space_prefix = scheme != "never"
                found.gaps.update(("leading space", "beside special") if found.space_prefix else ())
            case {"type": "Replace" | "Split", "pattern": {"String": " "}}:
                pass
            case _:
                raise no_match(step)
    for rank, pair in enumerate(model["merges"]):
        found.scores.setdefault(model["vocab"]["".join(pair)], -float(rank))
    for number, (text, _) in found.tokens.items():
        found.scores.setdefault(number, _LAST)
        found.tokens[number] = text, TokenType.BYTE if _BYTE.fullmatch(text) else TokenType.NORMAL


def _add(found: Vocabulary, number: int, added: dict[str, Any], is_unknown: bool = False) -> None:
    text = added["content"]
    if found.kind == "llama" and _BYTE.fullmatch(
        text
    ):  # a trainer's way to reserve it; as a control it would not print
        found.tokens[number] = text, TokenType.BYTE
        return
    if any(map(added.get, ("lstrip", "rstrip", "single_word"))) or (found.space_prefix and added.get("normalized")):
        found.gaps.add("beside special")
    if added.get("special"):
        found.tokens[number] = text, TokenType.UNKNOWN if is_unknown else TokenType.CONTROL
    elif not (found.kind == "llama" and SPACE in text and number in found.tokens):  # the merges reach a run of spaces
        found.tokens[number] = text, TokenType.USER_DEFINED


def _from_pieces(proto: Any, files: Files, settings: dict[str, Any]) -> Vocabulary:
    trainer, normaliser = proto.trainer_spec, proto.normalizer_spec
    if trainer.model_type != trainer.BPE or not trainer.byte_fallback:
        raise no_match({"model": trainer.ModelType.Name(trainer.model_type), "byte_fallback": trainer.byte_fallback})
    # transformers applies none of SentencePiece's tidying to these families, and neither does llama.cpp.
    normaliser.precompiled_charsmap, normaliser.remove_extra_whitespaces = b"", False
    prefix = normaliser.add_dummy_prefix and settings.get("add_prefix_space") is not False
    only_first = prefix and settings.get("legacy") is False  # no space is added after a special token
    normaliser.add_dummy_prefix = False
    processor = SentencePieceProcessor(model_proto=proto.SerializeToString())
    tokens = {
        number: (piece.piece.replace(SPACE, " ") if piece.type == TokenType.USER_DEFINED else piece.piece, piece.type)
        for number, piece in enumerate(proto.pieces)
    }
    whole_tokens: dict[str, int] = {}

    def encode(text: str) -> list[int]:
        names = "|".join(map(re.escape, sorted(whole_tokens, key=len, reverse=True)))
        numbers: list[int] = []
        for at, part in enumerate(filter(None, re.split(f"({names})", text))):
            space = " " * (prefix and not (only_first and at))
            numbers += [whole_tokens[part]] if part in whole_tokens else processor.encode(space + part)
        return numbers

    begins = settings.get("add_bos_token", True) and processor.bos_id() >= 0
    found = Vocabulary("llama", tokens, encode, processor.bos_id() if begins else None)
    found.appends, found.space_prefix = bool(settings.get("add_eos_token")), prefix
    found.gaps.update(["beside special"] if only_first else ())
    found.scores = {number: piece.score for number, piece in enumerate(proto.pieces)}
    for number, token in added_tokens(files, settings).items():
        _add(found, number, token, is_unknown=number == processor.unk_id())
    whole_tokens |= {text: number for number, (text, kind) in tokens.items() if is_whole(kind)}
    return found


def is_whole(kind: int) -> bool:
    """Whether a token of this type is picked out of the text before the rest is split."""
    return kind in (TokenType.CONTROL, TokenType.USER_DEFINED, TokenType.UNKNOWN)
