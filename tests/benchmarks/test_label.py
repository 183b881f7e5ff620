import json
import re

import pytest

import sayso
from sayso.schema import read_schema, to_json
from tests.label.labels import texts
from tests.learn.tickets import SCHEMA


@pytest.mark.parametrize(
    ("part", "printed"),
    [
        ("speed", r"csv: .*%\njsonl: .*%\nparquet: .*%\nall: loop [\d.]+ rows/s, label [\d.]+ \([\d.]+x\)\n"),
        ("forms", r"14 of 14 copies of 4 rows identical\n"),
    ],
)
@pytest.mark.filterwarnings("default")  # the script changes the filters
def test_it_runs(script, tiny_model, tmp_path, monkeypatch, part, printed):
    (tmp_path / "questions.json").write_text(json.dumps(to_json(read_schema(SCHEMA))))
    (tmp_path / "train.jsonl").write_text("\n".join(json.dumps({"state": text}) for text in texts(12)))
    monkeypatch.setattr(sayso, "load", lambda _: tiny_model)
    assert re.fullmatch(printed, script("label.py", part, tmp_path, "--rows", 4))
