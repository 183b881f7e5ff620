import csv
import io
import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from sayso.tables import Row, Table, write_table
from tests.sql.believer import believing

FOREVER = "WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"
NAMES = ["=1+1", "[red]a,b\x1b[2J", None]


@pytest.fixture
def ask(run, tiny_folder, monkeypatch):
    with closing(sqlite3.connect("shop.sqlite")) as connection, connection:
        connection.execute("CREATE TABLE item (name TEXT)")
        connection.executemany("INSERT INTO item VALUES (?)", [(name,) for name in NAMES])
    model = believing(tiny_folder, {"SELECT title FROM item;": 9, "SELECT name FROM item;": 1})

    def ask(*arguments, status=0, loads=True):
        monkeypatch.setattr(
            "sayso.load", lambda *_, **__: model if loads else pytest.fail("It loaded a model.")
        )
        return run("ask", *arguments, status=status)

    return ask


def test_the_query_then_a_table_whose_values_stay_text(ask):
    out, err = ask("shop.sqlite", "Which items?")
    lines = [line.rstrip() for line in out.splitlines()]
    assert lines == ["SELECT name FROM item", "", "name", "=1+1", r"[red]a,b\x1b[2J", "NULL"]
    assert re.fullmatch(r"3 rows.\nThe answer is about \d+% likely to be right.\n", err)


def test_json(ask):
    out, err = ask("shop.sqlite", "Which items?", "--json", "--max-rows", "2")
    answer = json.loads(out)
    assert (answer["sql"], answer["columns"], answer["cut"]) == ("SELECT name FROM item", ["name"], "rows")
    assert answer["rows"] == [[name] for name in NAMES[:2]]
    assert 0 < answer["probability"] < 1
    assert answer["rejected"][0]["reason"] == "no such column: title"
    assert err == answer["notices"][0] + "\n"
    out, _ = ask("shop.sqlite", "--sql", "SELECT x'ff', 1e999, 1.5", "--json", loads=False)
    assert json.loads(out)["rows"] == [[{"hex": "ff"}, "Infinity", 1.5]]


def test_a_formula_stays_text_in_csv(ask):
    out, err = ask("shop.sqlite", "Which items?", "--csv")
    assert list(csv.reader(io.StringIO(out))) == [["name"], ["'=1+1"], [NAMES[1]], [""]]
    assert err.startswith("SELECT name FROM item\n")
    assert ask("shop.sqlite", "Which items?", "--csv", "--safe")[0] == "\ufeff" + out
    assert ask("shop.sqlite", "--sql", "SELECT -1.5 n", "--csv", loads=False)[0] == "n\n-1.5\n"


def test_a_file_gets_every_row_or_the_command_fails(ask):
    many = ("shop.sqlite", "--sql", f"{FOREVER} SELECT i FROM n LIMIT 1500")
    assert len(ask(*many, "--csv", loads=False)[0].split()) == 1501
    assert len(json.loads(ask(*many, "--json", loads=False)[0])["rows"]) == 1500
    endless = ("shop.sqlite", "--sql", f"{FOREVER} SELECT i FROM n WHERE i < 3", "--max-seconds", "0.1")
    assert "Raise --max-seconds" in ask(*endless, "--csv", status=2, loads=False)[1]


def test_a_flag_settles_an_ambiguous_column(ask, tmp_path):
    (tmp_path / "t.tsv").write_text("day\tqty\n01/02/2024\t1.200\n02/01/2024\t950\n")
    query = ("t.tsv", "--csv", "--sql", "SELECT sum(qty) n, min(day) d FROM t")
    assert "may be 1.2 or 1200. Pass --decimal point" in ask(*query, status=2, loads=False)[1]
    assert "--date-order dmy" in ask(*query, "--decimal", "comma", status=2, loads=False)[1]
    out, _ = ask(*query, "--decimal", "comma", "--date-order", "mdy", loads=False)
    assert out == "n,d\n2150,2024-01-02\n"


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_the_copy_of_a_table_does_not_outlive_a_signal(ask, tmp_path, monkeypatch, ending):
    (tmp_path / "t.csv").write_text("n\n1\n")
    (temporary := tmp_path / "tmp").mkdir()
    command = [sys.executable, "-m", "sayso", "ask", "t.csv", "--sql", f"{FOREVER} SELECT max(i) FROM n"]
    environment = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, start_new_session=True
    ) as process:
        process.stdout.readline()  # the query is printed just before it runs
        time.sleep(0.3)
        (copy,) = temporary.glob("*/t.sqlite")
        assert copy.parent.stat().st_mode & 0o077 == 0
        (os.killpg if ending == signal.SIGKILL else os.kill)(process.pid, ending)
    if ending == signal.SIGKILL:
        assert copy.exists()
        monkeypatch.setattr("tempfile.tempdir", str(temporary))
        ask("t.csv", "--sql", "SELECT 1", loads=False)
    else:
        with pytest.raises(ProcessLookupError):  # the worker was in the command's process group
            os.killpg(process.pid, 0)
    assert list(temporary.iterdir()) == []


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
