import json
import math

import pytest

from sayso import Choice, Tags

TEXT = "It came late and cost too much."
OPTIONS = ["price", "delivery", "staff", "taste", 3]
SCHEMA = {"topics": Tags("Which topics come up?", OPTIONS), "team": Choice("Which team?", ["a", "b"])}


def test_tags_are_the_options_whose_own_question_says_yes(tiny_model):
    answer = tiny_model.decide(TEXT, SCHEMA)["topics"]
    alone = [tiny_model.decide(TEXT, {"t": Tags("Which topics come up?", [o])})["t"] for o in OPTIONS]
    assert answer.probabilities == pytest.approx(
        {k: p for a in alone for k, p in a.probabilities.items()}, abs=1e-4
    )
    assert answer.value == [option for option in OPTIONS if answer.probabilities[option] > 0.5]
    assert answer.probability == pytest.approx(
        math.prod(max(p, 1 - p) for p in answer.probabilities.values())
    )
    assert answer["price"].probabilities[True] == answer.probabilities["price"]


def test_a_decision_has_one_answer_for_the_field(tiny_model):
    decision = tiny_model.decide(TEXT, SCHEMA)
    data = json.loads(json.dumps(decision.to_dict()))
    assert list(data["answers"]) == ["topics", "team"]
    assert data["values"]["topics"] == decision["topics"].value
    assert list(data["answers"]["topics"]["probabilities"]) == list(map(str, OPTIONS))
    assert decision.by_question["topics[3]"] is decision["topics"][3]


def test_the_race_writes_tags_as_a_list(tiny_model):
    stream = tiny_model.compare(TEXT, SCHEMA, max_tokens=4)
    list(stream)
    assert stream.result.ways["decide"].values == tiny_model.decide(TEXT, SCHEMA).values


def test_the_command_shows_each_option(run, tiny_folder):
    schema = json.dumps({"topics": {"type": "tags", "options": ["price", "delivery"]}})
    out, _ = run("decide", TEXT, "--schema", schema, "--model", str(tiny_folder))
    assert sorted(line.split()[0] for line in out.splitlines()[1:]) == ["delivery", "price", "topics"]
