import pyarrow as pa
import pytest

import sayso
from sayso.label.draft import draft_schema
from sayso.tables import open_table
from tests.label.labels import texts
from tests.learn.tickets import tickets

COLUMNS = {
    "id": list(range(12)),
    "text": texts(12),
    "Team": ["Billing", "billing ", "Billing", "shipping", None, "tech"] * 2,
    "wantsRefund": ["Yes", "no", "", "Y", "No", ""] * 2,
    "spam": [0, 1] * 6,
    "stars": [5.0, 1.0, 3.0, float("nan")] * 3,
    "price": [1.5, 2.0] * 6,
    "day": ["2024-05-01", "2024-05-02"] * 6,
    "site": ["shop"] * 12,
}


def options(schema):
    return {name: [option.value for option in question.options] for name, question in schema.items()}


def test_columns_of_labels_become_fields_that_read_them(tiny_model):
    frame = pa.table(COLUMNS)
    schema, notes = draft_schema(open_table(frame))
    assert options(schema) == {
        "Team": ["Billing", "shipping", "tech"],
        "wantsRefund": [False, True],
        "spam": [False, True],
        "stars": [1, 3, 5],
    }
    assert schema["stars"].ordered and "wants refund" in schema["wantsRefund"].instructions
    assert "column 'text'" in notes[0] and "'id', 'text', 'price', 'day', 'site'" in notes[1]
    rows = {name: field.rows for name, field in tiny_model.evaluate(frame, schema).fields.items()}
    assert rows == {"Team": 10, "wantsRefund": 8, "spam": 12, "stars": 9}


def test_columns_can_be_named_and_gold_objects_are_read():
    table = open_table(pa.table(COLUMNS))
    assert list(draft_schema(table, ["DAY", "3"])[0]) == ["day", "Team"]
    assert "Team" not in draft_schema(table, text=["team"])[0]
    assert list(draft_schema(open_table(pa.Table.from_pylist(tickets(20))))[0]) == ["team", "urgent", "anger"]


def test_the_text_is_no_field_even_if_it_repeats():
    table = open_table(
        pa.table({"text": ["play some music", "what is the time"] * 5, "intent": ["a", "b"] * 5})
    )
    assert list(draft_schema(table)[0]) == ["intent"]


def test_no_labels_is_an_error():
    table = open_table(pa.table({"text": texts(9), "team": [""] * 9}))
    with pytest.raises(sayso.SaysoError, match="fields="):
        draft_schema(table)
    with pytest.raises(sayso.SaysoError, match="is empty"):
        draft_schema(table, ["team"])
