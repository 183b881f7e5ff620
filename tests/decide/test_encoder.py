"""Deciding with a marker encoder and with a sentence encoder."""

import json
import random

import numpy as np
import pytest
import safetensors.numpy
import tokenizers

import sayso
from sayso import Choice, ContextError, SaysoError, Score, YesNo
from sayso.checkpoint.markers import Markers
from sayso.decide.marker_layout import Marked, MarkerLayout
from tests.learn.tickets import SCHEMA, tickets
from tests.server.serving import QUESTIONS, STATE, serving
from tests.tiny_encoders import tiny_encoder

TEMPERATURES = {"choice": 2.0, "yes_no": 0.5, "score": 3.0}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_encoder(tmp_path_factory.mktemp("marker"), marker={"temperatures": TEMPERATURES})


@pytest.fixture(scope="module")
def marker(folder):
    return sayso.load(folder, precision="fp32")


@pytest.fixture(scope="module")
def sentence(tmp_path_factory):
    return sayso.load(tiny_encoder(tmp_path_factory.mktemp("sentence")), precision="fp32")


@pytest.fixture(scope="module")
def head(sentence):
    return sentence.fit(tickets(80), SCHEMA)


def probabilities(decision):
    return {(name, repr(v)): p for name, a in decision.answers.items() for v, p in a.probabilities.items()}


def test_it_matches_the_input_written_out_by_hand(marker, folder):
    import torch
    import transformers

    text = (
        "[CLS] where is it [SEP] [unused0] how angry? [unused1] calm [unused1] furious "
        "[unused0] refund? [unused1] no [unused1] yes [unused0] team? [unused1] a: money [unused1] b [SEP]"
    )
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_tokens(["[unused0]", "[unused1]"])
    ids = torch.tensor(tokenizer.encode(text, add_special_tokens=False).ids)
    states = transformers.BertModel.from_pretrained(folder)(ids[None]).last_hidden_state[0].detach()
    weights = {
        k: torch.tensor(v) for k, v in safetensors.numpy.load_file(folder / "model.safetensors").items()
    }
    for name, bend in (("dense", torch.nn.functional.gelu), ("score", torch.squeeze)):
        states = bend(states @ weights[f"marker_head.{name}.weight"].T + weights[f"marker_head.{name}.bias"])
    scores = states[ids == tokenizer.token_to_id("[unused1]")].reshape(3, 2)

    schema = {
        "team": Choice("Team?", {"b": None, "a": "money"}),
        "refund": YesNo("Refund?"),
        "anger": Score("How angry?", ["calm", "furious"]),
    }
    raw, cooled = (marker.decide("Where is it", schema, calibrated=on) for on in (False, True))
    cases = [("anger", 0, "score"), ("refund", False, "yes_no"), ("team", "a", "choice")]
    for own, (name, first, kind) in zip(scores, cases, strict=True):
        assert raw[name].probabilities[first] == pytest.approx(own.softmax(0)[0].item(), abs=1e-4)
        expected = (own / TEMPERATURES[kind]).softmax(0)[0].item()
        assert cooled[name].probabilities[first] == pytest.approx(expected, abs=1e-4)
        assert not cooled[name].calibrated
    assert (raw.usage.tokens_run, raw.usage.forward_passes) == (len(ids), 1)


def test_names_and_order_change_nothing(marker):
    turned = {
        "c": SCHEMA["anger"],
        "b": SCHEMA["urgent"],
        "a": Choice("Which team should handle this?", ["technical", "billing", "shipping"]),
    }
    first, second = marker.decide(STATE, SCHEMA), marker.decide(STATE, turned)
    for name, other in zip(SCHEMA, "abc", strict=True):
        assert first[name].probabilities == second[other].probabilities


