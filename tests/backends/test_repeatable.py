"""At the default precision, where a last bit can change an answer, what ran before or beside does not."""

from dataclasses import replace

import numpy as np
import pytest

import sayso

SCHEMA = {"team": sayso.Choice("Which team?", ["billing", "shipping", "technical"])}


@pytest.fixture(scope="module")
def model():
    return sayso.load("HuggingFaceTB/SmolLM2-135M-Instruct")


def test_a_seed_gives_the_same_text_whatever_is_cached(model):
    def write(topic):
        return model.generate(f"Write a story about a {topic}.", temperature=1, seed=1, max_tokens=30)

    first, again, _, later = write("lighthouse"), write("lighthouse"), write("fox"), write("lighthouse")
    assert first.usage.tokens_cached == 0 < again.usage.tokens_cached
    assert first.token_ids == again.token_ids == later.token_ids


def test_short_states_get_the_same_probabilities_packed_or_alone(model):
    states = ["Charged twice.", "Where is my parcel?", "The app crashes when I log in.", "Hello"] * 2
    for state, packed in zip(states, model.decide_many(states, SCHEMA), strict=True):
        alone = model.decide(state, SCHEMA)["team"].probabilities
        assert packed["team"].probabilities == alone


def test_an_isolated_question_gets_the_same_probabilities_alone_or_with_others(model):
    others = {"refund": sayso.YesNo("Is a refund wanted?"), "late": sayso.YesNo("Is a parcel late?")}
    alone, together = (model.decide("Charged twice.", s, isolate=True) for s in (SCHEMA, SCHEMA | others))
    assert alone["team"].probabilities == together["team"].probabilities


def test_drafts_change_no_text(model, monkeypatch):
    prompt = "Repeat this exactly: The quick brown fox jumps over the lazy dog, and then it runs home."
    drafted = model.generate(prompt, max_tokens=20)
    monkeypatch.setattr(model.runtime, "info", replace(model.runtime.info, guesses=False))
    plain = model.generate(prompt, max_tokens=20)
    assert drafted.token_ids == plain.token_ids
    assert drafted.usage.forward_passes < plain.usage.forward_passes


def test_the_default_precision_stays_close_to_fp32(model, smol):
    texts = [
        "My card was charged twice for the March invoice. Please send the second payment back today.",
        "Parcel 8841 has been stuck in Lyon for nine days, and nobody answers the phone.",
        "Since the update, the app closes as soon as I open the settings.",
    ]
    questions = [
        "Is a refund wanted?",
        "Is a parcel late?",
        "Is the customer angry?",
        "Is software at fault?",
    ]
    schema = SCHEMA | {f"q{number}": sayso.YesNo(question) for number, question in enumerate(questions)}
    exact, found = (
        np.array(
            [
                p
                for d in each.decide_many(texts, schema)
                for name in schema
                for p in d[name].probabilities.values()
            ]
        )
        for each in (smol, model)
    )
    assert model.runtime.info.precision == "w8a8"
    assert (
        0 < (exact * np.log(exact / found)).sum() / (len(texts) * len(schema)) < 0.01
    )  # the mean KL divergence
