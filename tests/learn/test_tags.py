"""Tags, from labels to a fit, its figures and a labelled file."""

import json

import pytest

import sayso
from sayso import Tags
from sayso.extract.form import read_form
from sayso.learn.example_reader import read_examples
from sayso.learn.promise import field_promises
from sayso.schema import read_schema, to_json_schema
from tests.learn.tickets import tickets

SCHEMA = read_schema({"topics": Tags("Which topics?", ["urgent", "billing"])})


def rows(count, seed=0):
    def tags(gold):
        return ["urgent"] * gold["urgent"] + ["billing"] * (gold["team"] == "billing")

    return [{"state": row["state"], "gold": {"topics": tags(row["gold"])}} for row in tickets(count, seed)]


@pytest.fixture(scope="module")
def fitted(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tags")
    tiny_model.fit(rows(90), SCHEMA, min_recall={"topics": {"billing": 0.6}}).save(folder)
    return sayso.load(folder)


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("Billing; urgent", [True, True]),
        (["billing"], [False, True]),
        ('["urgent"]', [True, False]),
        ("None", [False, False]),
        ([], [False, False]),
        ("billing, urgent?", [True]),
    ],
)
def test_a_label_says_yes_or_no_to_each_option(label, expected):
    (example,) = read_examples([{"state": "a", "gold": {"topics": label}}], SCHEMA).rows
    assert list(example.gold.values()) == expected


def test_a_blank_is_no_label_and_a_slip_is_an_error():
    given = [{"state": "a", "gold": {"topics": label}} for label in ("urgent", " ", "biling")]
    assert "Where no option applies, write none." in " ".join(read_examples(given[:2], SCHEMA).notes)
    with pytest.raises(sayso.SaysoError, match="did you mean 'billing'"):
        read_examples(given, SCHEMA)


def test_a_recall_is_promised_for_one_options_yes():
    promises = field_promises(SCHEMA, 0.1, {"topics": {"Urgent": 0.9}})
    assert {name: p.min_recall for name, p in promises.items()} == {
        'topics["urgent"]': {1: 0.9},
        'topics["billing"]': {},
    }
    with pytest.raises(sayso.SaysoError, match="which option of 'topics'"):
        field_promises(SCHEMA, None, {"topics": 0.9})


@pytest.mark.parametrize("extracted", [False, True])
def test_the_figures_are_those_of_the_answers(fitted, extracted):
    test = rows(20, seed=1)
    found = fitted.evaluate(test, read_form(SCHEMA) if extracted else None)
    said = [decision["topics"].value for decision in fitted.decide_many(row["state"] for row in test)]
    pairs = [(row["gold"]["topics"], value) for row, value in zip(test, said, strict=True)]
    assert list(found.fields) == ["topics"] and fitted.schema == SCHEMA
    assert found["topics"].accuracy == sum(gold == value for gold, value in pairs) / 20 > 0.6
    cases = ["billing" in value for gold, value in pairs if "billing" in gold]
    assert found["topics"].options["billing"].recall == sum(cases) / len(cases)
    assert "topics[&#34;billing&#34;]" in found.to_html() and json.dumps(found.to_dict())


def test_extracting_uses_the_same_fit(fitted):
    text = rows(1, seed=2)[0]["state"]
    found = fitted.extract(text, to_json_schema(SCHEMA))["topics"]
    assert found.calibrated and found.probabilities == fitted.decide(text)["topics"].probabilities


def test_a_labelled_file_counts_each_option_and_reads_back(fitted, tmp_path):
    texts = [row["state"] for row in rows(12, seed=3)]
    summary = fitted.label(texts, output=tmp_path / "out.csv")
    decisions = list(fitted.decide_many(texts))
    assert summary.answers["topics"]["urgent"] == sum("urgent" in d["topics"].value for d in decisions)
    assert fitted.evaluate(tmp_path / "out.csv")["topics"].accuracy == 1


def test_a_fit_with_the_wording_of_format_1_still_answers_an_array(tiny_model):
    old = {name: question.unnamed for name, question in SCHEMA.questions.items()}
    assert old['topics["urgent"]'] == sayso.YesNo("Which topics?: urgent")
    model = tiny_model.fit([{"state": "a", "gold": dict.fromkeys(old, True)}], old)
    assert model.decide("b", to_json_schema(SCHEMA)).by_question == model.decide("b").answers
