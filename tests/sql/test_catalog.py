import sqlite3
from contextlib import closing

import pytest

from sayso.errors import SaysoError, SchemaError
from sayso.sql import Checker, ColumnDef, ForeignKey, catalog, catalog_from_sql, load_catalog
from tests.sql.oracle import SCHEMA, cases

ENTRY = {
    "db_id": "shop",
    "table_names_original": ["order", "line", "sqlite_sequence"],
    "column_names_original": [
        [-1, "*"],
        [0, "id"],
        [0, "Sum (€)"],
        [1, "order_id"],
        [1, "n"],
        [2, "name"],
        [2, "seq"],
    ],
    "column_types": ["text", "number", "number", "number", "number", "text", "text"],
    "primary_keys": [1, [3, 4]],
    "foreign_keys": [[3, 1]],
}


def make(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


def test_tables_columns_and_keys():
    found = load_catalog(SCHEMA)
    assert found.table("SINGER").columns[2] == ColumnDef("country", "VARCHAR(20)")
    assert found.table("pair").primary_key == ("b", "a")
    assert found.table("link").foreign_keys == (ForeignKey(("b", "a"), "pair", ("b", "a")),)
    assert found.table("concert").foreign_keys == (
        ForeignKey(("singer_id",), "singer", ("id",)),
        ForeignKey(("stadium_id",), "stadium", ("id",)),
    )
    assert found.table("concert").columns[-1].name == "gross"
    assert [column.name for column in found.table("adult").columns] == ["id", "full_name", "age + 1"]
    assert [column.name for column in found.table("lyrics").columns if column.hidden] == ["lyrics", "rank"]
    kinds = {table.name: table.kind for table in found.tables if not table.internal}
    tables = dict.fromkeys(["singer", "stadium", "concert", "order", "pair", "link", "歌手", "main"], "table")
    assert kinds == tables | {"adult": "view", "lyrics": "virtual", "area": "virtual"}


def test_a_file_gives_the_same_catalog_as_its_statements(tmp_path):
    path = make(tmp_path / "a b?c#d%41.sqlite", SCHEMA + "ANALYZE; VACUUM;")
    checker = Checker(path)
    assert set(checker.catalog.tables) >= set(load_catalog(SCHEMA).tables)
    for sql in [*cases("valid.txt"), "SELECT stat FROM sqlite_stat1"]:
        assert checker.check(sql, final=True).status == "complete", sql
    assert load_catalog(f"sqlite:///{path}") is checker.catalog
    assert list(tmp_path.iterdir()) == [path]


def test_a_spider_entry():
    found = load_catalog(ENTRY)
    assert found.table("line").primary_key == ("order_id", "n")
    assert found.table("line").foreign_keys == (ForeignKey(("order_id",), "order", ("id",)),)
    assert (
        Checker(ENTRY).check('SELECT o."Sum (€)", seq FROM "order" o, sqlite_sequence').status == "complete"
    )


@pytest.mark.parametrize(
    "change",
    [
        {"table_names_original": None},
        {"table_names_original": ["a", "A", "b"]},
        {"table_names_original": ["a", "a", "b"]},
        {"table_names_original": ["a", "b", "c", "no columns"]},
        {"column_names_original": ["id"]},
        {"column_types": ["text"]},
        {"primary_keys": [99]},
        {"foreign_keys": [[1, 0]]},
    ],
)
def test_a_malformed_entry_is_an_error(change):
    with pytest.raises(SchemaError):
        load_catalog(ENTRY | change)


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
def test_a_checker_follows_its_file(tmp_path, journal):
    with closing(sqlite3.connect(tmp_path / "db", isolation_level=None)) as writer:
        writer.executescript(f"PRAGMA journal_mode = {journal}; PRAGMA synchronous = 0; CREATE TABLE t (c0)")
        checker = Checker(tmp_path / "db")
        for n in range(20):
            writer.execute(f"ALTER TABLE t RENAME c{n} TO c{n + 1}")
            assert checker.check(f"SELECT c{n} FROM t;").status == "rejected"
            assert checker.check(f"SELECT c{n + 1} FROM t;").status == "complete"
        before = checker.catalog
        writer.execute("INSERT INTO t VALUES (1)")
        assert checker.catalog is before


def test_the_cache_is_bounded_and_keeps_what_is_in_use():
    def entry(n):
        return {"table_names_original": [f"t{n}"], "column_names_original": [[0, "a"]]}

    used, idle = load_catalog(entry(-1)), load_catalog(entry(-2))
    for n in range(catalog.MAX_CACHED):
        load_catalog(entry(n))
        assert load_catalog(entry(-1)) is used
    assert load_catalog(entry(-2)) is not idle
    assert Checker(idle).check('SELECT a FROM "t-2"').status == "complete"


def test_parts_that_need_their_application_do_not_spoil_the_rest(tmp_path):
    with closing(sqlite3.connect(tmp_path / "db")) as connection:
        connection.create_collation("mine", lambda a, b: 0)
        connection.create_function("own", 1, abs, deterministic=True)
        connection.executescript("""
            CREATE TABLE t (a TEXT COLLATE mine, b CHECK (own(b)));
            CREATE INDEX i ON t (own(b));
            CREATE VIEW broken AS SELECT * FROM gone;
            PRAGMA writable_schema = ON;
            INSERT INTO sqlite_master VALUES ('table', 'v', 'v', 0, 'CREATE VIRTUAL TABLE v USING absent(x)');
        """)
    checker = Checker(tmp_path / "db")
    assert checker.catalog.unreadable == ("broken", "v")
    assert checker.check("SELECT a, b FROM t").status == "complete"


def test_a_dump_is_read_for_its_schema():
    found = load_catalog("""PRAGMA foreign_keys = OFF; BEGIN TRANSACTION; DROP TABLE IF EXISTS t;
        CREATE TABLE t (a); INSERT INTO t VALUES ('; CREATE'); ALTER TABLE t ADD b;
        CREATE TABLE sqlite_sequence(name,seq); CREATE TEMP TABLE u AS SELECT b AS c FROM t;
        COMMIT; -- end""")
    assert {table.name: [c.name for c in table.columns] for table in found.tables} == {
        "t": ["a", "b"],
        "u": ["c"],
    }


@pytest.mark.parametrize(
    "statement", ["ATTACH '{}' AS x", "VACUUM INTO '{}'", "CREATE TABLE u AS SELECT load_extension('{}')"]
)
def test_statements_cannot_touch_files(tmp_path, statement):
    with pytest.raises(SchemaError, match="statement 2"):
        catalog_from_sql(f"CREATE TABLE t (a); {statement.format(tmp_path / 'made')}")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("column", "limit"), [("count(*)", "time"), ("zeroblob(1000000)", "memory")])