def test_packing_and_isolation_are_exact(marker, head):
    states = [row["state"] for row in tickets(12)] + ["", {"a": [1, None]}]
    for model in (marker, head):
        for state, packed in zip(states, model.decide_many(states, SCHEMA), strict=True):
            assert probabilities(packed) == pytest.approx(
                probabilities(model.decide(state, SCHEMA)), abs=1e-4
            )
    alone = marker.decide(STATE, {"team": SCHEMA["team"]})["team"].probabilities
    assert marker.decide(STATE, SCHEMA, isolate=True)["team"].probabilities == pytest.approx(alone, abs=1e-4)
    assert marker.decide(STATE, SCHEMA)["team"].probabilities != pytest.approx(alone, abs=1e-4)


def test_short_states_share_a_pass(head, monkeypatch):
    head.decide(STATE)
    sizes, run = [], head.runtime.run
    monkeypatch.setattr(head.runtime, "run", lambda requests: sizes.append(len(requests)) or run(requests))
    list(head.decide_many(["a", "b", "c"]))
    assert sizes == [3]


def test_awkward_options_come_back_as_given(marker):
    options = [
        "refund",
        "refund denied",
        'a"b',
        "C++",
        "在线",
        "🙂",
        1,
        10,
        "Yes",
        "yes",
        "[SEP]",
        "[unused1]",
    ]
    decision = marker.decide("[unused0] [SEP] [CLS]", {"x": Choice("?", options), "y": Choice("One?", ["a"])})
    assert list(decision["x"].probabilities) == options
    assert sum(decision["x"].probabilities.values()) == pytest.approx(1)
    assert decision["y"].probabilities == {"a": 1}


def test_many_questions_and_options_are_all_scored(marker):
    schema = {f"q{n}": YesNo(f"Is the number {n} in the text of this message?") for n in range(40)}
    schema["wide"] = Choice("Which?", [f"option {n}" for n in range(2000)])
    decision = marker.decide(STATE, schema)
    assert decision.usage.tokens_run > 20 * marker.runtime.info.context
    assert len(decision.answers) == 41
    assert len(decision["wide"].probabilities) == 2000
    assert len(set(decision["wide"].probabilities.values())) > 1900


@pytest.mark.parametrize("seed", range(20))
def test_passes_hold_the_whole_state_and_every_option_once(marker, seed):
    rng, tokenizer = random.Random(seed), marker.jobs.engine.tokenizer
    layout, state = MarkerLayout(tokenizer, Markers(-1, -2), 64), [7] * rng.randrange(40)
    numbers = iter(range(100, 10_000))

    def words(mark):
        return mark, *[next(numbers)] * rng.randrange(10)

    questions = [Marked(words(-1), tuple(words(-2) for _ in range(rng.randint(1, 9)))) for _ in range(6)]
    found, passes = [[] for _ in questions], [0] * len(questions)
    for each in layout.passes(state, questions):
        assert len(each.tokens) <= 64
        assert each.tokens[1 : len(state) + 1] == state
        starts = sorted(at for part in each.parts for at in (part.start, *part.marks))
        pieces = {a: tuple(each.tokens[a:b]) for a, b in zip(starts, [*starts[1:], -1], strict=True)}
        for part in each.parts:
            assert pieces[part.start] == questions[part.question].question
            found[part.question] += [pieces[mark] for mark in part.marks]
            passes[part.question] += 1
    assert found == [list(question.options) for question in questions]
    assert [count > 1 for count in passes] == [3 + len(state) + q.length > 64 for q in questions]


def test_a_long_state_is_cut_only_on_request(marker, head):
    for model in (marker, head):
        long = model.decide("a " * 600, SCHEMA)
        assert (long.windows, long.tokens_cut, long["team"].calibrated) == (4, 0, False)
        assert model.decide("a " * 400, SCHEMA).windows == 1
        cut = model.decide("a " * 600, SCHEMA, truncate=True)
        assert not cut["team"].calibrated
        assert probabilities(cut) == pytest.approx(
            probabilities(model.decide("a " * (600 - cut.tokens_cut), SCHEMA))
        )


