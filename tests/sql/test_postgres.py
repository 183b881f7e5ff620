"""Every connection here is to the tests' own server, as its superuser unless a test makes another role."""

import socket
import threading
import time
import traceback
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from sql_engines import connect

from sayso.errors import SaysoError
from sayso.sql import Checker, load_catalog, run_query
from sayso.sql.database import named_database, open_database
from sayso.sql.postgres.url import Login, read_url
from tests.server.serving import serving, writing

OWNERS = """
CREATE TABLE t (a INT, name TEXT); INSERT INTO t VALUES (1, 'x');
CREATE EXTENSION citext; CREATE TABLE people (mail citext); INSERT INTO people VALUES ('A@b');
CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
CREATE TABLE parted (a TEXT) PARTITION BY LIST (a);
CREATE FOREIGN TABLE outside PARTITION OF parted DEFAULT SERVER files OPTIONS (filename 'PG_VERSION');
CREATE VIEW reader AS SELECT pg_read_file('PG_VERSION') AS a; CREATE VIEW above AS TABLE reader;
CREATE FUNCTION peek(int) RETURNS text AS $$SELECT pg_read_file('PG_VERSION')$$ LANGUAGE sql;
CREATE FUNCTION lower(int) RETURNS text AS 'SELECT public.peek(1)' LANGUAGE sql IMMUTABLE;
CREATE OPERATOR ### (FUNCTION = peek, RIGHTARG = int);
CREATE FUNCTION twice(int) RETURNS int AS 'SELECT 2 * $1' LANGUAGE sql IMMUTABLE;
CREATE VIEW doubled AS SELECT twice(a) AS a FROM t;
"""


@pytest.fixture(scope="module")
def url(create):
    return create("postgres", OWNERS)


@pytest.fixture(autouse=True)
def _no_settings(monkeypatch, tmp_path):
    for variable in ("PGHOST", "PGPORT", "PGUSER", "PGPASSWORD", "PGDATABASE", "PGOPTIONS", "PGSSLMODE"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("PGPASSFILE", str(tmp_path / "pgpass"))


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT pg_read_file('PG_VERSION')",
        "SELECT f.pg_read_file FROM unnest(ARRAY['PG_VERSION']) f",
        "SELECT U&\"\\0070g_read_file\"('PG_VERSION')",
        "SELECT query_to_xml('SELECT 1', true, true, '')",
        "SELECT set_config('work_mem', '1MB', false)",
        "SELECT pg_advisory_lock(1)",
        "SELECT lower(a) FROM t",
        "SELECT ### a FROM t",
        "SELECT twice(a) FROM t",
        "SELECT a FROM above",
        "SELECT a FROM outside",
        "SELECT a FROM parted",
        "SELECT * FROM pg_hba_file_rules",
        "SELECT rolpassword FROM pg_authid",
        "SELECT a FROM t FOR SHARE",
        "SELECT a INTO copy FROM t",
    ],
)
def test_a_superuser_can_only_read_the_tables(url, sql):
    assert Checker(url).check(sql, final=True).status == "rejected"
    with pytest.raises(
        SaysoError, match=r"not allowed|only a read-only|another server|belongs to the server"
    ):
        run_query(url, sql)


def test_an_owners_harmless_functions_still_serve(url):
    sql = "SELECT d.a, t.name, max(mail) FROM doubled d, t, people WHERE mail = 'a@B' GROUP BY 1, 2"
    assert Checker(url, strict=True).check(sql, final=True).status == "complete"
    assert run_query(url, sql).rows == [(2, "x", "A@b")]
    assert load_catalog(url).unreadable == ("parted", "outside")


def test_a_role_sees_what_it_may_read_on_its_own_path(url):
    parts = urlsplit(url)
    role = f"{parts.path[1:]}_analyst"
    with closing(connect(url)) as admin:
        admin.execute(f"""CREATE ROLE {role} LOGIN PASSWORD 'p@ss/w?rd#';
            GRANT SELECT (name) ON t TO {role};
            CREATE SCHEMA own AUTHORIZATION {role}; CREATE TABLE own.t AS SELECT 5 AS b;
            GRANT SELECT ON own.t TO {role}""")
    own = f"postgres://{role}:p@ss/w?rd#@127.0.0.1:{parts.port}{parts.path}?options=-csearch_path%3Down"
    tables = {table.name: [column.name for column in table.columns] for table in load_catalog(own).tables}
    assert tables == {"public.t": ["name"], "t": ["b"]}
    assert run_query(own, "SELECT b FROM t").rows == [(5,)]


