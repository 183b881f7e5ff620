import random
import sqlite3

import pytest

from sayso.sql.lexer import KEYWORDS, NAMES, Lexer
from sayso.sql.sqlite.dialect import SQLITE, tokenize


def test_reusing_earlier_tokens_changes_nothing():
    rng, lexer, text = random.Random(0), Lexer(tokenize), ""
    for _ in range(20_000):
        text = text[: rng.choice([30, 30, 30, len(text) - 1, len(text) // 2])] + rng.choice(
            "1e+x'a$:(.-/* \n>)"
        )
        assert lexer(text) == tokenize(text), text


@pytest.mark.parametrize("keyword", KEYWORDS.values())
def test_keywords_are_names_exactly_where_sqlite_says(keyword):
    try:
        sqlite3.connect(":memory:").execute(f"SELECT 1 AS {keyword}")
    except sqlite3.OperationalError:
        assert keyword not in NAMES
    else:
        assert keyword in NAMES


@pytest.mark.parametrize("name", ["plain", "order", "Free Meal Count (K-12)", 'a"b', "1st", "在线", "a\n"])
def test_a_quoted_name_reaches_sqlite_unchanged(name):
    assert sqlite3.connect(":memory:").execute(f"SELECT 1 AS {SQLITE.quote(name)}").description[0][0] == name


@pytest.mark.parametrize("piece", [":", "[", "$a("])
def test_a_long_broken_token_is_read_once(piece):
    assert len(tokenize(piece * 1000 + " ")) == 1
