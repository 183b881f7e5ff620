"""Real servers on loopback, for the tests to drive."""

import json
import re
import socket
import threading
import time
from contextlib import contextmanager
from functools import partial

import httpx2

import sayso
from sayso.server.app import create_app
from sayso.server.models import ModelRegistry, gather_models
from sayso.server.run import HttpServer, listen, url_of
from sayso.server.service import ServerSettings
from tests.scripted import Scripted, scripted

PATIENCE = 60  # seconds; only a failing test waits so long

QUESTIONS = {
    "team": {
        "type": "choice",
        "instructions": "Which team?",
        "criteria": {"shipping": None, "billing": "money"},
    },
    "refund": {"type": "noul", "instructions": "Does the customer want money back?"},
    "anger": {"type": "score", "instructions": "How angry?", "criteria": ["calm", "annoyed", "furious"]},
}
STATE = "You charged me twice."
SHORT = {"state": STATE, "questions": {"refund": {"type": "noul", "instructions": "Refund?"}}}
ENDLESS = {"messages": [{"role": "user", "content": "a"}], "max_tokens": 900_000}


def serving(model, grace=PATIENCE, port=0, **options):
    models = model if isinstance(model, ModelRegistry) else gather_models(model)
    return running(partial(create_app, models, ServerSettings(**options)), grace, port)


@contextmanager
def running(make_app, grace, port):
    """A client of a server that runs in a thread. Its `url` is the server's."""
    ready = threading.Event()
    server = HttpServer(make_app(ready.set), grace)
    with listen("127.0.0.1", port) as listener:
        url = url_of(listener)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            assert ready.wait(PATIENCE)
            with httpx2.Client(base_url=url, timeout=PATIENCE, trust_env=False) as client:
                client.url = url
                yield client
        finally:
            server.should_exit = True
            thread.join(PATIENCE)
            assert not thread.is_alive()


def until(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.005)


def metric(client, name):
    found = re.search(rf"^{re.escape(name)} (\S+)$", client.get("/metrics").text, re.MULTILINE)
    return float(found[1]) if found else 0


def events(response):
    assert response.headers["content-type"].startswith("text/event-stream")
    return [json.loads(line.removeprefix("data: ")) for line in response.text.split("\n\n") if line]


def send_only(client, path, body):
    """Send a request and return its socket, unread."""
    data = httpx2.Request("POST", client.url, json=body).content
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    connection = socket.create_connection(("127.0.0.1", client.base_url.port), PATIENCE)
    connection.sendall(f"{head}Content-Length: {len(data)}\r\n\r\n".encode() + data)
    return connection


class Gated(Scripted):
    """Writes token 40 for ever. Records each pass, waits while `open` is clear, and fails on `poison`."""

    def __init__(self, vocabulary):
        super().__init__(lambda tokens: {40: 0}, vocabulary, context=1_000_000)
        self.open, self.entered = threading.Event(), threading.Event()
        self.open.set()
        self.sizes, self.poison = [], None

    def hold(self):
        self.open.clear()
        self.entered.clear()
        self.sizes.clear()

    def run(self, requests):
        self.sizes.append([len(request.tree) for request in requests])
        self.entered.set()
        assert self.open.wait(PATIENCE)
        if any(self.poison in request.tree.tokens.tolist() for request in requests):
            raise RuntimeError("a secret from /home/someone")
        return super().run(requests)


def gated(folder):
    return sayso.load(folder, runtime=Gated(len(sayso.Vocabulary.of(folder))))


def writing(folder, query):
    """A model that writes `query`, though after FROM it would like a bracket."""
    vocabulary = sayso.Vocabulary.of(folder)
    pieces, end = list(vocabulary.pieces), min(vocabulary.end_tokens)

    def prefer(tokens):
        text = vocabulary.decode(tokens[-40:])
        done = max(n for n in range(len(query) + 1) if text.endswith(query[:n]))
        if done == len(query):
            return {end: 0}
        wanted = {pieces.index(query[done].encode()): 0}
        return wanted | {pieces.index(b")"): 1} if query[:done].endswith("FROM ") else wanted

    return scripted(folder, prefer)
