import dataclasses
import enum
import itertools
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

from sayso.errors import SchemaError
from sayso.schema import Choice, Option, Schema, Score, YesNo, read_schema
from tests.schema.refusals import refusal, values


def test_each_kind_lists_its_options_in_order():
    assert Choice("?", {"b": "bee", "a": None}).options == (Option("b", "bee"), Option("a"))
    assert YesNo("?", yes="it is", no="it is not").options == (
        Option(False, "it is not"),
        Option(True, "it is"),
    )
    score = Score("?", ["low", Option("high", "very")])
    assert score.options == (Option(0, label="low"), Option(1, "very", label="high"))
    assert score.levels == ("low", "high")
    assert score == Score("?", {"low": None, "high": "very"}) == Score("?", score.options)
    assert Score("?", range(1, 4)).levels == ("1", "2", "3")
    assert [q.ordered for q in (Choice("?", [1]), YesNo("?"), score)] == [False, False, True]


def test_values_that_python_confuses_make_different_schemas():
    alike = [True, "true", 1, 1.0, "1", False, 0, 0.0, -0.0, None, "None", ""]
    schemas = [Schema({"a": Choice("?", [value])}) for value in alike]
    assert len(set(schemas)) == len(alike)
    assert all(a != b for a, b in itertools.combinations(schemas, 2))


def test_a_schema_is_an_ordered_immutable_key():
    questions = {"b": YesNo("B?"), "a": Choice("A?", ["x", "y"])}
    schema, same = Schema(questions), Schema(questions)
    assert schema != Schema(dict(reversed(questions.items())))
    questions.clear()
    assert list(schema) == ["b", "a"]
    assert {schema: 1}[same] == 1
    assert read_schema(schema) is schema
    with pytest.raises(TypeError):
        schema["c"] = YesNo("C?")
    with pytest.raises(dataclasses.FrozenInstanceError):
        schema["a"].instructions = "changed"


def test_a_schema_sent_to_another_process_is_still_a_key():
    schema = read_schema("support-triage")
    hash(schema)
    check = (
        "import pickle, sys; from sayso.schema import read_schema;"
        "assert pickle.load(sys.stdin.buffer) in {read_schema('support-triage')}"
    )
    env = {**os.environ, "PYTHONHASHSEED": "1"}
    subprocess.run([sys.executable, "-c", check], input=pickle.dumps(schema), env=env, check=True)


def test_errors_cross_processes():
    with pytest.raises(SchemaError) as caught:
        Schema({"team": Choice("?", [])})
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_awkward_options_are_kept_exactly():
    given = ["Dr. Lee", 'a"b', "C++", "在线", "🙂", "1", 1, 10, "Yes", "yes", " yes", "", None, 2.5, "true"]
    assert values(read_schema({"a": Choice("?", given)})["a"]) == repr(given)


def test_options_come_from_any_collection():
    class Team(enum.StrEnum):
        A = "a"
        B = "b"

    for given in (Team, ("a", "b"), iter("ab"), {"b", "a"}, {"a": 1, "b": 2}.keys(), np.array(["a", "b"])):
        assert Choice("?", given) == Choice("?", ["a", "b"])
    assert Choice("?", np.arange(2)) == Choice("?", [0, 1])


@pytest.mark.parametrize(
    ("question", "cause"),
    [
        (Choice("?", []), "no options"),
        (Score("?", []), "no options"),
        (Choice("?", ["a", "b", "a"]), "'a' twice"),
        (Score("?", ["low", "low"]), "'low' twice"),
        (Choice("?", [1, True]), "1 and True"),
        (Choice("?", [1, 1.0]), "1 and 1.0"),
        (Choice("?", "abc"), "must be a list"),
        (Choice("?", None), "must be a list"),
        (Score("?", 5), "must be a list"),
        (Score("?", {"low", "high"}), "no order"),
        (Score("?", [None]), "must be text"),
        (Choice("?", [float("nan")]), "not a JSON number"),
        (Choice("?", [float("inf")]), "not a JSON number"),
        (Choice("?", [10**5000]), "digits"),
        (Choice("?", [["a"]]), "must be text, a number"),
        (Choice("?", [b"a"]), "must be text, a number"),
        (Choice("?", {"a": 1}), "description must be text"),
        (Choice("?", ["\ud83d"]), "surrogate"),
        (Choice("?", [Option(1, label=2)]), "label must be text"),
        (Choice(["a", "b"], "Which?"), "instructions must be text"),
        (YesNo("\ud83d"), "surrogate"),
        (YesNo(" "), "asks nothing"),
        (Choice("?", itertools.count()), "more than 10,000 options"),
        (YesNo, "not a question"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_names_its_field(question, cause):
    message = refusal({"fine": YesNo("?"), "team": question})
    assert message.startswith("Field 'team': ")
    assert cause in message


@pytest.mark.parametrize("name", [1, None, ("a",), "\ud83d"], ids=ascii)
def test_a_field_name_is_text(name):
    assert "its name" in refusal({name: YesNo("?")})


def test_the_limits_are_inclusive():
    assert len(read_schema({"a": Choice("?", range(10_000))})["a"].options) == 10_000
    assert "10,000" in refusal({"a": Choice("?", range(10_001))})
    assert len(read_schema({f"f{i}": YesNo("?") for i in range(1_000)})) == 1_000
    assert "1,001 fields" in refusal({f"f{i}": YesNo("?") for i in range(1_001)})
    assert "no fields" in refusal({})
