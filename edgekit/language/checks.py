"""Checks in `llama-server`: compares its tokens with the original tokenizer's, and records the golden answer."""

import unicodedata
from itertools import zip_longest
from typing import Literal

from edgekit.bundle.language import GoldenAnswer, TokenCheck
from edgekit.errors import RefusedError
from edgekit.language.programs import LocalLlamaServer
from edgekit.language.vocabulary import KnownDifference, Vocabulary, is_atomic

_MOST_SPECIAL = 64
_PLAIN = (
    "Hello, world! It's 9:41 and they'RE sure we'll pay $1,234,567.89 (or 12345678901?) by 2031-04-05...",
    "Größere Bäume, déjà vu, ¿dónde está el niño? Zażółć gęślą jaźń; Tiếng Việt có dấu.",
    "Быстрая лиса прыгает. Καλημέρα κόσμε. Բարեւ. გამარჯობა",
    "今天天气很好，我们去公园吧。東京タワーは333メートルです。안녕하세요, 반갑습니다",  # noqa: RUF001
    "مرحبا بالعالم ١٢٣ שלום עולם नमस्ते दुनिया ४५६ สวัสดีชาวโลก தமிழ்",
    "Launch 🚀🚀 done ✅ 👩\u200d👩\u200d👧 🇯🇵 ½ ≠ ∞ “quoted” — a\u00a0b\u3000c",
    "def f(x_1):\n\tif x_1 >= 0x1F:  # why?\n        return {'a': [1, 2]}\r\n\n\n    url = 'a/b?c=d'   \n",
    "camelCaseName HTTPServer snake_case a  b   c    d\t\te \n f!!!\n\n",
)
_DIFFERENCES: dict[KnownDifference, str] = {
    "unnormalised": "on text that is not in Unicode's NFC form; `edgekit run` normalises it, and so must an app",
    "leading space": "on text that begins with a space, where llama.cpp adds another",
    "beside special": "in the spaces beside a special token, as in a chat's prompt",
}
_QUESTION, _OPENING = "What is the capital of France?", "The capital of France is"
_ANSWER_TOKENS = 16
_SURE_MARGIN = 1.0  # in nats; another processor's kernels move a logit by a small part of this


def check_tokens(
    server: LocalLlamaServer, vocabulary: Vocabulary, size: int, prompt: str
) -> tuple[TokenCheck, list[str]]:
    """A difference is refused, unless the tokenizer's definition predicts it; then it is a note."""
    special = [text for number, (text, kind) in vocabulary.tokens.items() if is_atomic(kind) and number < size]
    special = special[:: len(special) // _MOST_SPECIAL + 1]
    texts: dict[KnownDifference | None, list[str]] = {
        None: [*_PLAIN, *(text for text in special if text.strip())],
        "unnormalised": [unicodedata.normalize("NFD", _PLAIN[1])],
        "leading space": [" one space", "   three"],
        "beside special": [prompt, *(f"a{text}b {text} c\n{text}\n" for text in special[:4])],
    }
    equal, notes = [], []
    for kind, text in ((kind, text) for kind, some in texts.items() for text in some):
        original, found = vocabulary.encode(text), server.tokens(text)
        if original == found:
            equal.append(len(found))
        elif [number for number in original if number != vocabulary.unknown] == found:
            notes.append("llama.cpp drops a character that the vocabulary lacks, where the original marks it unknown")
        elif kind in vocabulary.differences and kind:
            notes.append(f"llama.cpp's tokens differ from the original tokenizer's {_DIFFERENCES[kind]}")
        else:
            at = next(at for at, (one, other) in enumerate(zip_longest(original, found)) if one != other)
            pieces = [[vocabulary.tokens.get(n, (n,))[0] for n in side[at : at + 4]] for side in (found, original)]
            raise RefusedError(
                f"llama.cpp splits {text!r} unlike the model's tokenizer: it has {pieces[0]} for {pieces[1]}",
                "upgrade llama.cpp; or if the model's makers publish a `.gguf` file, convert that",
            )
    form: Literal["NFC"] | None = "NFC" if "unnormalised" in vocabulary.differences else None
    return TokenCheck(texts=len(equal), tokens=sum(equal), normal_form=form), list(dict.fromkeys(notes))


def golden_prompt(server: LocalLlamaServer, has_template: bool, context: int) -> str:
    if has_template:
        prompt = server.ask("/apply-template", messages=[{"role": "user", "content": _QUESTION}])["prompt"]
        if len(server.tokens(prompt, framed=True)) + _ANSWER_TOKENS < context:
            return prompt
    return _OPENING


def golden_answer(server: LocalLlamaServer, prompt: str, context: int) -> GoldenAnswer:
    fed = server.tokens(prompt, framed=True)
    tokens: list[int] = []
    pieces, sure = [], 0
    for _ in range(min(_ANSWER_TOKENS, context - len(fed) - 1)):
        best, second = server.likeliest(fed + tokens, 2)
        sure += sure == len(tokens) and best["logprob"] - second["logprob"] >= _SURE_MARGIN
        pieces.append(bytes(best["bytes"]))
        tokens.append(best["id"])
        if not pieces[-1] and server.ends_answer(fed + tokens[:-1]):
            break
    return GoldenAnswer(
        prompt=prompt,
        prompt_tokens=tuple(fed),
        answer=b"".join(pieces).decode(errors="replace"),
        answer_tokens=tuple(tokens),
        sure_tokens=sure,
        sure_answer=b"".join(pieces[:sure]).decode(errors="replace").partition("\ufffd")[0],
    )
