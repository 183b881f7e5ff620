import pytest

import sayso
from sayso.checkpoint.source import find_checkpoint
from sayso.checkpoint.tokenizer import Tokenizer
from sayso.decide import states
from tests.scripted import scripted


def test_a_long_state_is_cut_without_tokenising_it_whole(tiny_folder, monkeypatch):
    tokenizer = Tokenizer(find_checkpoint(tiny_folder))
    text = "You charged me twice. " * 300
    whole, encode, lengths = tokenizer.encode_rest(text), tokenizer.encode_rest, []
    monkeypatch.setattr(states, "_SAMPLE", 1000)
    monkeypatch.setattr(tokenizer, "encode_rest", lambda part: lengths.append(len(part)) or encode(part))
    assert states.state_tokens(tokenizer, text, 60, 10, True) == (whole[:50], len(whole) - 50)
    assert max(lengths) <= 1000


@pytest.mark.parametrize("room", [512, 8000, 130_000])
def test_a_huge_state_is_refused_once_its_start_fills_the_room(room):
    def encode(part):
        lengths.append(len(part))
        return part.split()

    lengths = []
    with pytest.raises(sayso.ContextError, match="about 800,0"):
        states.encode_within(encode, "word " * 800_000, room, sayso.ContextError)
    assert sum(lengths) < 5 * room + 25_000
    assert len(states.encode_within(encode, "word " * room, room, sayso.ContextError)) == room


def test_options_that_share_more_than_the_context_are_refused(tiny_folder):
    options = ["x y " * 20_000 + ending for ending in "ab"]
    with pytest.raises(sayso.ContextError, match="schema's prompt"):
        scripted(tiny_folder, lambda tokens: {}).decide("a", {"a": sayso.Choice("Which?", options)})
