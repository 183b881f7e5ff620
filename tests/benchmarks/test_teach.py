import json
import re
import runpy
from pathlib import Path

import pytest

from sayso.schema import read_schema, to_json
from tests.learn.tickets import SCHEMA, tickets

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "teach.py"


@pytest.mark.parametrize(
    ("arguments", "printed"),
    [
        ("stopping --runs 5", r"\| Easy \| 1 \| 1 \| \d+ \| 0 \|.*failed in 0 of 5 runs"),
        ("labels TASK --runs 1", r"\| 0 \| 12 \| 0\.000 \|.*0 of 1 reached"),
        ("latency TASK --rows 50 --presses 3", r"First text of 50: .*next text: .* of 3\."),
    ],
)
def test_it_runs(tiny_folder, tmp_path, monkeypatch, capsys, arguments, printed):
    (tmp_path / "questions.json").write_text(json.dumps(to_json(read_schema({"team": SCHEMA["team"]}))))
    (tmp_path / "train.jsonl").write_text("\n".join(map(json.dumps, tickets(12))))
    words = [str(tmp_path) if word == "TASK" else word for word in arguments.split()]
    monkeypatch.setenv("SAYSO_CACHE", str(tmp_path / "cache"))
    monkeypatch.syspath_prepend(SCRIPT.parent)
    monkeypatch.setattr("sys.argv", [str(SCRIPT), *words, "--model", str(tiny_folder)])
    runpy.run_path(str(SCRIPT), run_name="__main__")
    assert re.search(printed, capsys.readouterr().out, re.DOTALL)
