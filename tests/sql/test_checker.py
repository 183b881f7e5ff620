import doctest
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

import sayso.sql.checker
from sayso.errors import SaysoError
from sayso.sql import Checker, Verdict
from tests.sql.generator import random_queries
from tests.sql.mutations import mutations
from tests.sql.oracle import SCHEMA, cases, is_query

MODES = ["lex", "parse", "guards", "types"]
VALID, ODD = cases("valid.txt"), cases("odd.txt")


def rejected_prefixes(checker, sql):
    verdicts = ((sql[:end], checker.check(sql[:end])) for end in range(len(sql) + 1))
    return [(prefix, verdict.reason) for prefix, verdict in verdicts if verdict.status == "rejected"]


def test_the_docstring_example_runs():
    assert doctest.testmod(sayso.sql.checker) == (0, 3)


@pytest.mark.parametrize("sql", VALID)
def test_no_prefix_of_a_valid_query_is_rejected(sql):
    assert is_query(sql)
    for mode, strict in [("lex", False), ("parse", True), ("guards", False), ("guards", True)]:
        checker = Checker(SCHEMA, mode, strict)
        assert rejected_prefixes(checker, sql)[:1] == []
        assert checker.check(sql) == checker.check(sql, final=True) == Verdict("complete")


@pytest.mark.parametrize("sql", ODD)
def test_only_strict_mode_rejects_oddities(sql):
    assert rejected_prefixes(Checker(SCHEMA), sql)[:1] == []
    # Some builds of SQLite turn off double-quoted strings or extensions.
    assert (Checker(SCHEMA).check(sql, final=True).status == "complete") == is_query(sql)
    assert Checker(SCHEMA, strict=True).check(sql, final=True).status == "rejected"
    assert Checker(SCHEMA, strict=True).check(sql).status != "complete"


@pytest.mark.parametrize("dead", ["nosuch AND 0", "nosuch IN ()", "0 AND (SELECT 1 FROM missing)"])
def test_dead_code_gets_the_verdict_of_sqlite_unless_strict(dead):
    sql = f"SELECT name FROM singer WHERE {dead}"
    assert (Checker(SCHEMA).check(sql, final=True).status == "complete") == is_query(sql)
    assert Checker(SCHEMA, strict=True).check(sql, final=True).status == "rejected"


@pytest.mark.parametrize("case", cases("rejected.txt"))
@pytest.mark.parametrize("strict", [False, True])
def test_doomed_prefixes_are_rejected_with_reason_and_position(case, strict):
    marked, reason = case.split(" → ")
    verdict = Checker(SCHEMA, strict=strict).check(marked.replace("‸", ""))
    assert (verdict.status, verdict.position) == ("rejected", marked.index("‸"))
    assert reason in verdict.reason


@pytest.mark.parametrize(
    "text",
    [
        "SELECT s.capacity FROM singer s JOIN",
        "SELECT 1 FROM singer s JOIN concert c ON s.nos",
        "SELECT 1 FROM singer s JOIN concert s ON",
        'SELECT 1 FROM singer WHERE "nos',
        "WITH c AS (SELECT nosuch FROM singer WHERE",
        "WITH c AS (SELECT * FROM nosuch) SELECT",
        "SELECT $",
    ],
)
def test_strict_mode_rejects_what_only_an_oddity_could_rescue(text):
    assert Checker(SCHEMA).check(text + " " * text.endswith(("ON", "SELECT"))).status == "partial"
    assert (
        Checker(SCHEMA, strict=True).check(text + " " * text.endswith(("ON", "SELECT"))).status == "rejected"
    )


def test_mutated_queries_get_the_verdict_of_sqlite():
    checker, valid = Checker(SCHEMA), 0
    for sql in mutations(VALID + ODD, 3000, seed=0):
        verdict = checker.check(sql, final=True)
        assert verdict.status == ("complete" if is_query(sql) else "rejected"), sql
        if verdict.status == "rejected":
            assert verdict.reason and 0 <= verdict.position <= len(sql), sql
        else:
            valid += 1
            # SQLite ignores the database name before these, which the checker knowingly refuses to await.
            if not re.search(r"\. (json_each|json_tree|pragma_)", sql):
                assert rejected_prefixes(checker, sql)[:1] == [], sql
    assert valid > 150


def test_no_prefix_of_a_random_valid_query_is_rejected():
    lenient, strict = Checker(SCHEMA), Checker(SCHEMA, strict=True)
    valid = [sql for sql in dict.fromkeys(random_queries(5000, seed=0)) if is_query(sql)]
    assert len(valid) > 200
    for sql in valid:
        assert rejected_prefixes(lenient, sql)[:1] == [], sql
        if strict.check(sql, final=True).status == "complete":
            assert rejected_prefixes(strict, sql)[:1] == [], sql


