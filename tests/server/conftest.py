import sqlite3
from contextlib import closing

import pytest

import sayso
from sayso.server.models import gather_models
from tests.scripted import scripted
from tests.server.serving import QUESTIONS, serving


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    path = tmp_path_factory.mktemp("private") / "shop.sqlite"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(
            "CREATE TABLE orders (id INTEGER, name TEXT, photo BLOB, price REAL);"
            "INSERT INTO orders VALUES (9007199254740993, '<b>Ada</b>', x'00ff', 1e999), (2, NULL, NULL, 2.5);"
        )
    return path


@pytest.fixture(scope="session")
def fit_folder(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fits") / "triage"
    rows = [
        {"state": f"{text} {i}", "gold": {"refund": refund}}
        for i in range(20)
        for text, refund in (("You charged me twice.", True), ("The parcel is late.", False))
    ]
    tiny_model.fit(rows, QUESTIONS).save(folder)
    return folder


@pytest.fixture(scope="session")
def server(tiny_model, fit_folder, shop):
    models = gather_models(
        tiny_model, None, {"triage": str(fit_folder)}, [("gpt-x", None), ("mine", "triage")]
    )
    with serving(models, databases={"shop": shop}) as client:
        yield client


@pytest.fixture(scope="session")
def sql_server(tiny_folder, shop):
    """Its model would like to write "SELECT * FROM )", and must settle for "SELECT * FROM orders"."""
    vocabulary = sayso.Vocabulary.of(tiny_folder)
    pieces, end, query = list(vocabulary.pieces), min(vocabulary.end_tokens), "SELECT * FROM orders"

    def prefer(tokens):
        text = vocabulary.decode(tokens[-40:])
        done = max(n for n in range(len(query) + 1) if text.endswith(query[:n]))
        if done == len(query):
            return {end: 0}
        wanted = {pieces.index(query[done].encode()): 0}
        return wanted | {pieces.index(b")"): 1} if query[:done].endswith("FROM ") else wanted

    with serving(scripted(tiny_folder, prefer), databases={"shop": shop}) as client:
        yield client
