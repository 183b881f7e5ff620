import enum

import numpy as np
import pandas as pd
import polars as pl
import pytest

from sayso import Choice, SaysoError, Score, YesNo
from sayso.learn.example_reader import read_examples
from sayso.schema import read_schema
from tests.learn.tickets import SCHEMA

TEAM, URGENT, ANGER = SCHEMA.values()
STARS = Score("Stars?", [1, 2, 3, 4, 5])
TWINS = Choice("Which?", ["Yes", "yes", "in stock", "1", 1, None])
Team = enum.Enum("Team", {"BILLING": "billing"})
Queue = enum.Enum("Queue", "BILLING SHIPPING")
Level = enum.IntEnum("Level", "LOW MID HIGH")


def read(question, *labels):
    rows = [{"state": f"text {i}", "gold": {"f": label}} for i, label in enumerate(labels)]
    return read_examples(rows, read_schema({"f": question}))


def from_table(source, columns=(), gold=None, schema=SCHEMA):
    return read_examples(source, read_schema(schema), columns, gold)


@pytest.mark.parametrize(
    ("question", "label", "value"),
    [
        *((TEAM, label, "billing") for label in ("billing", " Billing ", "BILLING\xa0", Team.BILLING)),
        *((URGENT, label, True) for label in (True, "yes", "TRUE", "1", 1, 1.0, " Y", np.bool_(True))),
        *((URGENT, label, False) for label in (False, "No", "false", "0", 0, "0.0")),
        *((ANGER, label, 2) for label in (2, 2.0, "2", "2.0", "Furious", np.int64(2))),
        *((ANGER, label, 2) for label in ("furious (2)", "Furious  (2)")),
        *((URGENT, label, True) for label in ("WAHR", "VRAI", "ИСТИНА")),
        *((TEAM, label, "billing") for label in ('"billing"', "Team.BILLING", "<Team.BILLING: 'billing'>")),
        *((Choice("?", Queue), label, 2) for label in (Queue.SHIPPING, "SHIPPING", "Queue.SHIPPING", 2, "2")),
        *((Score("?", Level), label, 1) for label in (Level.MID, "mid", "Level.MID", "mid (1)", "2", 1)),
        (STARS, "4 (3)", 3),
        (STARS, 3, 3),
        (STARS, "3", 2),
        (STARS, "3.0", 2),
        (TWINS, "Yes", "Yes"),
        (TWINS, "yes ", "yes"),
        (TWINS, "In_Stock", "in stock"),
        (TWINS, "1", "1"),
        (TWINS, 1, 1),
        (TWINS, None, None),
        (TWINS, "NULL", None),
        (Choice("Size?", [-1, 1, 2.5]), "-1", -1),
        (Choice("Size?", [-1, 1, 2.5]), "2.50", 2.5),
        (Choice("Size?", [-1, 1, 2.5]), "2,5", 2.5),
        (Choice("Done?", ["yes", "no"]), True, "yes"),
    ],
)
def test_a_label_is_understood(question, label, value):
    found = read(question, label).rows[0].gold["f"]
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("question", "label", "message"),
    [
        (TEAM, "biling", "did you mean 'billing'"),
        (TEAM, ["billing"], "is not a single label"),
        (TEAM, 0, "is not an option"),
        (URGENT, 2, "is not an option"),
        (ANGER, 3, "or an index from 0 to 2"),
        (ANGER, "furious (1)", "is not an option"),
        (Choice("Size?", [1, 2]), "1,000", "is not an option"),
        (Choice("Soil?", ["sand", "clay"]), "true", "is not an option"),
        (ANGER, 1.5, "is not an option"),
        (ANGER, True, "is not an option"),
        (STARS, "0", "is not an option"),
        (TWINS, "YES", "could be 'Yes' or 'yes'"),
    ],
)
def test_a_label_is_refused(question, label, message):
    with pytest.raises(SaysoError, match=message):
        read(question, label)


def test_unknown_labels_are_listed_with_their_rows():
    with pytest.raises(SaysoError, match=r"'sales' .* at row 2, row 4; 'legal' .* at row 3\. ") as caught:
        read(TEAM, "billing", "sales", "legal", "sales")
    assert "\n" not in str(caught.value)