@pytest.mark.parametrize("strict", [False, True])
def test_each_mode_rejects_all_that_the_one_before_does(strict):
    checkers, rng = [Checker(SCHEMA, mode, strict) for mode in MODES], random.Random(0)
    for sql in mutations(VALID + ODD, 1000, seed=1):
        for text, final in [(sql, True), (sql[: rng.randint(0, len(sql))], False)]:
            rejected = [checker.check(text, final).status == "rejected" for checker in checkers]
            assert rejected == sorted(rejected), text


@pytest.mark.parametrize(
    ("sql", "first_to_reject"),
    [
        ("SELECT 'open", "lex"),
        ("SELECT nosuch FROM singer", "lex"),
        ("SELECT name FROM nosuch", "lex"),
        ("SELECT name FROM FROM singer", "parse"),
        ("SELECT name FROM", "parse"),
        ("DELETE FROM singer", "parse"),
        ("WITH x(y) AS (SELECT 1) REPLACE INTO link VALUES (1, 2)", "parse"),
        ("SELECT capacity FROM singer", "guards"),
        ("SELECT t.n AS n FROM (SELECT 1) t", "guards"),
        ("SELECT sum(name) FROM singer", "types"),
        ("SELECT avg(DISTINCT t.n) FROM (SELECT name AS n FROM singer) t", "types"),
        ("SELECT 2 * country FROM singer", "types"),
        ("SELECT 1 FROM singer WHERE age = 'old'", "types"),
        ("SELECT 1 FROM singer WHERE 'old' < age", "types"),
        ("SELECT sum(age), max(name), sum(name = 'a'), +name, length(name) - 1 FROM singer", None),
        ("SELECT 1 FROM singer WHERE age = '30' OR age = '' OR age || 'y' = 'old' OR name > 1", None),
        ("SELECT 1 FROM stadium WHERE opened > '2020-01-01'", None),
    ],
)
def test_what_each_mode_adds(sql, first_to_reject):
    passing = MODES.index(first_to_reject) if first_to_reject else len(MODES)
    statuses = [Checker(SCHEMA, mode).check(sql, final=True).status for mode in MODES]
    assert statuses == ["complete"] * passing + ["rejected"] * (len(MODES) - passing)


@pytest.mark.parametrize(
    ("text", "tables", "from_position"),
    [
        ("SELECT capacity FROM singer WHERE", ("stadium",), 16),
        ("SELECT 1 FROM pair WHERE name = ", ("singer", "stadium"), 9),
        ("SELECT 1 FROM pair WHERE capa", ("stadium",), 9),
        ("SELECT 1 FROM singer s WHERE 1 IN (SELECT 1 FROM pair WHERE s.price ", ("concert",), 9),
        ("SELECT 1 FROM singer WHERE 1 IN (SELECT price FROM pair)", ("concert",), 46),
        ("SELECT capacity;", ("stadium",), None),
        ("SELECT nosuch FROM singer WHERE", (), None),
    ],
)
def test_a_misplaced_column_names_its_tables_and_the_from(text, tables, from_position):
    verdict = Checker(SCHEMA, strict=True).check(text)
    assert (verdict.status, verdict.tables, verdict.from_position) == ("rejected", tables, from_position)


def test_verdicts_do_not_depend_on_earlier_checks_or_on_other_threads():
    rng = random.Random(0)
    texts = [sql[:end] for sql in mutations(VALID, 15, seed=2) for end in range(len(sql))]
    texts = [text + rng.choice(["", "", "e", "'", "5", ":", "*", "-", " "]) for text in texts]
    expected = [Checker(SCHEMA, strict=True).check(text) for text in texts]
    shared = Checker(SCHEMA, strict=True)
    assert list(map(shared.check, texts)) == expected
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(shared.check, texts)) == expected


@pytest.mark.parametrize(
    "text", ["", " ", "-", "-- hello", "/* a", "SEL", "SELECT 1; -", "SELECT 1 FROM sing"]
)
def test_a_text_that_only_needs_more_is_partial_until_final(text):
    assert Checker(SCHEMA).check(text) == Verdict("partial")
    assert Checker(SCHEMA).check(text, final=True).status == "rejected"


@pytest.mark.parametrize("text", ["SELECT '\0'", "SELECT '\ud800'", "SELECT 1" + " " * 100_000, ";", "\x01"])
def test_unusable_text_is_rejected_on_one_printable_line(text):
    verdict = Checker(SCHEMA).check(text)
    assert verdict.status == "rejected"
    assert verdict.reason.isprintable()


@pytest.mark.parametrize("strict", [False, True])
def test_deep_nesting_gets_a_verdict(strict):
    checker = Checker(SCHEMA, strict=strict)
    assert checker.check("SELECT " + "(" * 2000).status != "complete"
    assert checker.check("SELECT " + "(SELECT " * 2000 + ")" * 2000, final=True).status == "rejected"


def test_bad_arguments_are_errors():
    with pytest.raises(SaysoError, match="lex, parse, guards, types"):
        Checker(SCHEMA, mode="fast")
    with pytest.raises(SaysoError, match="must be text"):
        Checker(SCHEMA).check(b"SELECT 1")
