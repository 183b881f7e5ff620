"""A scripted model that believes in a few queries, each with a weight, and writes them a byte at a time."""

import math
from collections import Counter

import sayso
from tests.scripted import scripted

SCHEMA = """
CREATE TABLE singer (id INTEGER PRIMARY KEY, name TEXT, age INT, country TEXT);
CREATE TABLE stadium (id INTEGER PRIMARY KEY, name TEXT, capacity INT);
CREATE TABLE "order" (singer_id INT REFERENCES singer (id), "Free Meal Count (K-12)" INT, 名前 TEXT);
"""
CUE = "```sql\n"


def believing(folder, queries, prompts=None, **info):
    """It writes after the cue, or after a one-token prompt. `prompts` collects what it read before the cue."""
    vocabulary = sayso.Vocabulary.of(folder)
    single = {piece[0]: token for token, piece in enumerate(vocabulary.pieces) if len(piece) == 1}
    end = min(vocabulary.end_tokens)

    def prefer(tokens):
        before, cued, written = vocabulary.bytes_of(tokens).rpartition(CUE.encode())
        if not cued:
            written = vocabulary.bytes_of(tokens[1:])
        elif prompts is not None and not written:
            prompts.append((before.decode(), tokens))
        weights = Counter()
        for query, weight in queries.items():
            if (data := query.encode()).startswith(written):
                weights[single[data[len(written)]] if data != written else end] += weight
        return {token: math.log(weight / weights.total()) for token, weight in weights.items()}

    return scripted(folder, prefer, **info)
