import json
import re
import shutil

import pytest

from tests.server.serving import QUESTIONS, STATE, serving

LONG = "7 " * 110_000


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
