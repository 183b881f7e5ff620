import pytest

from sayso.sql import run_query
from sayso.sql.database import open_database
from sayso.tables import TableError

TABLE = """n\tqty\tday\tpaid\tcost\tteam\tok\trate\tspent\tdue\tsize
1\t1.200\t01/02/2024\t$5\t$1,000\tCafé\tyes\t9%\t1:30\t2 Jan 2024\t10
2\t950\t03/04/2024\t€7\t$20\tCAFÉ\tno\t150%\t26:00\t5 Feb 2024\tpending
3\t12.500\t01/02/2024\t$1\t$3\tCafé \tyes\t12%\t0:15\t9 Mar 2024\t9
"""


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    path = tmp_path_factory.mktemp("typed") / "t.tsv"
    path.write_text(TABLE, encoding="utf-8")
    with open_database(path) as opened:
        yield opened


@pytest.mark.parametrize(
    ("sql", "rows"),
    [
        ("SELECT sum(cost), count(*), count(qty) FROM t", [(1023, 3, 3)]),
        ("SELECT day, t.qty AS q FROM t WHERE n = 2", [("03/04/2024", "950")]),
        ("SELECT day, sum(n) FROM t GROUP BY day HAVING count(*) > 1 ORDER BY 2", [("01/02/2024", 4)]),
        ("SELECT count(*) FROM (SELECT * FROM t) WHERE size = 'pending' OR day IS NULL", [(1,)]),
        ("SELECT sum(paid_USD), sum(paid_EUR) FROM t", [(6, 7)]),
        ("SELECT count(*) FROM t WHERE team = 'cafÉ'", [(3,)]),
        ("SELECT n FROM t WHERE cost > '$999' AND 'Yes' = t.ok AND rate IN ('9%', '10%')", [(1,)]),
        ("SELECT n FROM t WHERE due BETWEEN 'Feb 1, 2024' AND '2024-02-05T00:00' AND spent>'2h'", [(2,)]),
        ("SELECT sum(team = 'Café'), max(julianday(due)) - min(julianday(due)) FROM t", [(3, 67)]),
    ],
)
def test_a_query_that_no_doubt_affects_is_answered(database, sql, rows):
    assert run_query(database, database.fit(sql)).rows == rows


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT sum(qty) FROM t", "may be 1.2 or 1200"),
        ('SELECT n FROM t x WHERE x."QTY" = 1200', "decimal="),
        ("SELECT n FROM t ORDER BY day", "date_order="),
        ("SELECT day d FROM t ORDER BY d", "date_order="),
        ("SELECT n, day FROM t ORDER BY 2", "date_order="),
        ("SELECT * FROM t ORDER BY 2", "ambiguous"),
        ("SELECT n FROM t GROUP BY strftime('%m', day)", "date_order="),
        ("SELECT n FROM t WHERE 5 < (SELECT qty FROM t)", "ambiguous"),
        ("WITH c(a) AS (SELECT qty FROM t) SELECT sum(a) FROM c", "ambiguous"),
        ("SELECT sum(paid) FROM t", r"mixes '\$', '€'.*'_USD'"),
        ("SELECT max(CAST(paid AS REAL)) FROM t", "mixes"),
        ("SELECT max(size) FROM t", r"'pending' \(line 3\), which is not a number"),
        ("SELECT avg(team) FROM t", "holds text"),
        ("SELECT due - 7 FROM t", "julianday"),
    ],
)
def test_a_query_that_would_be_wrong_is_refused(database, sql, message):
    with pytest.raises(TableError, match=message):
        database.fit(sql)
