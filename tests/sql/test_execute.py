import resource
import sqlite3
from contextlib import closing
from pathlib import PureWindowsPath

import pytest

from sayso.errors import SaysoError
from sayso.sql import Checker, QueryResult, run_query
from sayso.sql.database import open_database
from sayso.sql.sandbox import run_worker
from sayso.sql.sqlite.file import file_uri
from tests.sql.oracle import SCHEMA

FOREVER = "WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    path = tmp_path_factory.mktemp("sql") / "a b?mode=rw#%41é.sqlite"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(f"""PRAGMA synchronous = 0; {SCHEMA}
            INSERT INTO singer (name, age) VALUES ('Ada', 30), ('Bo', 40), (CAST(x'43ff' AS TEXT), 50);
            INSERT INTO lyrics VALUES ('Song', 'all you need'); INSERT INTO area VALUES (1, 0, 1);""")
    return path


def test_values_keep_their_types(database):
    sql = "SELECT 9223372036854775807 AS a, 0.1 AS a, 9e999 b, x'00ff' c, NULL d, 'é\n🙂' e; -- end"
    row = (2**63 - 1, 0.1, float("inf"), b"\0\xff", None, "é\n🙂")
    assert run_query(database, sql) == QueryResult(["a", "a", "b", "c", "d", "e"], [row])


@pytest.mark.parametrize(
    ("sql", "rows"),
    [
        ("SELECT name FROM singer WHERE age = 50", [("C\ufffd",)]),
        ("SELECT name FROM singer WHERE 0", []),
        ("SELECT title FROM lyrics('need')", [("Song",)]),
        ("SELECT id FROM area WHERE x0 < 1", [(1,)]),
        ("SELECT value FROM json_each('[7]')", [(7,)]),
        ("SELECT name FROM pragma_table_info('link')", [("a",), ("b",)]),
    ],
)
def test_reading(database, sql, rows):
    result = run_query(database, sql)
    assert (result.rows, result.cut, len(result.columns)) == (rows, None, 1)


def test_rows_are_cut_only_when_there_are_more(database):
    assert run_query(database, "SELECT age FROM singer", max_rows=3).cut is None
    assert len(run_query(database, f"{FOREVER} SELECT i FROM n LIMIT 1500").rows) == 1500
    assert run_query(database, f"{FOREVER} SELECT i FROM n", max_rows=2) == QueryResult(
        ["i"], [(1,), (2,)], "rows"
    )


def test_an_endless_query_keeps_its_first_rows(database):
    result = run_query(database, f"{FOREVER} SELECT i FROM n WHERE i < 4", max_seconds=0.3)
    assert result.cut == "time"
    assert result.rows[:2] == [(1,), (2,)]


def test_one_slow_step_is_ended_too(database):
    sql = "SELECT instr(printf('%.*c', 9000000, 'a'), printf('%.*c', 4000000, 'a') || 'b')"
    assert run_query(database, sql, max_seconds=0.05) == QueryResult([], [], "time")


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT randomblob(900000000)",
        f"{FOREVER} SELECT zeroblob(1000000) FROM n",
        f"{FOREVER} SELECT randomblob(10000) FROM n ORDER BY 1",
        f"{FOREVER} SELECT count(DISTINCT randomblob(10000)) FROM n",
        "SELECT length(printf('%.*c', 50000000, 'a'))",
    ],
)
def test_memory_is_limited_for_the_query_alone(database, sql):
    assert run_query(database, sql, max_memory_mb=8).cut == "memory"
    assert sqlite3.connect(":memory:").execute("PRAGMA hard_heap_limit").fetchone() == (0,)


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM singer",
        "WITH x AS (SELECT 1) UPDATE singer SET age = 0",
        "SELECT 1; DROP TABLE singer",
        "CREATE TEMP TABLE t (a)",
        "PRAGMA user_version = 7",
        "SELECT * FROM pragma_journal_mode",
        "ATTACH '{folder}/other' AS other",
        "VACUUM INTO '{folder}/other'",
        "SELECT load_extension('{folder}/other')",
    ],
)
def test_nothing_but_reading_is_allowed(database, sql):
    sql, before = sql.format(folder=database.parent), database.read_bytes()
    with pytest.raises(SaysoError):
        run_query(database, sql)
    # The worker must hold without the check on tokens, and even if the file were writable.
    request = {"task": "query", "uri": database.as_uri(), "sql": sql, "max_rows": 1}
    assert run_worker("sayso.sql.sqlite.worker", seconds=10, **request)[-1][0] == "error"
    assert database.read_bytes() == before
    assert list(database.parent.iterdir()) == [database]


def test_rows_in_a_write_ahead_log_are_seen(tmp_path):
    with closing(sqlite3.connect(tmp_path / "db")) as writer:
        writer.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (a); INSERT INTO t VALUES (1);")
        assert run_query(tmp_path / "db", "SELECT a FROM t").rows == [(1,)]


@pytest.fixture(scope="module")
def contacts(tmp_path_factory):
    """Its indexes are in an order that no stand-in would guess."""
    path = tmp_path_factory.mktemp("android") / "contacts.db"
    with closing(sqlite3.connect(path)) as connection:
        for name in ("LOCALIZED", "PHONEBOOK", "en-US"):
            connection.create_collation(name, lambda a, b: (a < b) - (a > b))
        connection.executescript("""PRAGMA synchronous = 0;
            CREATE TABLE people (name TEXT COLLATE LOCALIZED UNIQUE, city TEXT);
            CREATE INDEX by_city ON people (city COLLATE PHONEBOOK);
            CREATE TABLE keyed (name TEXT COLLATE localized PRIMARY KEY) WITHOUT ROWID;
            CREATE VIEW listed AS SELECT city COLLATE "en-US" AS city FROM people;
            INSERT INTO people VALUES ('Zoe', 'b'), ('émile', 'C'), ('ada', 'a'), ('Bo', 'd');
            INSERT INTO keyed SELECT name FROM people;""")
    return path


@pytest.mark.parametrize(
    ("sql", "values"),
    [
        ("SELECT name FROM people ORDER BY name", "ada Bo émile Zoe"),
        ("SELECT city FROM people WHERE name IN ('ada', 'Zoe') ORDER BY 1", "a b"),
        ("SELECT city FROM people WHERE name = 'ada'", "a"),
        ("SELECT name FROM people WHERE city COLLATE PHONEBOOK = 'a'", "ada"),
        ("SELECT name FROM keyed WHERE name > 'b' ORDER BY name", "Bo émile Zoe"),
        ("SELECT max(city) FROM listed", "d"),
    ],
)
def test_an_applications_own_collation_gets_a_stand_in(contacts, sql, values):
    before = contacts.read_bytes()
    assert Checker(contacts, strict=True).check(sql, final=True).status == "complete"
    assert run_query(contacts, sql).rows == [(value,) for value in values.split()]
    assert contacts.read_bytes() == before


def test_a_stand_in_collation_is_named(contacts):
    with open_database(contacts) as opened:
        assert "collation 'PHONEBOOK'" in " ".join(opened.notices)
    assert "absent" in Checker(contacts).check("SELECT 1 FROM people ORDER BY city COLLATE absent;").reason
    assert Checker("CREATE TABLE t (a COLLATE UNICODE)").check("SELECT max(a) FROM t").status == "complete"


def test_an_old_sqlite_is_named(database, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.34.1")
    for use in (lambda: run_query(database, "SELECT 1"), lambda: Checker("CREATE TABLE t (a)")):
        with pytest.raises(SaysoError, match=r"SQLite 3\.34\.1, and sayso needs 3\.36"):
            use()


def test_windows_paths_become_uris_with_no_host(database):
    assert file_uri(PureWindowsPath(r"\\nas\team share\a#1.db")) == "file:////nas/team%20share/a%231.db"
    assert file_uri(PureWindowsPath(r"C:\data\é.db")) == "file:///C:/data/%C3%A9.db"
    with closing(sqlite3.connect(file_uri(database).replace("///", "////") + "?mode=ro", uri=True)) as opened:
        assert opened.execute("SELECT count(*) FROM singer").fetchone() == (3,)


def test_a_missing_file_is_not_created(tmp_path):
    with pytest.raises(SaysoError, match="no database file"):
        run_query(tmp_path / "missing", "SELECT 1")
    assert list(tmp_path.iterdir()) == []


def test_a_foreign_file_is_an_error(tmp_path):
    (tmp_path / "notes").write_text("Not a database. " * 20)
    with pytest.raises(SaysoError, match="not a database"):
        run_query(tmp_path / "notes", "SELECT 1")


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("mysql://db.invalid/x", "MySQL"),
        ("jdbc:sqlserver://db.invalid", "SQL Server"),
        ("trino://db.invalid", "trino"),
    ],
)
def test_another_engine_is_refused_by_name(url, name):
    with pytest.raises(SaysoError, match=name):
        run_query(url, "SELECT 1")


@pytest.mark.parametrize(
    "limit", [{"max_rows": 0}, {"max_rows": 1.5}, {"max_seconds": float("nan")}, {"max_memory_mb": 1}]
)
def test_a_bad_limit_is_an_error(database, limit):
    with pytest.raises(SaysoError, match=next(iter(limit))):
        run_query(database, "SELECT 1", **limit)


def test_a_failing_query_is_an_error(database):
    with pytest.raises(SaysoError, match="integer overflow"):
        run_query(database, "SELECT abs(-9223372036854775807 - 1)")


def test_the_watchdog_takes_none_of_a_workers_memory(database):
    """A thread's stack is as large as this limit, and counts as data."""
    stack = resource.getrlimit(resource.RLIMIT_STACK)
    resource.setrlimit(resource.RLIMIT_STACK, (1 << 30 if stack[1] < 0 else stack[1], stack[1]))
    try:
        assert run_query(database, "SELECT 1", max_memory_mb=37).rows == [
            (1,)
        ]  # no idle worker has this size
    finally:
        resource.setrlimit(resource.RLIMIT_STACK, stack)