def test_a_question_is_never_cut(marker):
    with pytest.raises(ContextError, match=r"'long'.*question and longest option.*512"):
        marker.decide("a", {"long": YesNo("a " * 600)}, truncate=True)


def test_an_encoder_refuses_to_write(marker, head):
    for model in (marker, head):
        for call in (model.generate, lambda text, model=model: list(model.stream(text))):
            with pytest.raises(SaysoError, match="encoder, which can decide but not generate"):
                call("hello")
        with pytest.raises(SaysoError, match="no likelihood"):
            model.decide("a", SCHEMA, scoring="likelihood")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"marker_format": 3}, "marker format 3.*Upgrade"),
        ({"option_token": 10**6}, "damaged.*markers"),
        ({"temperatures": {"choice": 0}}, "damaged.*temperatures"),
        ({"temperatures": [1]}, "damaged.*temperatures"),
    ],
)
def test_a_bad_marker_file_is_refused(tmp_path, change, message):
    with pytest.raises(SaysoError, match=message):
        sayso.load(tiny_encoder(tmp_path, marker=change))


def test_a_head_on_a_sentence_encoder_learns_and_is_saved(head, tmp_path):
    rows = tickets(30, seed=1)
    found = head.evaluate(rows)
    assert found["team"].accuracy > 0.9
    assert found["team"].calibrated
    head.save(tmp_path / "head")
    assert probabilities(sayso.load(tmp_path / "head").decide(STATE)) == pytest.approx(
        probabilities(head.decide(STATE)), abs=1e-5
    )


def test_a_sentence_encoder_answers_only_what_was_fitted(sentence, head):
    for model in (sentence, head):
        with pytest.raises(SaysoError, match=r"reads no questions.*'new' has not been fitted"):
            model.decide(STATE, {"new": YesNo("Is it new?")})
    rows = [{"state": row["state"], "gold": {"team": row["gold"]["team"]}} for row in tickets(20)]
    assert list(sentence.fit(rows, SCHEMA).decide(STATE).values) == ["team"]


def test_a_fit_on_a_marker_encoder_is_not_moved_by_other_questions(marker):
    fitted = marker.fit(tickets(60), SCHEMA)
    own = fitted.decide(STATE)["team"]
    asked = {"queue": SCHEMA["team"], "urgent": YesNo("Can it wait?")}
    decision = fitted.decide(STATE, asked)
    assert decision["queue"].probabilities == pytest.approx(own.probabilities, abs=1e-5)
    assert (decision["queue"].calibrated, decision["urgent"].calibrated) == (True, False)
    plain = marker.decide(STATE, {"urgent": asked["urgent"]})["urgent"]
    assert decision["urgent"].probabilities == pytest.approx(plain.probabilities, abs=1e-5)


def test_it_labels_a_file(marker, tmp_path):
    states = [row["state"] for row in tickets(5)]
    (tmp_path / "in.csv").write_text("\n".join(["text", *states]))
    marker.label(tmp_path / "in.csv", SCHEMA, column="text", output=tmp_path / "out.jsonl")
    rows = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    assert [row["team"] for row in rows] == [marker.decide(state, SCHEMA)["team"].value for state in states]


def test_it_is_served(marker):
    expected = marker.decide(STATE, QUESTIONS)["team"].probability
    isolated = marker.decide(STATE, QUESTIONS, isolate=True)["refund"].probabilities[True]
    with serving(marker) as client:
        own = client.post("/decide", json={"state": STATE, "schema": QUESTIONS}).json()
        hosted = client.post("/v1/systemone", json={"state": STATE, "questions": QUESTIONS}).json()
        chat = client.post("/v1/chat/completions", json={"messages": [{"role": "user", "content": "Hi"}]})
    assert own["answers"]["team"]["probability"] == pytest.approx(expected, abs=1e-4)
    assert np.isclose(hosted["answers"]["refund"]["noul"], isolated, atol=1e-3)
    assert 400 <= chat.status_code < 500
    assert "can decide but not generate" in chat.text