def test_what_is_skipped_or_doubtful_is_noted():
    examples = read(ANGER, 1, None, " ", float("nan"), 2)
    assert [example.where for example in examples.rows] == ["row 1", "row 5"]
    assert examples.notes[0] == "Skipped for having no label: row 2, row 3, row 4."
    assert "count from 0, but no label is 0" in examples.notes[1]
    rows = [{"state": "a", "gold": {"team": "billing", "urgnet": True}}]
    assert read_examples(rows, read_schema(SCHEMA)).notes == [
        "The schema has no field for the labels of 'urgnet'.",
        "There are no labels for 'urgent', 'anger'.",
    ]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "No row has both"),
        ({"state": "a"}, "must be a list of rows"),
        (["text"], 'Row 1: .* has no "state"'),
        ([{"state": "a", "gold": "billing"}], "names no field"),
        ([{"state": "a", "gold": {"taem": "billing"}}], "Did you mean 'team'"),
        ([{"state": {1, 2}, "gold": {"team": "billing"}}], "Row 1: A state must be text or JSON"),
        ([{"state": "a", "gold": {}, "questions": {"q": {"type": "choice"}}}], "Row 1: Field 'q'"),
    ],
)
def test_malformed_rows(rows, message):
    with pytest.raises(SaysoError, match=message):
        read_examples(rows, read_schema(SCHEMA))


def test_a_row_may_bring_its_own_questions():
    row = {"state": "a", "questions": {"q": {"type": "boolean", "instructions": "Ok?"}}, "gold": {"q": "no"}}
    (example,) = read_examples([row], None).rows
    assert (example.schema["q"], example.gold) == (YesNo("Ok?"), {"q": False})


def test_every_kind_of_table_gives_the_same_examples(tmp_path):
    columns = {
        "message": ["You charged me twice", "Where is my parcel", ""],
        "Assigned to": ["Billing", "shipping", "billing"],
        "URGENT": [True, False, True],
        "anger": [0, None, 2],
    }
    pd.DataFrame(columns).to_csv(tmp_path / "t.csv", index=False)
    pd.DataFrame(columns).to_excel(tmp_path / "t.xlsx", index=False)
    for source in (tmp_path / "t.csv", tmp_path / "t.xlsx", pd.DataFrame(columns), pl.DataFrame(columns)):
        examples = from_table(source, gold={"team": "assigned to"})
        assert [(example.text, example.gold) for example in examples.rows] == [
            ("You charged me twice", {"team": "billing", "urgent": True, "anger": 0}),
            ("Where is my parcel", {"team": "shipping", "urgent": False}),
        ]
        assert any("no text" in note for note in examples.notes)


@pytest.mark.parametrize(
    ("columns", "gold", "message"),
    [
        ((), {}, "with gold={field: column}"),
        ((), {"taem": "label"}, "which is no field"),
        ((), {"team": "lable"}, "Did you mean 'label'"),
        ((), {"team": 2}, "Name columns as text"),
        (["text", "label"], {"team": "label"}, "cannot be part of the text"),
    ],
)
def test_label_columns_must_be_clear(columns, gold, message):
    with pytest.raises(SaysoError, match=message):
        from_table(pd.DataFrame({"text": ["a b c"], "label": ["billing"]}), columns, gold)


def test_jsonl_rows_are_taken_as_they_are(tmp_path):
    path = tmp_path / "rows.jsonl"
    path.write_text('\n{"state": {"a": " x ", "n": 1.50}, "gold": {"f": 3}}\n')
    (example,) = from_table(path, schema={"f": STARS}).rows
    assert (example.where, example.text, example.gold) == ("line 2", "a:  x \nn: 1.5", {"f": 3})


def test_rows_for_a_teacher_need_no_labels_but_keep_those_that_they_have(tmp_path):
    def found(source, schema):
        examples = read_examples(source, schema and read_schema(schema), need_labels=False)
        return [(row.text, row.gold, list(row.schema)) for row in examples.rows], examples.notes

    rows = [{"state": "a"}, {"state": " "}, {"state": "b", "gold": {"team": "Billing"}}]
    expected = [("a", {}, ["team"]), ("b", {"team": "billing"}, ["team"])]
    assert found(rows, {"team": TEAM}) == (expected, ["Skipped for having no text: row 2."])
    assert found(pd.DataFrame({"text": ["a", "b"], "team": [None, "billing"]}), {"team": TEAM}) == (
        expected,
        ["Reading the text from the column 'text'."],
    )
    assert found(pd.DataFrame({"id": ["x y z"], "state": ["a"]}), {"team": TEAM}) == (expected[:1], [])
    (tmp_path / "own.jsonl").write_text('{"state": " a", "questions": {"q": {"type": "boolean"}}}\n')
    assert found(tmp_path / "own.jsonl", None) == ([(" a", {}, ["q"])], [])


def test_a_printed_abstention_and_a_missing_value_are_no_labels():
    examples = read(ANGER, "furious (2) (abstained)", pd.NA, np.float32("nan"), "calm (0)")
    assert [row.where for row in examples.rows] == ["row 4"]


