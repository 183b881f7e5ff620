"""A label for an open field is read as the value that a right answer would have."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import sayso
from sayso.extract.form import read_form
from sayso.learn.example_reader import read_examples
from tests.extract.reciting import obj

DATE = {"type": "string", "format": "date"}


def read(schema, label):
    rows = [{"state": "a", "gold": {"v": label}}]
    return read_examples(rows, read_form(obj(v=schema))).rows[0].gold["v"]


@pytest.mark.parametrize(
    ("schema", "label", "value"),
    [
        (DATE, "2024-02-29", "2024-02-29"),
        (DATE, "2024-02-29 00:00:00", "2024-02-29"),
        (DATE, datetime.datetime(2024, 2, 29), "2024-02-29"),
        (DATE, datetime.date(2024, 2, 29), "2024-02-29"),
        (
            DATE | {"format": "date-time"},
            datetime.datetime.fromisoformat("2024-02-29 10:00+01:00"),
            "2024-02-29T10:00:00+01:00",
        ),
        (DATE | {"format": "date-time"}, "2024-02-29 10:00:00+01:00", "2024-02-29T10:00:00+01:00"),
        ({"type": "number"}, Decimal("19.99"), 19.99),
        ({"type": "number"}, "19.99", 19.99),
        ({"type": "number"}, "19,99", 19.99),
        ({"type": "array", "items": {"type": "string"}}, "['a b', \"it's\"]", ["a b", "it's"]),
        ({"type": "string"}, "19.99", "19.99"),
    ],
)
def test_a_label_is_spelled_as_its_value(schema, label, value):
    assert read(schema, label) == value


@pytest.mark.parametrize("label", ["3 March", "2023-02-29", "2024-02-29 10:30:00"])
def test_a_date_that_no_answer_could_match_is_an_error(label):
    with pytest.raises(sayso.SaysoError, match="is not a date"):
        read(DATE, label)


OPTIONS = ["food", "service", "C", "C#", "wait, long", "a|b", "n/a"]
TAGS = {"type": "array", "items": {"enum": OPTIONS}, "uniqueItems": True}


@pytest.mark.parametrize(
    ("label", "value"),
    [
        *(
            (label, ["food", "service"])
            for label in (
                *(f"service{between}Food" for between in ("#", "; ", "|", ", ", "\n", " / ")),
                "food, service,",
                "['food', 'service']",
                "['food' 'service']",
                '["food", "service"]',
                "('food', 'service')",
                "{'food', 'service'}",
                "[food, service]",
                "{food,service}",
                '{"choices": ["food", "service"]}',
                np.array(["food", "service"]),
                {"service", "food"},
            )
        ),
        ("C#", ["C#"]),
        ("C#food", ["food", "C"]),
        ("C##food", ["food", "C#"]),
        ("C#; C", ["C", "C#"]),
        ("food, wait, long, n/a", ["food", "wait, long", "n/a"]),
        ("a|b|food", ["food", "a|b"]),
        ("['wait, long']", ["wait, long"]),
        ("[]", []),
    ],
)
def test_several_options_in_one_label(label, value):
    assert read(TAGS, label) == value


def test_the_item_that_is_no_option_is_the_one_reported():
    with pytest.raises(sayso.SaysoError, match="did you mean 'service'"):
        read(TAGS, "wait, long; servce; food")


def test_an_abstention_on_an_object_takes_its_fields():
    schema = obj(order=obj(total={"type": "number"})) | {"required": []}
    frame = pd.DataFrame({"text": ["a", "b"], "order_abstained": [True, False], "order.total": [1.5, 2.5]})
    assert [row.gold for row in read_examples(frame, read_form(schema), "text").rows] == [
        {"order.total": 2.5}
    ]