def test_statements_are_limited(monkeypatch, column, limit):
    if limit == "time":
        monkeypatch.setattr("sayso.sql.sqlite.catalog._SCRIPT_SECONDS", 0.1)
    with pytest.raises(SchemaError, match=f"too much {limit}"):
        load_catalog(
            f"CREATE TABLE t AS WITH n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT {column} FROM n"
        )


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("CREATE TABLE t (", "statement 1: incomplete"),
        ("CREATE TABLE t (a); CREATE VIEW v AS SELECT b FROM t", "view v: no such column"),
        ("CREATE TABLE t (a\0)", "null character"),
        ("-- nothing", "no table"),
        pytest.param("CREATE " * 200_000, "the limit is 1,000,000", id="long"),
        ("mysql+pymysql://me:secret@db.invalid/shop", r"^(?!.*secret).*MySQL"),
        ("", "no database file"),
        ([ENTRY], "one entry"),
    ],
)
def test_a_bad_source_is_an_error(source, message):
    with pytest.raises(SaysoError, match=message):
        load_catalog(source)


def test_a_missing_or_foreign_file_is_an_error(tmp_path):
    with pytest.raises(SaysoError, match="no database file"):
        Checker(tmp_path / "missing")
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "notes").write_text("Not a database. " * 20)
    with pytest.raises(SaysoError, match="not a database"):
        Checker(tmp_path / "notes")


def test_a_short_text_cannot_make_a_huge_catalog():
    wide = f"CREATE TABLE t ({', '.join(f'c{n}' for n in range(1000))});"
    with pytest.raises(SchemaError, match="too much memory"):
        load_catalog(wide + "".join(f"CREATE VIEW v{n} AS SELECT * FROM t;" for n in range(100)))


def test_views_that_expand_without_bound_are_refused():
    views = "".join(f"CREATE VIEW v{n + 1} AS SELECT {'+'.join('a' * 50)} AS a FROM v{n};" for n in range(9))
    with pytest.raises(SchemaError, match="too much"):
        load_catalog(f"CREATE TABLE v0 (a); {views}")
