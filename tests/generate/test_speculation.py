"""Speculative decoding and computing few rows, against one whole row of logits for each token."""

import json
from dataclasses import replace

import pytest

import sayso
from sayso.generate import speculation
from sayso.generate.speculation import Drafter
from tests.scripted import scripted

COPY = (
    "Repeat this sentence exactly: The invoice of 14 March was charged twice to the card that ends in 4471."
)
SCHEMA = {
    "type": "object",
    "properties": {
        "team": {"enum": ["billing", "bills", "shipping"]},
        "summary": {"type": "string", "maxLength": 60},
    },
    "required": ["team", "summary"],
}


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"temperature": 0.6, "seed": 3, "repetition_penalty": 1.05},
        {"json_schema": SCHEMA},
        {"stop": "twice"},
    ],
)
def test_the_text_is_the_same(smol, monkeypatch, settings):
    fast = smol.generate(COPY, max_tokens=24, **settings)
    monkeypatch.setattr(smol.runtime, "info", replace(smol.runtime.info, guesses=False))
    monkeypatch.setattr(speculation, "FEW", 0)
    slow = smol.generate(COPY, max_tokens=24, **settings)
    assert fast.token_ids == slow.token_ids
    assert fast.usage.forward_passes <= slow.usage.forward_passes * (1 if settings else 0.6)


def test_a_rejected_draft_never_reaches_the_next_turn(tiny_folder):
    def prefer(tokens):  # goes on as before twice, and then depends on all that it has seen
        return {10 + (len(tokens) % 5 if len(tokens) % 7 else sum(tokens) % 11): 0}

    plain, drafting = scripted(tiny_folder, prefer), scripted(tiny_folder, prefer)
    drafting.runtime.info = replace(drafting.runtime.info, guesses=True)
    prompt = [10, 11, 12, 13, 14] * 2
    for length in (9, 1, 2, 30, 17):
        written = drafting.generate(prompt, max_tokens=length).token_ids
        assert written == plain.generate(prompt, max_tokens=length).token_ids
        prompt += written
    assert drafting.runtime.passes < plain.runtime.passes


def test_no_draft_passes_the_context(tiny_folder):
    model = scripted(
        tiny_folder, lambda tokens: {10 + len(tokens) % 2: 0} if len(tokens) < 20 else 1 / 0, context=20
    )
    model.runtime.info = replace(model.runtime.info, guesses=True)
    assert len(model.generate([10, 11] * 6).token_ids) == 8


@pytest.mark.parametrize(
    ("logit", "message"), [("-inf", "No token"), ("nan", "not finite"), ("inf", "not finite")]
)
def test_few_rows_fail_as_a_whole_row_does(tiny_folder, logit, message):
    ruled_out = [list(sayso.Vocabulary.of(tiny_folder).pieces).index(piece) for piece in (b"3", b"4")]
    model = scripted(
        tiny_folder, lambda tokens: dict.fromkeys(ruled_out[: 2 * len(tokens) - 2], float(logit))
    )
    with pytest.raises(sayso.SaysoError, match=message):
        model.generate([5], regex="[12][34]")


def test_rejected_drafts_become_rare():
    drafter, drafts = Drafter([1, 2, 3, 4]), 0
    for _ in range(100):
        if drafter.draft([1, 2, 3]):
            drafts += 1
            drafter.record(accepted=False)
    assert 5 < drafts < 12


def test_a_choice_needs_the_whole_output_layer_once(tiny_folder, monkeypatch):
    model, asked = sayso.load(tiny_folder, precision="fp32"), []
    run = model.runtime.run
    monkeypatch.setattr(model.runtime, "run", lambda requests: asked.extend(requests) or run(requests))
    assert len(json.loads(model.generate("Hi", regex="\\[[1-4](,[1-4]){5}\\]").text)) == 6
    assert len(asked) > 3 and sum(len(request.logits) for request in asked) == 1
