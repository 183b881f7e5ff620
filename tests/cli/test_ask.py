import csv
import io
import json
import sqlite3
from contextlib import closing

import pytest

from sayso.tables import Row, Table, write_table
from tests.sql.believer import believing

NAMES = ["=1+1", "[red]a,b\x1b[2J", None]


@pytest.fixture
def ask(run, tiny_folder, monkeypatch):
    with closing(sqlite3.connect("shop.sqlite")) as connection, connection:
        connection.execute("CREATE TABLE item (name TEXT)")
        connection.executemany("INSERT INTO item VALUES (?)", [(name,) for name in NAMES])
    model = believing(tiny_folder, {"SELECT title FROM item;": 9, "SELECT name FROM item;": 1})

    def ask(*arguments, status=0, loads=True):
        monkeypatch.setattr("sayso.load", lambda *_: model if loads else pytest.fail("It loaded a model."))
        return run("ask", *arguments, status=status)

    return ask


def test_the_query_then_a_table_whose_values_stay_text(ask):
    out, err = ask("shop.sqlite", "Which items?")
    lines = [line.rstrip() for line in out.splitlines()]
    assert lines == ["SELECT name FROM item", "", "name", "=1+1", r"[red]a,b\x1b[2J", "NULL"]
    assert err == "3 rows.\n"


def test_json(ask):
    out, err = ask("shop.sqlite", "Which items?", "--json", "--max-rows", "2")
    answer = json.loads(out)
    assert (answer["sql"], answer["columns"], answer["cut"]) == ("SELECT name FROM item", ["name"], "rows")
    assert answer["rows"] == [[name] for name in NAMES[:2]]
    assert answer["rejected"][0]["reason"] == "no such column: title"
    assert err == answer["notices"][0] + "\n"
    out, _ = ask("shop.sqlite", "--sql", "SELECT x'ff', 1e999, 1.5", "--json", loads=False)
    assert json.loads(out)["rows"] == [[{"hex": "ff"}, "Infinity", 1.5]]


def test_csv_is_exact_and_offers_the_safe_form(ask):
    out, err = ask("shop.sqlite", "Which items?", "--csv")
    assert list(csv.reader(io.StringIO(out))) == [["name"], *([name or ""] for name in NAMES)]
    assert err.startswith("SELECT name FROM item\n")
    assert "--safe" in err
    out, err = ask("shop.sqlite", "Which items?", "--csv", "--safe")
    assert out.startswith("\ufeffname\n'=1+1\n")
    assert "--safe" not in err


def test_sql_only_runs_nothing(ask, monkeypatch):
    monkeypatch.setattr("sayso.cli.ask.run_query", lambda *_, **__: pytest.fail("It ran the query."))
    assert ask("shop.sqlite", "Which items?", "--sql-only") == ("SELECT name FROM item\n", "")


def test_a_csv_file_or_workbook_is_a_database(ask, tmp_path):
    (tmp_path / "bare.csv").write_text("1,2\n3,4\n")
    out, _ = ask("bare.csv", "--no-header", "--sql", "SELECT count(*) n FROM bare", "--csv", loads=False)
    assert out == "n\n2\n"
    table = Table("t", ("name",), lambda: iter([Row(1, ("tea",))]), 1)
    write_table(tmp_path / "book.xlsx", table, [], ((row, ()) for row in table.rows()))
    out, _ = ask("book.xlsx", "--sql", "SELECT type FROM sqlite_master", "--csv", loads=False)
    assert out == "type\ntable\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["shop.sqlite", "--sql", "SELECT nmae FROM item"], "character 8: no such column: nmae"),
        (["shop.sqlite", "--sql", "DELETE FROM item"], "read-only"),
        (["shop.sqlite", "--sql", ""], "empty"),
        (["shop.sqlite", "--sql", "SELECT json('{')"], "malformed JSON"),
        (["shop.sqlite", "Why?", "--sql", "SELECT 1"], "not both"),
        (["shop.sqlite", "Why?", "--csv", "--json"], "not both"),
        (["shop.sqlite", "Why?", "--safe"], "--csv"),
        (["shop.sqlite", "Why?", "--mode", "all"], "no mode 'all'"),
        (["shop.sqlite", "Why?", "--sheet", "2"], "do not apply"),
        (["nosuch.sqlite", "Why?"], "no database file"),
        (["mysql://me:secret@host/shop", "Why?"], "MySQL"),
    ],
)
def test_an_error_is_one_line_and_needs_no_model(ask, tmp_path, arguments, message):
    _, err = ask(*arguments, status=2, loads=False)
    assert message in err
    assert err.count("\n") == 1
    assert "secret" not in err
    assert [path.name for path in tmp_path.iterdir()] == ["shop.sqlite"]
