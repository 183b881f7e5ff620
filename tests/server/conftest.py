import sqlite3
from contextlib import closing

import pytest

from sayso.server.models import gather_models
from tests.server.serving import QUESTIONS, serving, writing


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
    with serving(writing(tiny_folder, "SELECT * FROM orders"), databases={"shop": shop}) as client:
        yield client
