import json
import re

import pytest

from sayso.schema import read_schema, to_json
from tests.learn.tickets import SCHEMA, tickets


@pytest.mark.parametrize(
    ("arguments", "printed"),
    [
        ("stopping --runs 5", r"\| Easy \| 1 \| 1 \| \d+ \| 0 \|.*failed in 0 of 5 runs"),
        ("labels TASK --runs 1", r"\| 0 \| 12 \| 0\.000 \|.*0 of 1 reached"),
        ("latency TASK --rows 50 --presses 3", r"First text of 50: .*next text: .* of 3\."),
    ],
)
def test_it_runs(script, tiny_folder, tmp_path, monkeypatch, arguments, printed):
    (tmp_path / "questions.json").write_text(json.dumps(to_json(read_schema({"team": SCHEMA["team"]}))))
    (tmp_path / "train.jsonl").write_text("\n".join(map(json.dumps, tickets(12))))
    words = [tmp_path if word == "TASK" else word for word in arguments.split()]
    monkeypatch.setenv("SAYSO_CACHE", str(tmp_path / "cache"))
    assert re.search(printed, script("teach.py", *words, "--model", tiny_folder), re.DOTALL)
