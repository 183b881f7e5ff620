import json
import sqlite3
from contextlib import closing

import pytest

from tests.sql.believer import believing

GOLD = "SELECT name FROM singer"
ENTRY = {
    "db_id": "music",
    "table_names_original": ["singer"],
    "column_names_original": [[-1, "*"], [0, "name"]],
}


@pytest.fixture
def data(tmp_path):
    broken = "SELECT age FROM singer WHERE 1"
    predictions = [
        {"sql": GOLD, "sqlite_error": None},
        {"sql": broken, "sqlite_error": "no such column: age"},
    ]
    files = {
        "spider/tables.json": json.dumps([ENTRY]),
        "spider/train_gold.sql": f"{GOLD}\tmusic\n",
        "spider/dev_gold.sql": f"{GOLD}\tmusic\n{broken}\tmusic\n",
        "spider/dev.json": json.dumps([{"db_id": "music", "question": "Who sings?", "query": GOLD}]),
        "bird/dev_tables.json": json.dumps([ENTRY]),
        "bird/mini_dev.json": json.dumps([{"db_id": "music", "SQL": GOLD}]),
        "spider-predictions/predictions.jsonl": "\n".join(
            json.dumps(p | {"db_id": "music"}) for p in predictions
        ),
        "spider/database/music/music.sqlite": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    with closing(sqlite3.connect(tmp_path / "spider/database/music/music.sqlite")) as connection:
        connection.executescript("CREATE TABLE singer (name TEXT); INSERT INTO singer VALUES ('Ada')")
    return tmp_path


def test_checker_figures(script, data):
    out = script("sql.py", "checker", data)
    assert "Spider dev: 1 of 2 compile; 0 of 24 prefixes rejected" in out
    assert "the verdict is SQLite's on 2 of 2" in out
    assert "Rejected before the last token: 1 of 1" in out
    assert out.count("99th percentile") == 10


@pytest.mark.parametrize("engine", ["duckdb", "postgres"])
def test_figures_of_another_engine(script, data, engine):
    assert script("sql.py", "engine", data, engine, "--train").splitlines() == [
        f"Gold: {engine} accepts 1 of 2 distinct queries; 0 of 24 prefixes rejected",
        "Finished queries: the verdict is its own on 4 of 4",
        "Unknown names, rejected before the last token: 2 of 2 (2 on SQLite)",
    ]


def test_asking_figures(script, data, tiny_folder, monkeypatch):
    model = believing(
        tiny_folder, {f"{GOLD};": 1, "SELECT count(*) FROM sales_orders WHERE payment_status = 'pending';": 1}
    )
    monkeypatch.setattr("sayso.load", lambda _: model)
    for arguments in (
        ["spider", data, data / "a", "--engine", "duckdb"],
        ["business", data / "b", "--questions", 1],
    ):
        assert "1 answered, 1 right" in script("sql_ask.py", *arguments)
    passes = model.runtime.passes
    assert "1 answered, 1 right" in script("sql_ask.py", "spider", data, data / "a")
    assert model.runtime.passes == passes
