"""Asks the converted model one question, for a device to repeat."""

from edgekit.bundle.language import GoldenAnswer
from edgekit.language.programs import Server

_QUESTION, _OPENING = "What is the capital of France?", "The capital of France is"
_ANSWER_TOKENS = 16
_SURE_MARGIN = 1.0  # in nats; another processor's kernels move a logit by a small part of this


def golden_prompt(server: Server, has_template: bool, context: int) -> str:
    if has_template:
        prompt = server.ask("/apply-template", messages=[{"role": "user", "content": _QUESTION}])["prompt"]
        if len(server.tokens(prompt, framed=True)) + _ANSWER_TOKENS < context:
            return prompt
    return _OPENING


def golden_answer(server: Server, prompt: str, context: int) -> GoldenAnswer:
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
