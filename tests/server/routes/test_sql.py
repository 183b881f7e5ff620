import re

import pytest

from sayso.cli.ask import ConventionFlags
from sayso.sql.database import open_database
from tests.server.serving import events, serving, writing


def test_ask_gives_the_query_its_rows_and_what_was_rejected(sql_server):
    body = {"question": "What is there?", "beams": 1}
    answer = sql_server.post("/ask", json=body).json()
    assert (answer["sql"], answer["columns"]) == ("SELECT * FROM orders", ["id", "name", "photo", "price"])
    assert answer["rows"] == [
        [9007199254740993, "<b>Ada</b>", {"hex": "00ff"}, "Infinity"],
        [2, None, None, 2.5],
    ]
    assert 0 < answer["probability"] < 1
    assert [(each["text"], each["token"]) for each in answer["rejected"]] == [("SELECT * FROM ", ")")]
    rejected, last = events(sql_server.post("/ask", json=body | {"stream": True, "max_rows": 1}))
    assert rejected == {"type": "rejected", **answer["rejected"][0]}
    assert (last["type"], last["rows"], last["cut"]) == ("answer", answer["rows"][:1], "rows")


def test_a_query_that_is_not_found_is_an_error_even_in_a_stream(sql_server):
    body = {"question": "What is there?", "beams": 1, "max_tokens": 3}
    assert "No valid query" in sql_server.post("/ask", json=body).json()["error"]["message"]
    assert (
        "No valid query"
        in events(sql_server.post("/ask", json=body | {"stream": True}))[-1]["error"]["message"]
    )


@pytest.mark.parametrize(
    "source",
    [
        {},
        {"database": "shop"},
        {"catalog": "CREATE TABLE orders (id INT)"},
        {"catalog": {"table_names_original": ["orders"], "column_names_original": [[0, "id"]]}},
    ],
)
def test_prefixes_are_judged_in_order(server, source):
    prefixes = ["SELECT id FROM ord", "SELECT id FROM orders", "SELECT di FROM orders WHERE"]
    verdicts = server.post("/sql/check", json={"prefixes": prefixes, **source}).json()["verdicts"]
    assert [verdict["status"] for verdict in verdicts] == ["partial", "complete", "rejected"]
    assert (verdicts[2]["reason"], verdicts[2]["position"]) == ("no such column: di", 7)
    final = server.post("/sql/check", json={"prefixes": prefixes[:1], "final": True, **source}).json()
    assert final["verdicts"][0]["status"] == "rejected"


def test_notes_are_worded_for_a_client(sql_server):
    notices = sql_server.post("/ask", json={"question": "All?", "beams": 1, "max_rows": 1}).json()["notices"]
    assert "cut after row 1" in notices[0]
    assert not re.search(r"--\w|\w=", notices[0])


def test_a_query_that_depends_on_an_ambiguous_column_is_refused(tiny_folder, tmp_path):
    (table := tmp_path / "orders.tsv").write_text("item\tprice\na\t1.200\nb\t950\nc\t12.500\n")
    model, body = writing(tiny_folder, "SELECT sum(price) FROM orders"), {"question": "Total?", "beams": 1}
    with open_database(table) as database, serving(model, databases={"shop": database}) as server:
        response = server.post("/ask", json=body)
    assert response.status_code == 400
    assert "price" in response.text
    with (
        open_database(table, None, ConventionFlags(decimal="comma").given) as database,
        serving(model, databases={"shop": database}) as server,
    ):
        response = server.post("/ask", json=body)
    assert response.json()["rows"] == [[14_650]]
    assert tmp_path.name not in response.text
