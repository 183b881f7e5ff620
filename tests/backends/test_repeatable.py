"""At the default precision, where a last bit can change an answer, what ran before or beside does not."""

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
        assert packed["team"].probabilities == pytest.approx(alone, abs=1e-4)
