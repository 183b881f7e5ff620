"""What holds for both DuckDB and PostgreSQL."""

import math
import random
from contextlib import closing
from decimal import Decimal

import pytest
from sql_engines import compiles, connect

from sayso.errors import SaysoError
from sayso.sql import Checker, ColumnDef, ForeignKey, QueryResult, Verdict, load_catalog, run_query
from sayso.sql.database import named_database
from sayso.sql.execute import json_rows
from sayso.sql.lexer import Lexer
from tests.sql.believer import believing
from tests.sql.mutations import mutations
from tests.sql.oracle import cases

ENGINES = ["duckdb", "postgres"]
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1::bigint UNION ALL SELECT i + 1 FROM n)"


def each(name):
    return [(engine, case) for engine in ENGINES for case in cases(name, engine)]


def first_rejected(checker, sql, ends):
    verdicts = ((sql[:end], checker.check(sql[:end])) for end in ends)
    return next(((prefix, v.reason) for prefix, v in verdicts if v.status == "rejected"), None)


@pytest.fixture(params=ENGINES)
def engine(request):
    return request.param


@pytest.fixture
def music(music_in, engine):
    return music_in(engine)


@pytest.fixture(scope="module")
def catalogs(music_in):
    return {engine: load_catalog(music_in(engine)) for engine in ENGINES}


@pytest.mark.parametrize(("engine", "sql"), each("standard_valid.txt"))
def test_no_prefix_of_a_valid_query_is_rejected(catalogs, engine, sql):
    checker = Checker(catalogs[engine], strict=True)
    assert checker.check(sql, final=True) == checker.check(sql) == Verdict("complete")
    assert first_rejected(checker, sql, range(len(sql) % 5, len(sql), 5)) is None
    assert Checker(catalogs[engine], "lex").check(sql[:-1]).status != "rejected"


@pytest.mark.parametrize(("engine", "case"), each("standard_rejected.txt"))
def test_doomed_prefixes_are_rejected_with_reason_and_position(catalogs, engine, case):
    marked, reason = case.split(" → ")
    verdict = Checker(catalogs[engine]).check(marked.replace("‸", ""))
    assert (verdict.status, verdict.position) == ("rejected", marked.index("‸"))
    assert reason in verdict.reason


def test_mutated_queries_get_the_databases_own_verdict(catalogs, music, engine):
    checker, valid = Checker(catalogs[engine]), 0
    with closing(connect(music, read_only=True)) as own:
        for sql in mutations(cases("standard_valid.txt", engine), 200, seed=0):
            verdict = checker.check(sql, final=True)
            assert (verdict.status == "complete") == compiles(own, sql), (sql, verdict)
            valid += verdict.status == "complete"
    assert valid > 5


