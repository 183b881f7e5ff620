"""Queries that expand as they compile. The checks run in a process with little memory, in case one gets by."""

import json
import subprocess
import sys

import pytest

from sayso.sql import Checker
from sayso.sql.sqlite.expansion import may_exceed_limits

TABLE = "CREATE TABLE t (x INT);"
CHECK = """
import json, resource, sys
from sayso.sql import Checker
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
if sys.platform == "linux":
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
reasons = {name: Checker(schema, mode).check(sql).reason for name, (schema, mode, sql) in json.load(sys.stdin).items()}
print(json.dumps([reasons, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / before]))
"""


def layers(step, count, last="SELECT * FROM c{0}"):
    ctes = "".join(f", c{n + 1} AS ({step.format(n)})" for n in range(count))
    return f"WITH c0 AS (SELECT 1 + x AS x FROM t){ctes} {last.format(count)}"


def nested(step, count):
    sql = "SELECT x FROM t"
    for _ in range(count):
        sql = step.format(sql)
    return sql


def test_a_query_that_explodes_is_refused_and_takes_no_memory_here():
    doubling = "SELECT (SELECT x FROM c{0}) + (SELECT x FROM c{0}) AS x"
    sums = "+".join("x" * 12)
    views = "".join(f"CREATE VIEW v{n + 1} AS SELECT x + x AS x FROM v{n};" for n in range(15))
    computed = "".join(f", g{n + 1} AS (g{n} + g{n})" for n in range(30))
    bombs = {
        "CTEs": (TABLE, "guards", layers(doubling, 40)),
        "CTEs in lex mode": (TABLE, "lex", layers(doubling, 40)),
        "a prefix": (TABLE, "guards", layers(doubling, 40, "SELECT * FROM c{0} ORDER BY")),
        "a chain": (TABLE, "guards", layers("SELECT x + x AS x FROM c{0}", 40)),
        "subqueries": (TABLE, "guards", nested(f"SELECT {sums} x FROM ({{}})", 9)),
        "aliases": (TABLE, "guards", nested(f"SELECT ({{}}) x WHERE {sums}", 9)),
        "one level": (TABLE, "guards", f"SELECT 1 IN ({'1,' * 9000}1) a WHERE 1 IN ({'a,' * 9000}a)"),
        "views": (f"CREATE TABLE v0 (x); {views}", "guards", f"SELECT {'x,' * 200}x FROM v15"),
        "generated columns": (f"CREATE TABLE g (g0{computed})", "guards", "SELECT g30 FROM g"),
    }
    done = subprocess.run(
        [sys.executable, "-c", CHECK], input=json.dumps(bombs), capture_output=True, text=True, check=True
    )
    reasons, growth = json.loads(done.stdout)
    assert {name: reason for name, reason in reasons.items() if "expands too far" not in reason} == {}
    assert growth < 1.5


@pytest.mark.parametrize(
    "sql",
    [
        layers("SELECT x + 1 AS x FROM c{0} WHERE x > 0 AND x < 9", 30),
        layers(
            "SELECT a.x FROM c{0} a JOIN c{0} b USING (x)", 5, "SELECT x FROM c{0} WHERE x = ? OR x = x'ff'"
        ),
        f"SELECT x FROM t WHERE x IN ({', '.join(map(str, range(10_000)))})",
    ],
    ids=["a long pipeline", "reused CTEs", "a long list"],
)
def test_a_large_but_ordinary_query_gets_sqlites_own_verdict(sql):
    assert may_exceed_limits(sql, {})
    checker = Checker(TABLE)
    assert checker.check(sql, final=True).status == "complete"
    assert checker.check(f"{sql} UNION SELECT 1, 2", final=True).reason.startswith("SELECTs to the left")


def test_an_everyday_query_is_compiled_in_process():
    assert not may_exceed_limits(layers("SELECT sum(x) AS x FROM c{0} WHERE x > 0", 2), {})
