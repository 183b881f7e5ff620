"""Sessions of `sayso teach` in this process, and a labeller that knows the answers."""

import csv
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from sayso.schema import read_schema
from sayso.server.access import AccessPolicy
from sayso.server.teaching import create_app
from sayso.teach.session import Session
from sayso.teach.workspace import TeachSettings, open_workspace
from tests.learn.tickets import tickets
from tests.server.serving import running


@contextmanager
def session_of(model, source, folder, schema=None, **settings):
    """Its worker is not started: `settle` does that work. `settings` are those of `TeachSettings`."""
    settings = TeachSettings(str(source), Path(folder), schema and read_schema(schema), **settings)
    with open_workspace(settings) as workspace:
        yield Session(workspace, model.jobs.decider.reader)


@contextmanager
def teaching(model, source, folder, schema=None, api_key=None, port=0, **settings):
    """A client of a server that runs in a thread. It has the server's `url` and `session`."""
    with (
        session_of(model, source, folder, schema, **settings) as session,
        running(partial(create_app, session, AccessPolicy(api_key)), 1, port) as client,
    ):
        client.session = session
        yield client


def write_texts(path, texts):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("id", "message"), *enumerate(texts, 1)])
    return path


def write_tickets(path, count):
    """Returns each text's answers, for the `team` and `urgent` of `tests.learn.tickets.SCHEMA`."""
    rows = tickets(count)
    write_texts(path, [row["state"] for row in rows])
    return {
        r["state"]: {"team": r["gold"]["team"], "urgent": "yes" if r["gold"]["urgent"] else "no"}
        for r in rows
    }


def settle(session):
    while session.worker.step():
        pass
    return session.status()


def save(session, row, answers):
    return session.label(session.worker.course.revision, row["key"], row["version"], answers)


def editable(session):
    fields = session.schema()["fields"]
    options = lambda f: [o | {"was": o["id"], "merged": []} for o in f["options"]]  # noqa: E731
    return [f | {"was": f["name"], "options": options(f)} for f in fields]


def text_of(row):
    return row["parts"][0]["text"]


def label_rows(session, count, answer, every=20):
    """Saves `answer(row)` for the next rows, and lets the learner catch up now and then. Returns them as offered."""
    offered = []
    for number in range(count):
        if number % every == 0:
            settle(session)
        for row in session.queue("tab", [], 1)["rows"]:
            offered.append(row)
            save(session, row, answer(row))
    settle(session)
    return offered
