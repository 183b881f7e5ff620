import asyncio
import gzip
import json
import logging
from contextlib import AsyncExitStack

import pytest

from sayso.server.access import AccessPolicy
from sayso.server.bodies import BodyReader, parse_json, zstd
from sayso.server.errors import RequestError
from tests.server.serving import SHORT, serving, until

JSON = {"content-type": "application/json"}
BODY = json.dumps(SHORT).encode()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:1"}, 200),
        ({"host": "[::1]:8000", "origin": "http://[::1]:8000"}, 200),
        ({"host": "evil.example"}, 403),
        ({"host": "127.0.0.1.evil.example"}, 403),
        ({"host": "evil.example@localhost"}, 403),
        ({"host": "evil.example", "origin": "http://evil.example"}, 403),
        ({"origin": "http://evil.example"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "localhost:8000", "origin": "http://localhost:3000"}, 403),
    ],
)
def test_other_sites_are_refused(server, headers, status):
    response = server.post("/sql/check", json={"prefixes": []}, headers=headers)
    assert response.status_code == status
    assert "access-control-allow-origin" not in response.headers


def test_hosts_behind_a_proxy_and_on_other_addresses():
    proxied, public = AccessPolicy(hosts=frozenset({"sayso.example"})), AccessPolicy(loopback=False)
    proxied.check("/", {"host": "127.0.0.1:8000", "origin": "https://sayso.example"})
    proxied.check("/", {"host": "Sayso.Example:443"})
    public.check("/", {"host": "any.example", "origin": "http://any.example"})
    for access in (proxied, public):
        with pytest.raises(RequestError):
            access.check("/", {"host": "sayso.example", "origin": "http://evil.example"})


def test_the_key_guards_every_route_that_does_work(tiny_model):
    with serving(tiny_model, access=AccessPolicy("s3cret")) as server:
        paths = server.get("/openapi.json").json()["paths"]
        guarded = [(method, path) for path in paths.keys() - {"/health"} for method in paths[path]]
        for method, path in [*guarded, ("get", "/page/setup")]:
            for given in (b"", b"Bearer wrong", b"Basic s3cret", b"Bearer \xe9"):
                assert server.request(method, path, headers={b"authorization": given}).status_code == 401, (
                    path
                )
        assert server.post("/v1/systemone").json()["detail"]["error_type"] == "authentication_error"
        assert server.post("/v1/decisions").json()["error"]["code"] == "invalid_api_key"
        assert server.post("/v1/systemone", json=SHORT, headers={"authorization": "Bearer s3cret"}).is_success
        assert all(server.get(path).is_success for path in ("/", "/health", "/page/app.js"))


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
def test_bodies_are_limited_after_decompression(server, encoding, compress):
    def status(content):
        return server.post(
            "/v1/systemone", content=content, headers=JSON | {"content-encoding": encoding}
        ).status_code

    assert status(compress(BODY)) == 200
    assert status(compress(BODY[:9]) + compress(BODY[9:])) == 200
    assert status(compress(BODY.ljust(4 << 20))) == 200
    assert status(compress(BODY.ljust((4 << 20) + 1))) == 413
    assert status(compress(b" " * (1 << 20)) * 1000) == 413
    assert status(compress(BODY)[:-6]) == 400
    assert status(BODY) == 400


def test_plain_bodies_are_limited_with_or_without_a_length(tiny_model):
    with serving(tiny_model, max_body=1000) as server:
        for content in (BODY.ljust(1001), iter([BODY, b" " * 1000])):
            assert server.post("/v1/systemone", content=content, headers=JSON).status_code == 413


@pytest.mark.parametrize(
    ("content", "headers", "status", "words"),
    [
        (b"", JSON, 400, "not JSON"),
        (b"{", JSON, 400, "not JSON"),
        (b"\xff\xff\xff", JSON, 400, "not JSON"),
        (b"[]", JSON, 400, "JSON object"),
        pytest.param(b"[" * 100_000, JSON, 400, "nested", id="deep"),
        pytest.param(b'{"state": %s}' % (b"9" * 5000), JSON, 400, "digits", id="integer"),
        pytest.param(b'{"state": [%s[]]}' % (b"[]," * 1_300_000), JSON, 413, "values", id="lists"),
        pytest.param(b'{"state": [%s""]}' % (b'"",' * 1_300_000), JSON, 413, "values", id="strings"),
        pytest.param(b'{"state": ["\\\\", %s0]}' % (b"0," * 100_000), JSON, 413, "values", id="numbers"),
        pytest.param(json.dumps(dict.fromkeys(range(50_000))), JSON, 400, "50,000 keys", id="keys"),
        pytest.param(json.dumps({"state": "a", "schema": "[]," * 60_000}), JSON, 413, "values", id="schema"),
        pytest.param(json.dumps({"state": "a", "schema": "a" * 10**6}), JSON, 400, "characters", id="text"),
        (b'{"state": NaN}', JSON, 400, "finite"),
        (b'{"state": 1e999}', JSON, 400, "finite"),
        (b'{"state": "a", "state": "b"}', JSON, 400, "twice"),
        (b'{"state": "\\ud800", "schema": "support-triage"}', JSON, 400, "not a valid character"),
        (b'{"state": "a", "\\ud800": 1}', JSON, 400, ""),
        (b'{"state": "a", "isolate": "no"}', JSON, 400, "isolate"),
        (b"{}", {"content-type": "text/plain"}, 415, "application/json"),
        (b"{}", {"content-type": "multipart/form-data; boundary=a"}, 415, "Images"),
        (b"{}", JSON | {"content-encoding": "br"}, 415, "gzip"),
    ],
)
def test_a_faulty_body_gets_one_line(server, content, headers, status, words):
    response = server.post("/decide", content=content, headers=headers)
    assert response.status_code == status
    assert words in response.json()["error"]["message"]
    assert "\n" not in response.json()["error"]["message"]


def test_punctuation_in_a_string_counts_as_no_value():
    data = {"state": '\\", [{' * 200_000, "other": ["\\"] * 99_000}
    for encoding in ("utf-8", "utf-16"):
        assert parse_json(json.dumps(data).encode(encoding), "application/json") == data


def test_large_bodies_share_a_budget_that_small_ones_do_not_need():
    async def scenario(reader):
        def read(size):
            async def receive():
                return {"type": "http.request", "body": b" " * size}

            return reader.read(receive, {})

        async with AsyncExitStack() as stack:
            for _ in range(32):
                await stack.enter_async_context(read(4 << 20))
            with pytest.raises(RequestError, match="Try again"):
                await stack.enter_async_context(read(40_000))
            await stack.enter_async_context(read(30_000))
        async with read(4 << 20) as body:
            assert len(body) == 4 << 20

    asyncio.run(scenario(BodyReader(4 << 20)))


def test_unknown_routes_have_the_protocols_shape(server):
    assert server.get("/v1/systemone").json()["detail"]["error_type"] == "api_usage_error"
    assert server.get("/v1/systemone").headers["allow"] == "POST"
    assert server.post("/v1/embeddings").json()["error"]["type"] == "invalid_request_error"


def test_logs_and_metrics_hold_no_users_text(server, caplog):
    caplog.set_level(logging.INFO, "sayso.server")
    server.post("/decide?q=hunter2", json={"state": "hunter2", "schema": "hunter2"})
    server.get("/hunter2")
    server.get("/v1/models/hunter2")
    until(lambda: len(caplog.records) >= 3)
    assert "POST /decide 400" in caplog.text
    assert "hunter2" not in caplog.text + server.get("/metrics").text
