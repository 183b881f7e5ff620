import contextlib
import functools

import pytest
from sql_engines import new_databases

from tests.sql.oracle import DATA


@pytest.fixture(scope="session")
def create():
    """Makes a DuckDB file, or a database on the tests' own PostgreSQL, from statements."""
    with contextlib.ExitStack() as stack:
        maker = functools.cache(lambda engine: stack.enter_context(new_databases(engine)))
        yield lambda engine, statements: maker(engine)(statements)


@pytest.fixture(scope="session")
def music_in(create):
    """The path or URL of a database that no test changes."""
    return functools.cache(lambda engine: create(engine, (DATA / "standard_schema.sql").read_text("utf-8")))