def test_a_url_is_read_as_libpq_reads_it(monkeypatch, tmp_path):
    assert read_url("me:a%40b@[::1]:6/d%20b?sslmode=require") == Login(
        "::1", 6, "me", "d b", "a@b", sslmode="require"
    )
    assert read_url("/db?host=/run/pg&user=me@corp&password=a?b") == Login(
        "/run/pg", 5432, "me@corp", "db", "a?b"
    )
    (file := tmp_path / "pgpass").write_text("db.invalid:*:other:me:no\n*:5432:shop:me:a\\:b\n")
    file.chmod(0o600)
    monkeypatch.setenv("PGUSER", "me")
    assert read_url("db.invalid/shop").password == "a:b"
    monkeypatch.setenv("PGPASSWORD", "first")
    assert read_url("db.invalid/shop").password == "first"


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ("postgresql://postgres:{0}@127.0.0.1:{1}/postgres", "password authentication failed"),
        ("postgresql+psycopg://postgres:{0}@127.0.0.1:{2}/postgres", "Connection refused"),
        ("postgresql://postgres:{0}@127.0.0.1:{1}/postgres?sslmode=require", "refuses SSL"),
        ("postgresql://postgres:{0}@127.0.0.1:{1}/postgres?channel_binding=require", "channel binding"),
        ("postgresql://127.0.0.1:{1}/postgres?password=a&{0}", "unknown parameter"),
        ("postgresql://postgres:{0}@127.0.0.1:{1}/postgres?a=b&user=me@127.0.0.1:{2}", "cannot be read"),
        ("postgresql://127.0.0.1:{1}/postgres?a={0}&user=me@127.0.0.1:{2}", "cannot be read"),
        ("postgresql://postgres:{0}/postgres", "cannot be read"),
        ("postgresql:/postgres:{0}@127.0.0.1/shop.csv", "may hold a password"),
        ("host=127.0.0.1 password={0}", "may hold a password"),
    ],
)
def test_no_error_shows_the_password(url, form, message):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        source = form.format("hunter" + "2", urlsplit(url).port, closed.getsockname()[1])
        with pytest.raises(SaysoError, match=message) as caught, open_database(source):
            pass
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    assert urlsplit(url).password not in repr(named_database(url))


@pytest.mark.parametrize("command", ["serve --db {}?sslmode=disable", "serve {}", "serve --port {}"])
def test_a_misplaced_url_is_not_shown(run, url, command):
    assert urlsplit(url).password not in run(command.format(url), status=2)[1]


def test_a_client_is_told_that_the_database_is_away_and_not_where_it_is(tiny_folder, url):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        away = f"postgresql://me:secret@127.0.0.1:{closed.getsockname()[1]}/shop"
        databases = {"here": named_database(url), "away": named_database(away)}
        with serving(writing(tiny_folder, "SELECT a FROM t"), databases=databases) as server:
            here, lost = (
                server.post("/ask", json={"question": "Which a?", "database": n}) for n in databases
            )
    assert here.json()["rows"] == [[1]]
    assert lost.status_code == 503 and "Cannot connect to PostgreSQL at away:" in lost.text


def test_a_lost_connection_is_one_line_and_an_idle_one_is_made_again(url):
    def end_sessions(state):
        own = f"application_name = 'sayso' AND datname = current_database() AND {state}"
        with closing(connect(url)) as admin:
            while not admin.execute(
                f"SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE {own}"
            ):
                time.sleep(0.02)

    (
        ender := threading.Thread(
            target=end_sessions, args=["query ~ '^WITH' AND state = 'active'"], daemon=True
        )
    ).start()
    with pytest.raises(
        SaysoError, match=r"^The connection to PostgreSQL at 127.0.0.1:\d+ was lost: .*\. Try again\.$"
    ):
        run_query(
            url,
            "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT max(i) FROM n",
            max_seconds=60,
        )
    ender.join()
    assert run_query(url, "SELECT 1").rows == [(1,)]
    end_sessions("true")
    assert run_query(url, "SELECT 1").rows == [(1,)]
