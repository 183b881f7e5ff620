import io
import json
import pickle
import sys

import pytest

from sayso.tables import Column, TableError, cell_text, open_table, write_table
from tests.tables.files import cells, saved

OBJECTS = [
    {"id": i, "text": 'é"\\🙂' * (i % 50), "ok": i % 2 == 0, "x": [None, {"y": 1.5}]} for i in range(900)
]


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(OBJECTS),
        json.dumps(OBJECTS, indent=2, ensure_ascii=False).replace("\n", "\r\n").encode("utf-16"),
        "\n\n".join(map(json.dumps, OBJECTS)),
    ],
    ids=["array", "indented", "lines"],
)
@pytest.mark.parametrize("name", ["t.json", "t.jsonl", "t"])
def test_it_agrees_with_the_json_module(tmp_path, content, name):
    assert cells(saved(tmp_path, content, name)) == [tuple(OBJECTS[0]), *(tuple(o.values()) for o in OBJECTS)]


def test_an_object_carries_the_line_on_which_it_starts(tmp_path):
    text = json.dumps(OBJECTS, indent=1)
    starts = [number for number, line in enumerate(text.split("\n"), 1) if line == " {"]
    table = open_table(saved(tmp_path, text.replace("\n", "\r\n"), "t.json"))
    assert [row.number for row in table.rows()] == starts


def test_columns_are_all_the_keys(tmp_path):
    path = saved(tmp_path, '{"a": 1}\n{"b": 2, "a": 3}\n{}\n', "t.jsonl")
    assert cells(path) == [("a", "b"), (1, None), (3, 2), (None, None)]
    assert "3 cells read as empty" in open_table(path).notes[0]


def test_numbers_keep_their_spelling(tmp_path):
    spellings = ["1.10", "1E5", "-0", "0.12345678901234567890123", "9" * 5000]
    table = open_table(saved(tmp_path, "".join(f'{{"n": {n}}}\n' for n in spellings), "t.jsonl"))
    assert [cell_text(pickle.loads(pickle.dumps(row)).cells[0]) for row in table.rows()] == spellings


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"a": 1}\n{"a": \n', "line 2: not valid JSON"),
        ('{"a": 1}\n"text"\n', "line 2: .* is not an object"),
        ('{"a": 1, "a": 2}\n', "line 1: .*'a' twice"),
        ('{"a": 1,}\n', "comma follows the last"),
        ('// note\n{"a": 1}\n', "no comments"),
        ('[{"a": 1},\n]', "line 2: a comma follows the last"),
        ('[{"a": 1}\n{"a": 2}]', "line 2: a comma is missing"),
        ('[{"a": 1},\n{"a":\n oops}]', "line 3: not valid JSON"),
        ('[{"a": 1}', "ends before the array does"),
        ('[{"a": 1}]\n[{"a": 2}]', "line 2: there is text after"),
        ('{"data": [{"a": 1}]}', "array under 'data'"),
        ('{\n "data": [\n {"a": 1}]\n}', "array of objects"),
        ('{"a": ' + "[" * 200 + "]" * 200 + "}", "nested"),
        ('[{"a": ' + "[" * 200_000, "nested"),
        ("[]", "is empty"),
    ],
    ids=lambda value: value[:20],
)
def test_broken_files(tmp_path, content, message):
    with pytest.raises(TableError, match=message):
        open_table(saved(tmp_path, content, "t.json"))


def pipe(monkeypatch, content: bytes):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))


def test_standard_input_can_be_read_twice_and_leaves_no_file(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    pipe(monkeypatch, '{"a": "é"}\n{"b": 2}\n'.encode())
    table = open_table("-")
    assert list(table.rows()) == list(table.rows())
    rows = table.rows()
    del table
    assert [row.cells for row in rows] == [("é", None), (None, 2)]
    assert not list(tmp_path.iterdir())


def test_a_live_stream_gives_rows_before_it_ends(monkeypatch, capsysbinary):
    pipe(monkeypatch, b'{"a": 1.0}\n{"a": 2, "late": 1}\n{"a": 3, "Team": 1}\n')
    table = open_table("-", live=True)
    with pytest.raises(TableError, match=r"line 3 already has a column 'Team'.*prefix="):
        write_table("-", table, [Column("team")], ((row, ["x"]) for row in table.rows()))
    assert capsysbinary.readouterr().out == b'{"a": 1.0, "team": "x"}\n{"a": 2, "late": 1, "team": "x"}\n'


def test_a_live_stream_names_a_bad_byte(monkeypatch):
    pipe(monkeypatch, b'{"a": 1}\n{"a": "\xff"}\n')
    with pytest.raises(TableError, match="line 2: a byte"):
        list(open_table("-", live=True).rows())


def test_an_array_longer_than_the_buffer(tmp_path, monkeypatch):
    monkeypatch.setattr("sayso.tables.read_json.MAX_CHARACTERS", 2000)
    table = open_table(saved(tmp_path, json.dumps(OBJECTS, indent=1), "t.json"))
    assert [row.cells for row in table.rows()] == [tuple(o.values()) for o in OBJECTS]
    for size in (2500, 100_000):
        with pytest.raises(TableError, match="characters long"):
            open_table(saved(tmp_path, json.dumps([{"a": "x" * size}]), "t.json"))
