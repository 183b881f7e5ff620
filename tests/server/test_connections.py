import socket
from contextlib import ExitStack, suppress

import pytest

from sayso.server import bodies, connections
from tests.server.serving import ENDLESS, PATIENCE, SHORT, gated, metric, send_only, serving, until

HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
UPLOAD = b"POST /decide HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"


def connect(server, first=b""):
    connection = socket.create_connection(("127.0.0.1", server.base_url.port), PATIENCE)
    connection.sendall(first)
    return connection


def read_to_the_end(connection):
    received = b""
    with suppress(ConnectionResetError):
        while part := connection.recv(1 << 16):
            received += part
    return received


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(connections, "IDLE_SECONDS", 0.3)
    monkeypatch.setattr(bodies, "UPLOAD_SECONDS", 0.6)


def test_connections_that_send_too_little_are_closed(server, impatient):
    sent = {
        b"": b"",
        HEALTH[:30]: b"",
        HEALTH + HEALTH[:30]: b"HTTP/1.1 200",
        UPLOAD % 100 + b"{": b"HTTP/1.1 408",
        UPLOAD % 10**9 + b"{": b"HTTP/1.1 413",
    }
    with ExitStack() as stack:
        opened = [stack.enter_context(connect(server, first)) for first in sent]
        assert [read_to_the_end(connection)[:12] for connection in opened] == list(sent.values())


@pytest.mark.parametrize("first", [HEALTH[:-2] + b"X: ", UPLOAD % 10**6, UPLOAD % 10**9], ids=len)
def test_a_trickle_does_not_stop_the_clock(server, impatient, first):
    with connect(server, first) as connection, pytest.raises(ConnectionError):
        until(lambda: connection.sendall(b"a"), seconds=20)


def test_a_slow_answer_is_not_taken_for_idleness(tiny_folder, impatient):
    model = gated(tiny_folder)
    with serving(model) as server:
        model.runtime.hold()
        with send_only(server, "/v1/systemone", SHORT) as waiting:
            assert model.runtime.entered.wait(PATIENCE)
            with connect(server) as idle:
                read_to_the_end(idle)
            model.runtime.open.set()
            assert waiting.recv(12) == b"HTTP/1.1 200"


def test_a_client_that_stops_reading_is_dropped_with_its_work(tiny_folder, impatient):
    with (
        serving(gated(tiny_folder)) as server,
        send_only(server, "/v1/chat/completions", ENDLESS | {"stream": True}),
    ):
        until(lambda: metric(server, 'sayso_requests_total{route="/v1/chat/completions",status="499"}'))
        until(lambda: metric(server, "sayso_requests_in_progress") == 0)


def test_at_the_limit_the_longest_idle_connection_makes_room(tiny_folder, monkeypatch):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 4)
    monkeypatch.setattr(connections, "IDLE_SECONDS", 10 * PATIENCE)
    model = gated(tiny_folder)
    with serving(model) as server, ExitStack() as stack:
        model.runtime.hold()
        working = stack.enter_context(send_only(server, "/v1/systemone", SHORT))
        assert model.runtime.entered.wait(PATIENCE)
        idle = [stack.enter_context(connect(server)) for _ in range(10)]
        assert server.get("/health").is_success
        assert [read_to_the_end(connection) for connection in idle[:8]] == [b""] * 8
        model.runtime.open.set()
        assert working.recv(12) == b"HTTP/1.1 200"


def test_a_stop_ends_what_outlasts_its_grace(tiny_folder, caplog):
    with ExitStack() as stack:
        with serving(gated(tiny_folder), grace=0) as server:
            whole, stream = (
                stack.enter_context(send_only(server, "/v1/chat/completions", ENDLESS | {"stream": stream}))
                for stream in (False, True)
            )
            assert stream.recv(12) == b"HTTP/1.1 200"
            until(lambda: metric(server, "sayso_requests_in_progress") == 2)
        assert whole.recv(12) == b"HTTP/1.1 503"
    assert "Traceback" not in caplog.text
