"""Holds llama.cpp's tokens to the original tokenizer's."""

import unicodedata
from itertools import zip_longest
from typing import Literal

from edgekit.bundle.language import TokenCheck
from edgekit.errors import RefusedError
from edgekit.language.programs import Server
from edgekit.language.vocabulary import Gap, Vocabulary, is_whole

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
_GAPS: dict[Gap, str] = {
    "unnormalised": "on text that is not in Unicode's NFC form; `edgekit run` normalises it, and so must an app",
    "leading space": "on text that begins with a space, where llama.cpp adds another",
    "beside special": "in the spaces beside a special token, as in a chat's prompt",
}


def check_tokens(server: Server, vocabulary: Vocabulary, size: int, prompt: str) -> tuple[TokenCheck, list[str]]:
    """A difference is a refusal, or a note if it is of a kind that the tokenizer's definition foretells."""
    special = [text for number, (text, kind) in vocabulary.tokens.items() if is_whole(kind) and number < size]
    special = special[:: len(special) // _MOST_SPECIAL + 1]
    texts: dict[Gap | None, list[str]] = {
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
        elif kind in vocabulary.gaps and kind:
            notes.append(f"llama.cpp's tokens differ from the original tokenizer's {_GAPS[kind]}")
        else:
            at = next(at for at, (one, other) in enumerate(zip_longest(original, found)) if one != other)
            pieces = [[vocabulary.tokens.get(n, (n,))[0] for n in side[at : at + 4]] for side in (found, original)]
            raise RefusedError(
                f"llama.cpp splits {text!r} unlike the model's tokenizer: it has {pieces[0]} for {pieces[1]}",
                "upgrade llama.cpp; or if the model's makers publish a `.gguf` file, convert that",
            )
    form: Literal["NFC"] | None = "NFC" if "unnormalised" in vocabulary.gaps else None
    return TokenCheck(texts=len(equal), tokens=sum(equal), normal_form=form), list(dict.fromkeys(notes))
