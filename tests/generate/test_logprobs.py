"""Log-probabilities, and the penalties and bias that come before them."""

import math

import pytest

import sayso
from tests.scripted import START, saying, scripted


@pytest.fixture(scope="module")
def fixed(tiny_folder, tiny_model):
    """At every step, a is twice as likely as b, and b as c."""
    a, b, c = (list(tiny_model.vocabulary.pieces).index(letter) for letter in (b"a", b"b", b"c"))
    return scripted(tiny_folder, lambda _: {a: math.log(4), b: math.log(2), c: 0}), a, b, c


def test_logprobs_are_among_the_allowed_tokens_and_before_the_temperature(fixed):
    model, a, b, c = fixed
    (free,) = model.generate(START, max_tokens=1, logprobs=2, temperature=0.01).logprobs
    assert (free.token, math.exp(free.logprob)) == (a, pytest.approx(4 / 7, abs=1e-4))
    assert [(token, round(7 * math.exp(p))) for token, p in free.top] == [(a, 4), (b, 2)]
    out = model.generate(START, regex="#[bc]#[bc]", logprobs=5)
    assert [round(3 * math.exp(each.logprob)) for each in out.logprobs] == [3, 2, 3, 2]
    assert [token for token, _ in out.logprobs[3].top] == [b, c]
    assert model.generate(START, max_tokens=1).logprobs is None


def test_each_piece_has_its_tokens_and_a_stop_string_has_none(tiny_folder):
    stream = saying(tiny_folder, "aé-b--".encode()).stream(START, logprobs=0, stop="--")
    assert [(piece, len(piece.logprobs)) for piece in stream] == [("a", 1), ("é", 2), ("-b", 2)]
    assert [each.token for each in stream.result.logprobs] == stream.result.token_ids[:5]


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({"presence_penalty": 1}, "abaaaa"),
        ({"presence_penalty": 2}, "abcaaa"),
        ({"frequency_penalty": 0.5}, "aababc"),
        ({"temperature": 5, "top_p": 0}, "aaaaaa"),
    ],
)
def test_penalties_count_only_the_output(fixed, settings, text):
    model, a, *_ = fixed
    assert model.generate([a, a], max_tokens=6, **settings).text == text


@pytest.mark.parametrize("beams", [1, 2])
def test_logit_bias(fixed, beams):
    model, a, _, c = fixed
    texts = [model.generate(START, max_tokens=2, beams=beams, logit_bias=b).text for b in ({a: -100}, {c: 5})]
    assert texts == ["bb", "cc"]


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ({"logit_bias": {10**6: 1}}, "no token 1000000"),
        ({"logit_bias": {"5": 1}}, "token ids"),
        ({"logit_bias": {5: 101}}, "-100 to 100"),
        ({"presence_penalty": 3}, "presence_penalty"),
        ({"logprobs": 21}, "logprobs"),
        ({"logprobs": 1, "beams": 2}, "no logprobs"),
    ],
)
def test_bad_settings(fixed, settings, fault):
    with pytest.raises(sayso.SaysoError, match=fault):
        fixed[0].stream(START, **settings)