def test_reusing_earlier_tokens_changes_nothing(catalogs):
    tokenize = catalogs["postgres"].dialect.tokenize
    rng, lexer, text = random.Random(0), Lexer(tokenize), ""
    for _ in range(5000):
        text = text[: rng.choice([30, 30, 30, len(text) - 1, len(text) // 2])] + rng.choice(
            "1e+'a$:(.-/* \n>\\"
        )
        assert lexer(text) == tokenize(text), text


def test_the_catalog_has_schemas_keys_and_comments(catalogs, engine):
    catalog = catalogs[engine]
    names = {"singer", "stadium", "concert", "order", "adult", "sales.singer", "sales.refund"}
    assert {table.name for table in catalog.tables} == names
    assert catalog.table("singer").primary_key == ("id",)
    assert catalog.table("singer").columns[2] == ColumnDef("country", "VARCHAR")
    assert catalog.table("concert").columns[3].meaning == "in euros"
    assert catalog.table("sales.refund").foreign_keys == (
        ForeignKey(("singer_id",), "sales.singer", ("id",)),
    )
    assert catalog.table("adult").kind == "view"
    assert [catalog.quote_table(name) for name in ("order", "sales.singer")] == ['"order"', "sales.singer"]
    assert catalog.dialect.quote("Mixed") == ('"Mixed"' if engine == "postgres" else "Mixed")


def test_a_checker_follows_the_schema(create, engine, monkeypatch):
    checker = Checker(source := create(engine, "CREATE TABLE t (a INT)"))
    with closing(connect(source)) as writer:  # so nothing of sayso's holds it
        writer.execute("ALTER TABLE t RENAME a TO b")
    monkeypatch.setattr("sayso.sql.postgres.database.clock_version", lambda _: object())
    assert [checker.check(f"SELECT {name} FROM t;").status for name in "ab"] == ["rejected", "complete"]


def test_a_decimal_keeps_its_digits(music):
    exact = "1.000000000000000001"
    rows = run_query(music, f"SELECT * FROM (VALUES (19.90, {exact}, 3::numeric(9)), (2.00, 2, 4)) v").rows
    assert list(map(repr, rows[0])) == ["Decimal('19.90')", f"Decimal('{exact}')", "3"]
    assert [[row[0], type(row[1])] for row in json_rows(rows)] == [[19.9, str], [2.0, str]]
    assert json_rows(rows)[0][1] == exact


def test_values_are_of_the_same_kinds_as_sqlites(music):
    sql = """SELECT 9223372036854775807 AS a, 0.1::real AS a, 'inf'::float8 b, 'ab'::bytea c, NULL::int d, 'é\n🙂' e,
        19.99 f, 12345678901234567.89 g, sum(age::bigint) h, DATE '2024-01-31' i, TIMESTAMP '2024-01-31 21:30' j,
        'infinity'::date k, true l FROM singer; -- end"""
    row = (
        2**63 - 1,
        0.1,
        math.inf,
        b"ab",
        None,
        "é\n🙂",
        Decimal("19.99"),
        Decimal("12345678901234567.89"),
        87,
    )
    row += ("2024-01-31", "2024-01-31 21:30:00", "infinity", True)
    result = run_query(music, sql)
    assert result == QueryResult([*"aabcdefghijkl"], [row])
    assert list(map(type, result.rows[0])) == list(map(type, row))
    ordered = run_query(music, "SELECT DATE '2024-01-01' + id FROM singer ORDER BY age DESC")
    assert [day for (day,) in ordered.rows] == ["2024-01-03", "2024-01-02", "2024-01-04"]
    assert run_query(music, "SELECT name FROM singer WHERE false") == QueryResult(["name"], [])


def test_rows_time_and_memory_are_limited(music):
    assert run_query(music, "SELECT id FROM singer", max_rows=3).cut is None
    many = "SELECT i FROM generate_series(1, 200000) t(i)"
    assert run_query(music, many, max_rows=2) == QueryResult(["i"], [(1,), (2,)], "rows")
    assert run_query(music, f"{ENDLESS} SELECT max(i) FROM n", max_seconds=0.2) == QueryResult([], [], "time")
    sorting = f"SELECT max(s) FROM (SELECT repeat(i::text, 100) s FROM ({many}) m ORDER BY 1 OFFSET 1) u"
    assert run_query(music, sorting, max_memory_mb=8).cut == "memory"


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM concert",
        "WITH x AS (DELETE FROM concert RETURNING 1) SELECT * FROM x",
        "SELECT 1; DELETE FROM concert",
        "SELECT nextval('counter')",
        "SELECT setseed(0.5)",
        "SELECT pg_sleep(0)",
        "SELECT current_setting('search_path')",
        "SELECT * FROM information_schema.tables",
        "SELECT * FROM pg_settings",
    ],
)
def test_nothing_but_reading_is_allowed(catalogs, music, engine, sql):
    assert Checker(catalogs[engine]).check(sql, final=True).status == "rejected"
    # The worker must hold without the check on tokens.
    assert named_database(music).request("query", sql=sql, max_rows=1, seconds=10)[-1][0] == "error"


def test_a_failing_query_is_an_error_on_one_line(music):
    with pytest.raises(SaysoError, match=r"^The query failed on .*Ada.*\. Give one"):
        run_query(music, "SELECT name::int FROM singer")


def test_stored_texts_come_from_every_schemas_tables(music):
    stored = named_database(music).stored_texts()
    assert stored.values["singer", "country"] == ["France", "Peru"]
    assert (stored.values["concert", "feeling"], stored.values["singer", "age"]) == (["Happy"], [])
    assert stored.whole >= {"singer", "stadium", "sales.singer"}


def test_a_question_is_answered_in_the_dialect(tiny_folder, music, engine):
    right = "SELECT age::text FROM singer WHERE country ILIKE 'peru'"
    model = believing(tiny_folder, {"SELECT julianday(age) FROM singer;": 9, f"{right};": 1}, prompts := [])
    answer = model.ask("What is the age of the singer from Peru?", music, beams=1)
    assert (answer.sql, answer.rows) == (right, [("40",)])
    assert answer.rejected[0].reason == "no such function: julianday"
    assert "one SQLite query" in prompts[0][0] and "'Peru'" in prompts[0][0]  # it is no question of time
