"""How each engine's stream is read. The n-th chunk arrives after 10 n ms."""

import pytest
from harness.servers.mock import delta

from edgekit.benching.servers.openai import prompt_of, words_for
from edgekit.benching.servers.streams import Completion

ROLE = delta(role="assistant", content="")


def usage(written, **more):
    return {"choices": [], "usage": {"prompt_tokens": 20, "completion_tokens": written, **more}}


def timed(count, **fields):
    return delta(**fields) | {"timings": {"predicted_n": count, "cache_n": 0}}


def text(piece, finish=None):
    return {"choices": [{"text": piece, "finish_reason": finish}]}


def read(chunks, times=None):
    answer = Completion()
    for chunk, ms in zip(chunks, times or range(10, 1000, 10), strict=False):
        answer.take(chunk, ms)
        answer.whole_ms = ms
    return answer


STREAMS = {
    "a role is no token, nor is the end": ([ROLE, *[delta(content="a")] * 3, delta("length"), usage(3)], 20, 10, 3),
    "reasoning is written too": (
        [ROLE, delta(reasoning="a"), delta(reasoning_content="b", content=None), delta(content="c"), usage(3)],
        *(20, 10, 3),
    ),
    "four tokens in every chunk": ([*[delta(content="abcd")] * 3, usage(12)], 10, 2.5, 12),
    "one token, then drafts of three": (
        [delta(role="assistant", count=0), *(delta(content="a", count=n) for n in (1, 4, 7)), usage(7)],
        *(20, 20 / 6, 7),
    ),
    "special tokens after the end, counted": (
        [delta(content="a", count=1), delta(content="", count=2), delta("length", content="", count=3), usage(3)],
        *(10, 10, 3),
    ),
    "special tokens, not counted": ([text("a"), text(""), text(""), text("", "length"), usage(3)], 10, 10, 3),
    "llama.cpp holds back a think tag": (
        [delta(role="assistant", content=None), timed(3, reasoning_content="a"), timed(4, content="b"), usage(4)],
        *(20, 10, 4),
    ),
    "llama.cpp counts a first token without text beside the role": (
        [timed(1, role="assistant", content=None), timed(2, content="a"), timed(3, content="b"), usage(3)],
        *(10, 10, 3),
    ),
    "SGLang sends nothing for special tokens after the end": (
        [ROLE, *(delta(content="a", count=n) for n in (1, 2, 3)), delta("length"), usage(9)],
        *(20, 10, 9),
    ),
    "the only count comes with the end": ([ROLE, *[delta(content="a")] * 3, delta("length", count=3)], 20, 10, 3),
    "no count at all": ([ROLE, delta(content="a"), delta(content="b"), delta("stop")], 20, 10, 2),
    "one chunk": ([delta("stop", content="all of it"), usage(3)], 10, None, 3),
}


@pytest.mark.parametrize("case", STREAMS)
def test_the_first_token_and_the_time_for_each_later_one(case):
    chunks, *expected = STREAMS[case]
    answer = read(chunks)
    assert [answer.first_ms, answer.per_token_ms, answer.tokens] == pytest.approx(expected)


def test_a_burst_from_a_buffering_proxy_gives_no_speed():
    assert read([delta(content="a")] * 3, [900, 900.01, 900.02]).per_token_ms is None
    assert read([delta(content="a")] * 3, [900, 901, 902]).per_token_ms == 1


def test_cached_tokens_are_read_in_both_forms():
    assert read([usage(1, prompt_tokens_details={"cached_tokens": 16})]).cached == 16
    assert read([{"timings": {"cache_n": 9}}, usage(1, prompt_tokens_details=None)]).cached == 9


@pytest.mark.parametrize(("count", "slack"), [(lambda text: len(text.split()) + 30, 0), (len, 4)])
def test_a_prompt_gets_its_length_from_the_server_s_counts(count, slack):
    words = words_for(300, lambda words: count(prompt_of(words)))
    assert 300 - slack <= count(prompt_of(words)) <= 300
