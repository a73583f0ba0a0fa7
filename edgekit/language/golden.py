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
    count = max(min(_ANSWER_TOKENS, context - len(fed) - 1), 1)
    found = server.ask(
        "/completion", prompt=fed, n_predict=count, temperature=0, repeat_penalty=1, n_probs=2, return_tokens=True
    )
    tokens, sure = found["tokens"], 0
    # The server gives no probabilities for a token that is only part of a character.
    for token, step in zip(tokens, found.get("completion_probabilities", ()), strict=False):
        best, second = step["top_logprobs"]
        if token != best["id"] or best["logprob"] - second["logprob"] < _SURE_MARGIN:
            break
        sure += 1
    answer = found["content"]
    sure_answer = answer if sure == len(tokens) else server.text(tokens[:sure])
    return GoldenAnswer(
        prompt=prompt,
        prompt_tokens=fed,
        answer=answer,
        answer_tokens=tokens,
        sure_tokens=sure,
        sure_answer=sure_answer if answer.startswith(sure_answer) else "",
    )
