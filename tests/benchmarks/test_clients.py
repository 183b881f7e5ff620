import json
import re
import shutil
from pathlib import Path

WORKLOADS = Path(__file__).parents[2] / "benchmarks/workloads"


def test_it_reports_every_part(script, tiny_folder, tmp_path):
    for name in ("tools", "typed"):
        shutil.copytree(WORKLOADS / name, tmp_path / name)
    fields = {
        "kind": {"enum": ["lamp"], "description": "What?"},
        "code": {"enum": ["A"], "description": "Which?"},
    }
    (tmp_path / "complaints").mkdir()
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    (tmp_path / "complaints" / "schema.json").write_text(json.dumps(schema))
    row = {"state": "A lamp.", "gold": {"kind": "lamp", "code": "B"}}
    (tmp_path / "complaints" / "test.jsonl").write_text(json.dumps(row))
    flags = ["--model", tiny_folder, "--threads", "1", "--workloads", tmp_path, "--texts", "2"]
    out = script("clients.py", *flags)
    assert len(re.findall(r"(?:10 tools or none|Extract or generate): right on [0-2] of 2", out)) == 2
    assert re.findall(r"through (\w+): 0.500", out) == ["parse", "extract"]
    assert "extract in process" in out
