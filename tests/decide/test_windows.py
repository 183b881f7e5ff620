import math
from itertools import pairwise

import pytest

from sayso import Choice, ContextError, Score, Tags, YesNo
from sayso.decide.decider import DecideSettings
from sayso.decide.long_text import LongText
from sayso.schema import Schema
from tests.learn.tickets import SCHEMA, tickets
from tests.long_texts import Keywords, other_text


@pytest.mark.parametrize("text", [other_text(900), "~" * 2000, "語" * 700, " " * 900 + "a"], ids=range(4))
def test_windows_cover_the_text_overlap_and_keep_to_their_size(tiny_model, text):
    tokenizer = tiny_model.jobs.engine.tokenizer
    long = LongText.of(tokenizer, text, most=None, always=0)
    windows = long.windows(long.whole, 60)
    covered = {at for start, end in windows for at in range(start, end)}
    assert covered >= {at for at, character in enumerate(text) if not character.isspace()}
    assert all(a.start < b.start < a.end for a, b in pairwise(windows))
    assert max(len(tokenizer.encode(text[start:end])) for start, end in windows) <= 63
    assert len(windows) < 3.1 * len(tokenizer.encode(text)) / 60
    assert "".join(text[start:end] for start, end in long.pieces(long.whole, 20)) == text


@pytest.mark.parametrize("place", [0, 0.5, 1])
def test_what_one_window_says_counts(tiny_model, place):
    text = other_text(2500)
    at = text.rfind(" ", 0, int(place * len(text))) + 1
    schema = {
        "refund": YesNo("Any refund?"),
        "fraud": YesNo("Any fraud?"),
        "team": Choice("Which team?", ["billing", "shipping"]),
        "anger": Score("How angry?", ["calm", "furious"]),
        "kind": Choice("Which kind?", ["fire", "flood", "not given"]),
    }
    found = Keywords(tiny_model)(f"{text[:at]}refund shipping furious flood {text[at:]}", schema)
    assert found.values == {"refund": True, "fraud": False, "team": "shipping", "anger": 1, "kind": "flood"}
    assert found.windows > 15 and found["refund"].probability == pytest.approx(1 / (1 + math.exp(-2)))


def test_windows_that_bear_on_a_choice_alike_vote(tiny_model):
    text = "shipping\n\n".join(other_text(400, seed) for seed in range(6)) + "billing"
    assert (
        Keywords(tiny_model)(text, {"team": Choice("Which?", ["billing", "shipping"])})["team"].value
        == "shipping"
    )


def test_chance_highs_of_unrelated_windows_are_no_yes(tiny_model):
    drawn = []
    model = Keywords(tiny_model, noise=lambda rng: drawn.append(rng.triangular(-3, 0.6, -1)) or drawn[-1])
    assert model(other_text(9000), {"fraud": YesNo("Any fraud?")})["fraud"].value is False
    assert max(drawn) > 0


def test_a_sentence_that_its_window_dilutes_is_read_alone(tiny_model):
    text = f"{other_text(1200)}\n\nI want a refund.\n\n{other_text(1200, 1)}"
    assert Keywords(tiny_model, most_words=45)(text, {"refund": YesNo("Any refund?")})["refund"].value is True


def test_an_objects_short_entries_are_beside_every_window(tiny_model):
    model = Keywords(tiny_model)
    found = model({"claim": "It is signed", "contract": other_text(2500), "id": 7}, {"a": YesNo("Is it so?")})
    assert found.windows > 15
    assert all(text.startswith("claim: It is signed\n") and text.endswith("id: 7") for text in model.texts)


def test_truncate_still_cuts_at_the_context(tiny_model):
    model, schema = Keywords(tiny_model), {"refund": YesNo("Any refund?")}
    text = other_text(4000) + " refund"
    cut, total = model(text, schema, truncate=True), len(tiny_model.jobs.engine.tokenizer.encode(text))
    assert model(text, schema).values == {"refund": True} != cut.values
    assert total - 4096 < cut.tokens_cut < total - 3900


def test_a_long_text_takes_small_requests_in_line_with_its_length(tiny_model, monkeypatch):
    runtime, sizes = tiny_model.runtime, []
    run = runtime.run
    monkeypatch.setattr(
        runtime, "run", lambda asked: sizes.extend(r.start + len(r.tree) for r in asked) or run(asked)
    )
    schema, text = {**SCHEMA, "topics": Tags("Which?", ["price", "delivery"])}, other_text(2500)
    task = tiny_model.jobs.engine.driver().add(tiny_model.jobs.decide(text, Schema(schema), DecideSettings()))
    assert task.size > len(tiny_model.jobs.engine.tokenizer.encode(text)) > runtime.info.context
    task.cancel()
    plain, warm = (tiny_model.decide(text, schema, temperature=t) for t in (1, 2))
    assert list(plain) == list(schema) and plain.values == warm.values and max(sizes) < 800
    roots = [p**0.5 for p in plain["team"].probabilities.values()]
    assert list(warm["team"].probabilities.values()) == pytest.approx([root / sum(roots) for root in roots])


def test_a_fitted_field_reads_a_text_whole_while_it_can(tiny_model):
    with pytest.warns(UserWarning):
        fitted = tiny_model.fit(tickets(40), SCHEMA, max_error=0.3)
    text, decider = "7 " * 1600, fitted.jobs.decider
    found = fitted.decide(text, {**SCHEMA, "other": YesNo("Is it other?")})
    whole = fitted.jobs.engine.finish(decider.job(text, fitted.schema, DecideSettings()))
    assert found["team"] == whole["team"] and found["team"].calibrated and found.windows > 1
    past = fitted.decide(text * 2)["team"]
    assert past.abstained and not past.calibrated


def test_a_schema_that_leaves_no_room_for_a_window_is_refused(tiny_model):
    with pytest.raises(ContextError, match="leaves room for only"):
        tiny_model.decide("7 " * 2000, {"a": YesNo("~" * 3880)})