def golds(source, **more):
    return [(row.text, row.gold) for row in from_table(source, **more).rows]


def test_the_text_is_not_a_longer_note_and_the_choice_is_told():
    notes = [f"Called back on day {n} and left a long message for them" for n in range(2)]
    frame = pd.DataFrame({"text": ["Bad bill", "Lost box"], "team": ["billing", "shipping"], "note": notes})
    examples = from_table(frame)
    assert [row.text for row in examples.rows] == ["Bad bill", "Lost box"]
    assert examples.notes[0] == "Reading the text from the column 'text'."


@pytest.mark.parametrize("prefix", ["", "model_"])
def test_added_columns_are_never_the_text(prefix):
    long = ["The customer wants their money back", "The customer is waiting for a parcel"]
    added = {
        "team": long,
        "comment": long,
        "comment_start": [0, 0],
        "comment_end": [5, 5],
        "sayso_error": long,
    }
    frame = pd.DataFrame({"said": ["Bad bill", "Lost box"], "Checked": ["billing", "shipping"]})
    frame = frame.assign(**{prefix + name: cells for name, cells in added.items()})
    assert golds(frame, gold={"team": "Checked"})[1] == ("Lost box", {"team": "shipping"})


def labelled(flags, prefix=""):
    answers = {"team": "billing", "team_probability": 0.5, "team_abstained": flags, "sayso_error": None}
    return pd.DataFrame({"text": list("abcdef")[: len(flags)]} | {prefix + k: v for k, v in answers.items()})


@pytest.mark.parametrize("prefix", ["", "model_"])
@pytest.mark.parametrize("kind", ["csv", "xlsx", "parquet", "jsonl"])
def test_abstained_guesses_are_no_labels(kind, prefix, tmp_path):
    frame, path = labelled([True, False, None, True], prefix), tmp_path / f"t.{kind}"
    frame["text"] = [f"Ticket {letter} is here" for letter in frame["text"]]
    if kind == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        getattr(frame, {"xlsx": "to_excel"}.get(kind, f"to_{kind}"))(path, index=False)
    examples = from_table(path, gold={"team": f"{prefix}team"})
    assert [row.text for row in examples.rows] == ["Ticket b is here", "Ticket c is here"]
    assert f"Left out 2 abstained guesses (2 by '{prefix}team_abstained')" in examples.notes[1]
    assert "a model's answers" in examples.notes[2]


def test_every_spelling_of_an_abstention_counts():
    assert len(golds(labelled(["TRUE", "1", "yes", "WAHR", "1.0", "FALSCH"]), columns="text")) == 1
    with pytest.raises(SaysoError, match="row 2: 'maybe' in 'team_abstained' is neither true nor false"):
        golds(labelled(["", "maybe"]), columns="text")
    with pytest.raises(SaysoError, match=r"Every label .* abstained\. .* clear its _abstained cell"):
        golds(labelled([True, True]), columns="text")


def test_a_persons_own_column_counts_where_the_model_abstained():
    frame = labelled([True, True], "model_").assign(team=["shipping", "technical"])
    assert golds(frame, columns="text") == [("a", {"team": "shipping"}), ("b", {"team": "technical"})]
    frame = labelled([True, True]).assign(right=["shipping", None])
    assert golds(frame, columns="text", gold={"team": "right"}) == [("a", {"team": "shipping"})]


def test_an_abstention_takes_only_its_own_field():
    assert golds(labelled([True]).assign(urgent="no"), columns="text") == [("a", {"urgent": False})]


def test_a_column_is_matched_to_one_field():
    frame = pd.DataFrame({"text": ["a"], "Wants refund": ["yes"]})
    assert golds(frame, columns="text", schema={"wants_refund": URGENT}) == [("a", {"wants_refund": True})]
    both = {"wants_refund": URGENT, "wantsRefund": URGENT}
    with pytest.raises(SaysoError, match="could be for 'wants_refund' or 'wantsRefund'"):
        golds(frame, columns="text", schema=both)
    exact = frame.rename(columns={"Wants refund": "wantsRefund"})
    assert golds(exact, columns="text", schema=both) == [("a", {"wantsRefund": True})]


def test_cells_are_read_as_label_writes_them():
    frame = pd.DataFrame({"text": list("abc"), "f": ["true", '"true"', "'+1"]})
    found = golds(frame, columns="text", schema={"f": Choice("Which?", [True, "true", "+1"])})
    assert [repr(gold["f"]) for _, gold in found] == ["True", "'true'", "'+1'"]
