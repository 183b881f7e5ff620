import random
from collections import Counter

import pyarrow as pa
import pytest
from scipy.stats import chisquare

import sayso
from sayso.label.sample import draw, write_sample
from sayso.schema import read_schema
from sayso.tables import open_table, state_columns
from tests.learn.tickets import SCHEMA
from tests.tables.files import cells


def test_every_ordered_draw_is_equally_likely():
    rng = random.Random(0)
    counts = Counter(tuple(draw(range(5), 2, rng)) for _ in range(10_000))
    assert len(counts) == 20
    assert chisquare(list(counts.values())).pvalue > 0.01


@pytest.mark.parametrize("form", ["xlsx", "jsonl", "parquet"])
def test_rows_keep_their_cells_and_those_without_text_are_left_out(tmp_path, form):
    table = open_table(pa.table({"id": ["007", "008", "009"], "text": ["=1+1", " ", "late"]}))
    output, state = tmp_path / f"s.{form}", state_columns(table, ["text"])
    assert write_sample(output, table, read_schema(SCHEMA), 300, 0, state=state) == (2, [])
    header, *rows = cells(output)
    assert header == ("id", "text", *SCHEMA)
    assert sorted(rows) == [("007", "=1+1", None, None, None), ("009", "late", None, None, None)]


def test_a_clash_and_an_empty_draw_are_errors(tmp_path):
    table, schema = open_table(pa.table({"text": [""], "team": ["a"]})), read_schema(SCHEMA)
    state = state_columns(table, "text")
    with pytest.raises(sayso.SaysoError, match="prefix="):
        write_sample(tmp_path / "s.csv", table, schema, 1, 0, state=state, keep=["team"])
    with pytest.raises(sayso.SaysoError, match="no row with text"):
        write_sample(tmp_path / "s.csv", table, schema, 1, 0, state=state)
