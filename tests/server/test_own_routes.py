import json
import re
import shutil

import pytest

from tests.server.serving import QUESTIONS, STATE, metric, serving


def events(response):
    assert response.headers["content-type"].startswith("text/event-stream")
    return [json.loads(line.removeprefix("data: ")) for line in response.text.split("\n\n") if line]


@pytest.mark.parametrize("settings", [{}, {"isolate": True, "scoring": "likelihood", "temperature": 2}])
def test_decide_gives_the_full_decision(server, tiny_model, settings):
    body = server.post("/decide", json={"state": {"a": 1}, "schema": QUESTIONS, **settings}).json()
    expected = tiny_model.decide({"a": 1}, QUESTIONS, **settings).to_dict()
    assert body.keys() == {"model", *expected}
    assert body["values"] == expected["values"]
    for name, answer in expected["answers"].items():
        assert body["answers"][name]["probabilities"] == pytest.approx(answer["probabilities"], abs=1e-4)
    assert body["answers"]["anger"]["levels"] == ["calm", "annoyed", "furious"]


def test_only_a_fitted_model_needs_no_schema(server):
    def calibrated(**body):
        return server.post("/decide", json={"state": STATE, **body}).json()["answers"]["refund"]["calibrated"]

    assert calibrated(model="triage")
    assert not calibrated(model="triage", calibrated=False)
    assert server.post("/decide", json={"state": STATE}).json()["error"]["param"] == "schema"


def test_compare_streams_the_race(server, tiny_model):
    body = {"state": STATE, "schema": QUESTIONS, "max_tokens": 8}
    *seen, last = events(server.post("/compare", json=body))
    expected = tiny_model.compare(STATE, QUESTIONS, max_tokens=8).result
    assert [event["way"] for event in seen if event["type"] == "started"] == ["free", "constrained", "decide"]
    for way, end in expected.ways.items():
        assert "".join(e["text"] for e in seen if e["type"] == "text" and e["way"] == way) == end.text
    assert last["type"] == "comparison"
    assert server.post("/compare", json=body | {"schema": {}}).status_code == 400


def test_ask_gives_the_query_its_rows_and_what_was_rejected(sql_server):
    body = {"question": "What is there?", "beams": 1}
    answer = sql_server.post("/ask", json=body).json()
    assert (answer["sql"], answer["columns"]) == ("SELECT * FROM orders", ["id", "name", "photo", "price"])
    assert answer["rows"] == [
        [9007199254740993, "<b>Ada</b>", {"hex": "00ff"}, "Infinity"],
        [2, None, None, 2.5],
    ]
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


def test_a_request_never_names_a_file(server, shop, fit_folder, tmp_path):
    schema = tmp_path / "schema.json"
    schema.write_text(json.dumps(QUESTIONS))
    chat = {"messages": [{"role": "user", "content": "a"}]}
    as_format = {"type": "json_schema", "json_schema": {"schema": str(schema)}}
    for path, body, status in [
        ("/decide", {"state": "a", "schema": str(schema)}, 400),
        ("/compare", {"state": "a", "schema": str(schema)}, 400),
        ("/decide", {"state": "a", "model": str(fit_folder)}, 404),
        ("/v1/chat/completions", chat | {"response_format": as_format}, 400),
        ("/ask", {"question": "a", "database": str(shop)}, 404),
        ("/sql/check", {"prefixes": ["SELECT 1"], "database": str(shop)}, 404),
        ("/sql/check", {"prefixes": ["SELECT 1"], "catalog": str(shop)}, 400),
    ]:
        assert server.post(path, json=body).status_code == status, body
    assert server.get("/page/..%2Fapp.py").status_code == 404


def test_errors_do_not_show_the_servers_paths(tiny_model, shop, tmp_path):
    copy = tmp_path / "copy.sqlite"
    shutil.copy(shop, copy)
    with serving(tiny_model, databases={"shop": copy}) as server:
        copy.unlink()
        for path, body in (("/ask", {"question": "a"}), ("/sql/check", {"prefixes": ["S"]})):
            message = server.post(path, json=body).json()["error"]["message"]
            assert "'shop'" in message
            assert tmp_path.name not in message


def test_health_metrics_and_openapi(server):
    assert server.get("/health").json()["status"] == "ok"
    names = ('sayso_requests_total{route="/decide",status="200"}', "sayso_tokens_total")
    before = [metric(server, name) for name in names]
    usage = server.post("/decide", json={"state": STATE, "schema": QUESTIONS}).json()["usage"]
    assert [metric(server, name) for name in names] == [before[0] + 1, before[1] + usage["tokens_run"]]
    paths = server.get("/openapi.json").json()["paths"]
    assert {"/v1/systemone", "/v1/decisions", "/v1/chat/completions", "/ask", "/compare"} < paths.keys()


LONG = "7 " * 2500


@pytest.mark.parametrize(
    ("path", "body", "advice"),
    [
        ("/decide", {"state": LONG, "schema": QUESTIONS}, "Shorten it."),
        ("/extract", {"state": LONG, "schema": QUESTIONS}, "Shorten it."),
        ("/v1/systemone", {"state": LONG, "questions": QUESTIONS}, "Shorten it."),
        (
            "/v1/decisions",
            {"input": LONG, "questions": [{"type": "predicate", "instructions": "Late?"}]},
            "Shorten it.",
        ),
        ("/compare", {"state": LONG, "schema": QUESTIONS}, "Shorten"),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": LONG}]}, "Shorten"),
        ("/ask", {"question": "7 " * 20_000}, "Shorten it."),
        ("/decide", {"state": STATE, "model": "none"}, "Use one of"),
        ("/decide", {"state": "a" * (4 << 20)}, "Send less."),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_advice_names_neither_a_keyword_nor_a_flag(server, path, body, advice):
    told = server.post(path, json=body).json()
    message = told.get("error", told.get("detail"))["message"]
    assert advice in message
    assert not re.search(r"--\w|\w=|truncate", message)


def test_notes_are_worded_for_a_client(sql_server):
    notices = sql_server.post("/ask", json={"question": "All?", "beams": 1, "max_rows": 1}).json()["notices"]
    assert "cut after row 1" in notices[0]
    assert not re.search(r"--\w|\w=", notices[0])
