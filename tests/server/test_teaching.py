"""The routes of `sayso teach`: their guards, their refusals, and a start with no schema."""

import pytest

from tests.server.serving import until
from tests.teach.teaching import teaching

KEY = {"authorization": "Bearer secret"}


@pytest.fixture
def client(tiny_model, tmp_path):
    lines = [f"text number {n},{['sales', 'legal'][n % 2]}" for n in range(30)]
    (tmp_path / "in.csv").write_text("\n".join(["message,team", *lines]))
    with teaching(tiny_model, tmp_path / "in.csv", tmp_path / "fit", api_key="secret") as client:
        client.headers.update(KEY)
        yield client


def test_it_has_the_guards_of_serve_and_refuses_bad_requests_by_name(client):
    for headers, status in (
        ({"authorization": ""}, 401),
        ({"host": "a.example"}, 403),
        ({"origin": "http://a.example"}, 403),
    ):
        assert client.get("/teach/status", headers=headers).status_code == status
    assert (
        "default-src 'self'"
        in client.get("/page/style.css", headers={"authorization": ""}).headers["content-security-policy"]
    )
    twice = [{"name": "a", "type": "choice", "options": [{"name": "x"}, {"name": "x"}]}]
    blank = [{"name": "a", "type": "choice", "options": [{"name": " "}, {"name": "x"}]}]
    for response, status, words in (
        (client.post("/teach/queue", json={"tab": "a"}), 409, "there is none yet"),
        (client.post("/teach/schema", json={"fields": twice}), 400, "the option 'x' twice"),
        (client.post("/teach/schema", json={"fields": blank}), 400, "cannot hold the option ''"),
        (
            client.post(
                "/teach/schema", json={"fields": [{"name": "message", "type": "boolean", "question": "?"}]}
            ),
            400,
            "'message'",
        ),
        (client.post("/teach/schema/read", json={"text": "/etc/hostname"}), 400, "files are not read"),
        (client.get("/teach/row?key=zz"), 400, "not understood"),
        (client.get("/teach/files/record.json"), 404, "no such file"),
    ):
        assert (response.status_code, words in response.json()["error"]["message"]) == (status, True), (
            response.text
        )


def test_from_no_schema_to_a_labelled_file(client):
    def post(path, **body):
        return client.post(f"/teach/{path}", json=body).raise_for_status().json()

    fields = client.get("/teach/schema").json()["starters"][0]["fields"]
    assert [option["id"] for option in fields[0]["options"]] == ["legal", "sales"]
    tried = post("schema/try", fields=fields, count=3)["rows"]
    assert [(row["kind"], set(row["suggestion"])) for row in tried] == [("chosen", {"team"})] * 3
    revision = post("schema", fields=fields)["revision"]
    for row in post("queue", tab="a")["rows"]:
        post("label", revision=revision, key=row["key"], answers={"team": "sales"})
    wrong = {"revision": revision, "key": row["key"], "answers": {"team": ["sales"]}}
    assert "is no answer to 'team'" in client.post("/teach/label", json=wrong).text
    post("finish", promise=False)
    until(lambda: client.get("/teach/status").json()["finish"]["stage"] not in ("fitting", "labelling"))
    done = client.get("/teach/status").json()["finish"]
    assert (done["stage"], done["fields"]) == ("done", [{"name": "team", "answered": 1.0}])
    output = client.get("/teach/files/output")
    assert output.headers["content-disposition"].startswith("attachment")
    assert output.text.startswith("message,team,sayso_team,") and len(output.text.splitlines()) == 31
