"""Prompts of a wanted length that no server has in its cache, made without the model's tokenizer."""

import random
from collections.abc import Callable

# Each is one token in the usual vocabularies, and as long as the others in one of letters or bytes.
_WORDS = (
    "back ball band bank bird blue boat body book call card case city cold dark deep door east face farm fast fire "
    "fish food foot game girl gold hair hand head hill home hour idea king lake land life line list love mind moon "
    "name page park path rain ring road rock room ship snow song star time town tree wall west wind wood year"
)
_TASK = "\nTell a long story."  # for a server that stops where the model does
_FEWEST, _FEW = 4, 12

_random = random.Random()  # never seeded: a second run must not find the first one's prompts


def prompt_of(words: int) -> str:
    return " ".join(_random.choices(_WORDS.split(), k=words)) + _TASK


def words_for(tokens: int, count: Callable[[int], int | None]) -> int:
    """`count` sends so many words, and gives the server's count of their tokens, with its chat template."""
    if not (least := count(_FEWEST)):
        return max(tokens - len(_TASK.split()), _FEWEST)
    words = _FEW
    for _ in range(2):  # the second corrects the first from near the goal
        if (found := count(words) or 0) == tokens or found <= least:
            return words if found == tokens else max(_FEWEST + tokens - least, _FEWEST)
        words = _FEWEST + int((tokens - least) * (words - _FEWEST) / (found - least))
        if words <= _FEWEST:
            return _FEWEST
    return words
