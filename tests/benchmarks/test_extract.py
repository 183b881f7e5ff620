import json
import re
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "extract.py"


def test_it_scores_and_times_both_ways(tiny_folder, tmp_path):
    def required(**properties):
        return {"type": "object", "properties": properties, "required": list(properties)}

    order = required(
        kind={"enum": ["lamp"], "description": "What was ordered?"},
        code={"type": "string", "pattern": "^A$", "description": "The order's code"},
    )
    row = {"state": "A lamp.", "gold": {"order": {"kind": "lamp", "code": "B"}}}
    (tmp_path / "complaints").mkdir()
    (tmp_path / "complaints" / "schema.json").write_text(json.dumps(required(order=order)))
    (tmp_path / "complaints" / "test.jsonl").write_text(json.dumps(row))
    flags = ["--model", tiny_folder, "--threads", "1", "--workloads", tmp_path, "--cache", tmp_path / "cache"]
    out = subprocess.run([sys.executable, SCRIPT, *flags], check=True, capture_output=True, text=True).stdout
    for fields, share in (("Closed", "1.000"), ("Open", "0.000"), ("All", "0.500")):
        assert re.search(f"{fields} fields +{share} +{share}", out)
    assert "sayso's generate under the schema" in out
