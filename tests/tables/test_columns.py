import pytest

from sayso.tables import TableError, find_column, match_column, open_table, state_columns
from tests.tables.files import saved

TICKETS = "ID,Name, Message Text ,Team\n1,Ann Lee,Where is my parcel,shipping\n2,Bo Chen,,billing\n"


def states(path, *names):
    table = open_table(path)
    return [state_columns(table, names).state(row) for row in table.rows()]


def test_lookup(tmp_path):
    table = open_table(saved(tmp_path, TICKETS))
    assert find_column(table, "message  TEXT ") == find_column(table, "3") == 2
    assert match_column(table, "3") is None
    with pytest.raises(TableError, match=r"Did you mean 'Message Text'\?"):
        find_column(table, "mesage_text")


def test_names_that_differ_only_in_case(tmp_path):
    table = open_table(saved(tmp_path, "Text,text\na,b\n"))
    assert find_column(table, "text") == 1
    with pytest.raises(TableError, match="could be any of"):
        find_column(table, "TEXT")


def test_one_column_is_text_and_several_are_an_object(tmp_path):
    path = saved(tmp_path, TICKETS)
    assert states(path) == states(path, "message text") == ["Where is my parcel", None]
    assert states(path, "id", "3")[1] == {"id": "2", "Message Text": ""}
    with pytest.raises(TableError, match="twice"):
        states(path, "id", "ID")


def test_the_way_of_saving_does_not_change_a_state(tmp_path):
    one = saved(tmp_path, 'N,TEXT\n1.50," cafe\u0301\xa0au\r\nlait "\n')
    other = saved(tmp_path, '{"n": 1.50, "text": "café au\\nlait"}', "t.jsonl")
    assert states(one, "n", "text") == states(other, "n", "text") == [{"n": "1.50", "text": "café au\nlait"}]


def test_json_states(tmp_path):
    path = saved(tmp_path, '{"s": {"a": [1, true]}}\n{"s": 0}\n{"s": "\\ud83d"}\n{"s": NaN}', "t.jsonl")
    assert states(path, "s") == [{"a": [1, True]}, "0", "\ufffd", None]


def test_the_only_plausible_column(tmp_path):
    assert states(saved(tmp_path, "id,text,team\n1,荷物はどこですか,ship\n")) == ["荷物はどこですか"]
    table = open_table(saved(tmp_path, "id,subject,body\n1,My parcel is late,It has not come\n"))
    with pytest.raises(TableError, match=r"any of 'subject', 'body'\. Pass column="):
        state_columns(table)
    assert state_columns(table, exclude=[1]).names == ("body",)
